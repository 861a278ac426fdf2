import tracemalloc

import pytest

from dsh import TextBlock, ToolError, ToolOutput
from tests.core.helpers import add_tool

CYCLE = []
CYCLE.append(CYCLE)
NOT_JSON = {
    "nan": float("nan"),
    "bytes": b"x",
    "set": {1},
    "key": {1: 2},
    "cycle": CYCLE,
    "huge": 10**5000,
}


def assert_refused(harness, capsys):
    turn = harness.turn(calls=[("probe", {})])
    [result] = turn.results
    assert (turn.kind, result["error"]["code"]) == ("completed", "INVALID_TOOL_OUTPUT")
    assert "value" not in result
    assert "private" not in turn.session.path.read_text()
    assert "INVALID_TOOL_OUTPUT: the tool 'probe'" in capsys.readouterr().err


@pytest.mark.parametrize("kind", NOT_JSON)
def test_a_value_that_is_not_json_is_refused_loudly_and_not_logged(harness, capsys, kind):
    output = ToolOutput(render=lambda args, value: [])
    add_tool(harness, lambda args, call: ["private", NOT_JSON[kind]], output=output)
    assert_refused(harness, capsys)


@pytest.mark.parametrize(
    "output",
    [
        ToolOutput({"type": "string"}),
        ToolOutput(render=lambda args, value: 1 / 0),
        ToolOutput(render=lambda args, value: "not blocks"),
        ToolOutput(render=lambda args, value: value.clear() or []),
    ],
)
def test_so_is_one_that_breaks_its_schema_or_its_render(harness, capsys, output):
    add_tool(harness, lambda args, call: {"word": "private"}, output=output)
    assert_refused(harness, capsys)


def test_the_model_reads_the_render_and_the_log_keeps_the_value(harness):
    output = ToolOutput(render=lambda args, value: [TextBlock(f"{len(value)} items")])
    add_tool(harness, lambda args, call: ["a", "b"], output=output)
    turn = harness.turn(calls=[("probe", {})])
    assert turn.results[0]["value"] == ["a", "b"]
    assert turn.session.messages[2].content[0].content == (TextBlock("2 items"),)


def test_changing_a_value_after_returning_it_changes_no_result(harness):
    items = []
    add_tool(harness, lambda args, call: items.append(len(items)) or {"items": items})
    turn = harness.turn(calls=[("probe", {})] * 2)
    stored = [event.data for event in turn.session.events() if event.type == "tool/result"]
    assert [each["value"]["items"] for each in turn.results] == [[0], [0, 1]]
    assert stored == turn.results


def test_lone_surrogates_and_escapes_are_logged_as_text(harness):
    add_tool(harness, lambda args, call: "\udcff \ud800 \x1b[2J 好")
    turn = harness.turn(calls=[("probe", {})])
    assert turn.results[0]["value"] == "\\udcff \\ud800 \x1b[2J 好"
    assert b"\x1b" not in turn.session.path.read_bytes()
    assert list(turn.session.events()) == turn.events


def test_a_huge_text_is_cut_without_being_copied(harness):
    huge = "word " * 20_000_000
    add_tool(harness, lambda args, call: huge)
    tracemalloc.start()
    try:
        turn = harness.turn(calls=[("probe", {})])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    note = "[output cut: the first 500,000 of 100,000,000 characters are shown]"
    assert turn.results[0]["content"][0]["text"].endswith(note)
    assert peak < 20_000_000 and turn.session.path.stat().st_size < 1_100_000


def test_a_huge_value_or_error_does_not_fill_the_log(harness):
    def fail(args, call):
        raise ToolError("no " * 2_000_000)

    brief = ToolOutput(render=lambda args, value: [TextBlock("many rows")])
    add_tool(harness, lambda args, call: [{"row": "x" * 100}] * 50_000, output=brief)
    add_tool(harness, fail, name="fail")
    turn = harness.turn(calls=[("probe", {}), ("fail", {})])
    assert turn.results[0]["value"] == "many rows"
    assert "[output cut" in turn.results[1]["error"]["message"]
    assert turn.session.path.stat().st_size < 1_100_000
