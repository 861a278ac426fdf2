import asyncio
import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh import (
    BlockAssembler,
    BlockEnd,
    DshError,
    Finish,
    LlmFailure,
    ReasoningBlock,
    ReasoningDelta,
    TextBlock,
    TextDelta,
    ToolCallBlock,
    ToolCallDelta,
    Usage,
)
from dsh.core.llm import routes
from tests.core.helpers import Canned, assert_balanced, play, plugin, says, serve

TEXT = st.text('a "\n好😀', max_size=12)
BLOCKS = st.one_of(
    st.builds(TextBlock, TEXT),
    st.builds(ReasoningBlock, TEXT),
    st.builds(ToolCallBlock, st.just("id"), st.just("name"), TEXT),
)


def assemble(chunks):
    assembler = BlockAssembler()
    for chunk in chunks:
        assembler.push(chunk)
    return assembler


def split(rng, index, block):
    """The block as deltas cut at random, with or without its block-end."""
    text = block.arguments if block.type == "tool-call" else block.text
    cuts = sorted(rng.randint(0, len(text)) for _ in range(rng.randint(0, 4)))
    first, *rest = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    if block.type == "tool-call":
        deltas = [ToolCallDelta(index, block.id, block.name, first)]
        deltas += [ToolCallDelta(index, None, rng.choice([None, ""]), part) for part in rest]
    else:
        delta = TextDelta if block.type == "text" else ReasoningDelta
        deltas = [delta(index, part) for part in (first, *rest)]
    return deltas + rng.choice([[], [BlockEnd(index, block), TextDelta(index, "straggler")]])


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(BLOCKS, max_size=4), st.randoms())
def test_any_split_and_interleaving_assembles_to_the_same_message(blocks, rng):
    queues, chunks = [split(rng, *each) for each in enumerate(blocks)], []
    while queues := [queue for queue in queues if queue]:
        chunks.append(rng.choice(queues).pop(0))
    assert assemble(chunks).message().content == tuple(blocks)


def test_the_first_block_end_beats_the_deltas():
    ends = [BlockEnd(0, TextBlock(text)) for text in ("final", "again")]
    assert assemble([TextDelta(0, "draft"), *ends]).message().text == "final"


def test_nothing_after_finish_counts(harness):
    chunks = [*says("hi"), Usage(5, 5), TextDelta(1, "late"), Finish("error")]
    assembler = assemble(chunks)
    assert (assembler.message().text, assembler.usage, assembler.finish.kind) == (
        "hi",
        None,
        "stop",
    )
    turn = play(harness, chunks)
    assert (turn.kind, turn.text) == ("completed", "hi")
    assert "usage" not in turn.data("assistant/message")[0]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([ValueError("boom")], "ADAPTER_ERROR"),
        ([SystemExit(1)], "ADAPTER_ERROR"),
        ([asyncio.CancelledError()], "ADAPTER_ERROR"),
        ([Finish("error", LlmFailure("QUOTA", "spent"))], "QUOTA"),
        ([Finish("error")], "ADAPTER_ERROR"),
        ([], "NO_FINISH"),
        ([{"type": "finish"}], "INVALID_CHUNK"),
        ([TextDelta(0, None)], "INVALID_CHUNK"),
        ([Finish("done")], "INVALID_CHUNK"),
    ],
)
def test_errors_are_events_and_partial_output_is_not_history(harness, ending, code):
    turn = play(harness, [TextDelta(0, "partial"), *ending])
    assert_balanced(turn.events)
    assert (turn.kind, turn.failure.code) == ("error", code)
    assert turn.data("assistant/chunk")[-1]["kind"] == "error"
    assert turn.data("turn/end")[0]["reason"]["failure"]["code"] == code
    assert [message.role for message in turn.session.messages] == ["user"]


def test_a_plugin_can_wrap_the_request_and_its_chunks(harness):
    async def wrap(options, next):
        async for chunk in await next(replace(options, model="2")):
            yield BlockEnd(0, TextBlock("wrapped")) if chunk.type == "block-end" else chunk

    model = serve(harness, says("plain"))
    harness.ctx.on("llm/stream", wrap)
    assert harness.turn(model="canned/1").text == "wrapped"
    assert model.requests[0].model == "2"


def test_a_taken_route_names_both_owners_and_registers_none(harness):
    harness.mount(plugin(lambda ctx: ctx.llm.register_adapter(["a"], Canned()), "one"))
    with pytest.raises(DshError, match="'a' is taken by plugin 'one'; dsh wants it"):
        harness.ctx.llm.register_adapter(["b", "a"], Canned())
    assert list(harness.ctx.llm.routes()) == ["a"]


@pytest.mark.parametrize("text", ["", "again " * 2000])
def test_a_stream_that_never_ends_is_ended(harness, monkeypatch, text):
    monkeypatch.setattr(routes, "MAX_CHUNKS", 1000)
    turn = play(harness, itertools.repeat(TextDelta(0, text)))
    assert (turn.kind, turn.failure.code) == ("error", "STREAM_LIMIT")
    assert turn.session.path.stat().st_size < 8_200_000
