import pytest

from dsh import (
    BlockEnd,
    BlockStart,
    DshError,
    Finish,
    ReasoningDelta,
    TextBlock,
    TextDelta,
    Usage,
)
from dsh.testing import Harness, check_stream
from tests.core.helpers import Canned, add_tool, plugin

END, STOP = BlockEnd(0, TextBlock("hi")), Finish("stop")


def test_a_plugin_is_mounted_by_name_with_config(harness):
    handle = harness.mount("scripted-llm", {"toolCalls": [], "finalText": "hello"})
    stream = harness.stream("lab-scripted")
    assert (stream.message().text, stream.finish.kind) == ("hello", "stop")
    harness.unmount(handle)
    assert harness.ctx.llm.routes() == {}


def test_mounting_raises_what_went_wrong(harness):
    with pytest.raises(DshError, match="did you mean 'scripted-llm'"):
        harness.mount("scripted")
    with pytest.raises(DshError, match="not both"):
        harness.mount("scripted-llm", {"toolCalls": [], "firstToolCall": {"name": "x"}})
    with pytest.raises(DshError, match="injects the service 'absent'"):
        harness.mount(plugin(print, inject=["absent"]))


def test_each_turn_plays_its_own_script_and_has_its_own_events(harness):
    add_tool(harness, lambda args, call: args["n"], parameters={"n": {}})
    first = harness.turn(calls=[("probe", {"n": 1}), ("probe", {"n": 2})], final_text="one")
    second = harness.turn(calls=[("probe", {"n": 3})], session=first.session)
    assert (first.text, [result["value"] for result in first.results]) == ("one", [1, 2])
    assert [result["value"] for result in second.results] == [3]
    assert second.data("turn/start") == [{"turn": 2}]


def test_a_failed_clean_up_fails_the_test(tmp_path):
    with pytest.raises(AssertionError, match="clean up"), Harness(tmp_path, tmp_path) as harness:
        harness.mount(plugin(lambda ctx: ctx.on("dispose", lambda: 1 / 0)))


def test_a_good_stream_comes_back_assembled():
    stream = check_stream([BlockStart(0, "text"), TextDelta(0, "hi"), END, Usage(1, 2), STOP])
    assert (stream.message().text, stream.usage) == ("hi", Usage(1, 2))


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([END], "no finish"),
        ([END, STOP, Usage(1, 1)], "chunk 2: usage comes after finish"),
        ([Usage(1, 1), Usage(1, 1), STOP], "usage comes twice"),
        ([END, TextDelta(0, "late"), STOP], "after the block-end"),
        ([TextDelta(0, "hi"), STOP], "block 0 has no block-end"),
        ([BlockStart(0, "text")] * 2, "starts twice"),
        ([ReasoningDelta(0, "hm"), END], "is reasoning, but this is text"),
        ([END, Finish("tool-calls")], "there is no call"),
        ([Finish("error")], "needs an LlmFailure"),
        (["text"], "not one of the seven chunks"),
    ],
)
def test_each_breach_of_the_chunk_contract_is_named(harness, chunks, message):
    with pytest.raises(AssertionError, match=message):
        harness.stream(Canned(chunks))
