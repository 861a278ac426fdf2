import asyncio
import base64
import random
import re
from itertools import pairwise
from pathlib import Path

import pytest

from dsh import (
    BlockEnd,
    DshError,
    Finish,
    ImageBlock,
    LlmFailure,
    TextBlock,
    ToolCallBlock,
)
from dsh.builtin.compaction.windows import is_overflow, named_size
from tests.builtin.sandbox.support import need

from .support import MODEL, TASK, Small, SmallPlugin, agent_of, fails, overflow, run, set_up, whole

FAILS = [Finish("error", LlmFailure("SERVER", "it is down"))]
REFUSALS = {
    "named": overflow,
    "unnamed": lambda size: overflow(None),
    "a library's": lambda size: LlmFailure("ADAPTER_ERROR", f"maximum context length is {size}"),
}


@pytest.mark.parametrize("size", [8192, 32_768])
def test_a_configured_window_never_overflows_and_requests_extend_each_other(harness, size):
    model = set_up(harness, Small(size, [[size // 12]] * 100))
    turn = run(harness)

    assert not model.refused and 2 <= len(model.summaries) < 25
    assert all(each.messages[0].text == TASK for each in model.requests)
    lists = [list(each.messages) for each in model.requests]
    breaks = sum(new[: len(old)] != old for old, new in pairwise(lists))
    assert breaks == len(turn.data("session/replace")) == len(turn.data("compaction/end"))
    for summary in model.summaries:  # so a provider's cache serves it
        asked = list(summary.messages)[:-1]
        assert any(each[: len(asked)] == asked for each in lists)
        assert (summary.system, summary.tools) == (
            model.requests[0].system,
            model.requests[0].tools,
        )
    assert "summary 1 " in whole(model.summaries[1].messages)

    turn.session.close()
    assert list(harness.ctx.sessions.resume(turn.session.id).messages) == list(
        turn.session.messages
    )


@pytest.mark.parametrize("seed", range(6))
def test_any_turn_ends_well_whatever_the_server_tells(harness, seed):
    chance = random.Random(seed)
    sizes = [10, 400, 3000, 9000, 50_000, 400_000]
    steps = [
        chance.choices(sizes, [9, 9, 9, 4, 2, 0.3], k=chance.choice([1, 1, 7])) for _ in range(25)
    ]
    size, refusal = chance.choice([8192, 8192, 20_000]), [*REFUSALS.values()][seed % 3]
    density = 4 if size == 8192 else chance.choice([1.5, 3, 5])
    model = Small(size, steps, tells=seed % 4 == 0, bytes_a_token=density, refusal=refusal)
    model.counts = seed % 5 > 0
    set_up(harness, model)
    run(harness)

    assert all(each.messages[0].text == TASK for each in model.requests)
    assert len(model.requests) == 26 and len(model.refused) <= 8
    window = harness.ctx.get("dsh-compaction").fullness(agent_of(harness)).window
    assert window == size or (refusal is REFUSALS["unnamed"] and window >= size // 2)


def test_old_results_are_cut_first_and_that_needs_no_request(harness):
    model = set_up(harness, Small(64_000, [[45_000]] * 7))
    run(harness)
    results = [whole([each]) for each in model.requests[-1].messages if each.role == "tool"]
    assert not model.summaries and len(results) == 7
    assert re.fullmatch(r"FIRST .*\[the middle of 45,010 bytes is cut.*LAST", results[0], re.DOTALL)
    assert len(results[0]) < 5200 and len(results[-1]) == 45_010


def test_results_larger_than_the_window_share_it_and_small_ones_stay_whole(harness):
    model = set_up(harness, Small(8192, [[400_000, 600, 90_000], [2000] * 90]))
    turn = run(harness)
    big, small, other = (whole([each]) for each in model.requests[1].messages[-3:])
    assert "cut" not in small and abs(len(big) - len(other)) < 50 and len(big) > 4000
    assert len(turn.results[0]["value"]) > 399_000  # the log has it all
    assert [each.origin for each in model.requests[2].messages] == [None, "compaction"]
    assert not model.refused


@pytest.mark.parametrize("tells", [True, False])
def test_a_message_larger_than_the_window_is_put_in_a_file(harness, capsys, tells):
    harness.mount("permissions")
    model = set_up(harness, Small(8192, [[3000]] * 12, tells=tells))
    task = f"Why does this fail?\n{'log line é ' * 20_000}\nBe brief."
    image = ImageBlock("image/png", base64.b64encode(b"png").decode())
    run(harness, [TextBlock(task), image, image, image])

    [sent] = {each.messages[0].text for each in model.requests}
    assert sent.startswith("Why does this fail?") and "Be brief.\n[an image is left out" in sent
    assert Path(re.search(r"all of it is in (\S+),", sent)[1]).read_text() == task
    assert capsys.readouterr().err.count("your message is too long") == 1


def test_a_task_that_takes_most_of_the_window_stays_verbatim(harness):
    model = set_up(harness, Small(16_000, [[2500]] * 20))
    agent, task = agent_of(harness), "spec " * 7500

    def steer(session, event):
        if event.type == "step/end" and event.data["step"] == 2:
            session.append("user/message", {"content": [{"type": "text", "text": "Not in C."}]})

    harness.ctx.on("session/event", steer)
    run(harness, task, agent=agent)
    assert model.summaries and not model.refused
    assert [each.text for each in model.requests[-1].messages[:2]] == [task, "Not in C."]


def test_a_day_of_requests_keeps_the_first_the_latest_and_the_todo_list(harness):
    model = set_up(harness, Small(8192))
    agent = agent_of(harness)
    agent.session.append("todo/write", {"todos": [{"content": "Ship it", "status": "pending"}]})
    for number in range(60):
        model.steps = [[900]]
        run(harness, f"request {number} " + "please " * 40, agent=agent)
    seen = whole(agent.session.messages)
    assert all(f"request {number} " in seen for number in (0, 57, 58, 59))
    assert "request 20 " not in seen and seen.count("- pending: Ship it") == 1
    assert len(model.summaries) < 20


def test_a_history_from_a_larger_model_is_summarised_in_pieces(harness):
    model = set_up(harness, Small(10**6, [[5000]] * 100, tells=False))
    run(harness, agent=(agent := agent_of(harness)))
    model.size = 8192
    run(harness, "Go on.", agent=agent)

    assert len(model.refused) == 1 and 2 <= len(model.summaries) <= 10
    assert not model.summaries[0].tools and TASK in whole(model.summaries[0].messages)
    assert "<summary-so-far>\nsummary 1 " in whole(model.summaries[1].messages)
    last = model.requests[-1].messages
    assert (last[0].text, last[-1].text) == (TASK, "Go on.")


@pytest.mark.parametrize(
    "answer", [FAILS, fails("AUTH"), fails("BALANCE"), fails("A_PLUGINS_OWN", retryable=True)]
)
def test_an_outage_or_a_bad_key_loses_nothing_and_the_next_message_goes_on(harness, capsys, answer):
    model = set_up(harness, Small(8192, [[200]] * 110))
    model.summarising = [answer] * 100
    turn = harness.turn(TASK, model=MODEL)

    assert turn.failure.code == "CONTEXT_OVERFLOW" and not turn.data("session/replace")
    assert 2 <= len(ends := turn.data("compaction/end")) <= 6  # and not one at each step
    assert all(each["failure"] for each in ends)
    assert "the conversation was not compacted" in capsys.readouterr().err
    model.summarising = []
    assert run(harness, "Go on.", session=turn.session).data("session/replace")


def test_a_summary_is_retried_and_a_model_that_goes_on_working_gets_a_transcript(harness):
    harness.mount("llm-retry", {"initialDelaySeconds": 0.0})
    model = set_up(harness, Small(8192, [[1000]] * 18))
    busy = [Finish("error", LlmFailure("RATE_LIMIT", "busy", retryable=True))]
    model.summarising = [busy, [BlockEnd(0, ToolCallBlock("x", "fetch", "{}")), Finish("stop")]]
    [end] = run(harness).data("compaction/end")
    assert [bool(each.tools) for each in model.summaries[:3]] == [True, True, False]
    assert "failure" not in end and end["after"] < end["before"] < end["usage"]["input_tokens"]


def test_compact_takes_a_focus_and_can_fail_or_be_interrupted(harness):
    model = set_up(harness, Small(10**6, [[3000]] * 10, tells=False))
    agent = agent_of(harness)
    assert harness.command("/compact", agent) == "There is too little to compact."
    run(harness, agent=agent)
    before, service = list(agent.session.messages), harness.ctx.get("dsh-compaction")
    tokens, window = service.fullness(agent)
    assert window is None and abs(tokens - model.tokens(model.requests[-1])) < 20

    async def interrupt():
        command = asyncio.ensure_future(harness.ctx.commands.run("/compact", agent))
        await model.hanging.wait()
        command.cancel()
        await asyncio.wait([command])

    model.summarising = [None, FAILS]
    harness.run(interrupt())
    assert agent.session.latest("compaction/end")["failure"] == "it was interrupted"
    with pytest.raises(DshError, match="nothing was compacted: the summary failed: it is down"):
        harness.command("/compact", agent)
    assert list(agent.session.messages) == before

    assert f"from about {tokens:,} tokens" in harness.command("/compact the API", agent)
    assert model.summaries[-1].messages[-1].text.endswith("above all: the API")
    task, summary, *rest = agent.session.messages
    assert (task, summary.origin, rest) == (before[0], "compaction", before[-len(rest) :])
    assert service.fullness(agent).tokens < tokens / 2


def test_a_window_too_small_for_any_prompt_is_explained(harness, capsys):
    set_up(harness, Small(512, tells=False))
    assert harness.turn(TASK, model=MODEL).failure.code == "CONTEXT_OVERFLOW"
    assert "leave no room in a window of 512 tokens" in capsys.readouterr().err


def test_an_isolated_adapter_teaches_its_window_and_writes_the_summary(harness):
    need("bubblewrap")
    set_up(harness, None)
    harness.mount(SmallPlugin, isolated=True)
    turn = run(harness)
    starts = [(each["reason"], each["window"]) for each in turn.data("compaction/start")]
    assert starts[:2] == [("overflow", 8192), ("full", 8192)]
    assert "summary" in turn.session.messages[1].text and len(turn.results) == 45


def test_the_row_gives_any_model_a_window(harness):
    model = set_up(harness, Small(8192, [[3000]] * 15, tells=False), {"windows": {MODEL: 8192}})
    assert run(harness).data("session/replace") and not model.refused
    for windows, cause in (({"m": 8192}, "no slash"), ({MODEL: 32}, "at least 4096")):
        with pytest.raises(DshError, match=cause):
            harness.mount("dsh-compaction", {"windows": windows})


@pytest.mark.parametrize(
    ("said", "size"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested 9000", 8192),
        ("prompt is too long: 213462 tokens > 200000 maximum", 200_000),
        ("request (9100 tokens) exceeds the available context size (8192 tokens)", 8192),
        ("ContextWindowExceededError: context window of 32,768 tokens", 32_768),
        ("Input is too long for requested model.", None),
    ],
)
def test_an_overflow_is_known_by_its_words(said, size):
    failure = LlmFailure("ADAPTER_ERROR", said)
    assert is_overflow(failure) and named_size(failure) == size
    assert not is_overflow(LlmFailure("RATE_LIMIT", said, retryable=True))
