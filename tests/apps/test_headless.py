"""One-shot runs, and choosing their model."""

import json
import os

from tests.core.helpers import assert_balanced

REPORTER = """
    import json
    import os
    import sys
    import dsh

    inject = ["llm"]

    class Reporter(dsh.LlmAdapter):
        async def stream(self, options):
            print("from print")
            sys.stdout.close()
            os.write(1, b"from the descriptor\\n")
            seen = [options.model, [message.text for message in options.messages], options.tools]
            yield dsh.BlockEnd(0, dsh.TextBlock(json.dumps(seen)))
            yield dsh.Finish("stop")

    def apply(ctx):
        ctx.llm.register_adapter(["reporter"], Reporter())
"""


def reporter(dsh):
    """The arguments for a model that answers with what it was sent."""
    dsh.write("reporter.py", REPORTER)
    patch = dsh.write("reporter.yml", "- {id: reporter, name: ./reporter.py}")
    return ["--patch", patch, "--model", "reporter/org/name"]


def test_stdout_is_the_answer_alone_and_the_task_may_come_from_stdin(dsh):
    run = dsh(*reporter(dsh), "-", input="two\nlines 好\n")
    assert run.json()[:2] == ["org/name", ["two\nlines 好"]]
    assert run.stderr == "from print\nfrom the descriptor\n"
    assert "not part of the task" in dsh(*reporter(dsh), "review", input="a diff").stderr


def test_dsh_tools_prints_exactly_what_a_model_is_sent(dsh):
    sent = dsh(*reporter(dsh), "go on").json()[2]
    assert dsh("tools").json() == dsh("tools", "--json").json() == sent
    assert {tuple(tool) for tool in sent} == {("name", "description", "parameters")}


def test_a_failed_call_is_reported_and_piped_text_is_verbatim(dsh):
    run = dsh("--patch", dsh.script(("nothing", {}), final_text="\x1b[1mbold"), "go on")
    assert run.stdout == "\x1b[1mbold\n"
    assert "dsh: nothing failed (UNKNOWN_TOOL)" in run.stderr


def test_only_a_completed_turn_exits_0(dsh):
    limit = dsh.write("limit.yml", "- {id: agents, config: {maxSteps: 1}}")
    run = dsh.turn(("glob", {"pattern": "*"}), args=["--patch", limit], code=1)
    assert run.events[-1]["data"]["reason"]["kind"] == "max-steps"
    assert "limit of 1 steps\nhint: " in run.stderr


def test_no_task_is_a_usage_error(dsh):
    assert "there is no task" in dsh("--patch", dsh.script(), code=2).stderr


def test_a_reader_that_goes_away_does_not_disturb_the_turn(dsh):
    reading, writing = os.pipe()
    os.close(reading)
    run = dsh("--json", "--patch", dsh.script(), "go on", stdout=writing)
    os.close(writing)
    [log] = dsh.home.glob("sessions/*.jsonl")
    events = [json.loads(line) for line in log.read_text().splitlines()[1:]]
    assert_balanced(events)
    assert (run.stderr, events[-1]["data"]["reason"]) == ("", {"kind": "completed"})


def test_a_saved_model_yields_to_an_overlay_and_that_to_the_option(dsh):
    def model(*args):
        [header] = [e for e in dsh.turn(args=args).events if e["type"] == "request/header"]
        return header["data"]["model"]

    dsh("model", "absent/saved")
    assert dsh("model").stdout == "absent/saved\n"
    assert model() == "lab-echo-1"
    assert model("--model", "lab-scripted/other") == "other"


def test_a_missing_route_lists_the_routes_and_names_the_layer(dsh):
    dsh("model", "absent/saved")
    error = dsh("go on", code=1).stderr
    assert "no adapter serves the route 'absent', chosen by" in error
    assert "settings.yaml" in error
    assert "routes: anthropic, deepseek-official" in error
    assert not list(dsh.home.glob("sessions/*"))


DELEGATE = """
    from dsh import define_tool

    inject = ["agents", "tools"]

    def apply(ctx):
        async def execute(args, call):
            return (await ctx.agents.create(tools=[]).run("sub")).text

        ctx.tools.register(define_tool(name="delegate", description="x", execute=execute))
"""


def test_each_event_names_its_session_when_one_agent_starts_another(dsh):
    dsh.write("delegate.py", DELEGATE)
    patch = dsh.write("delegate.yml", "- {id: delegate, name: ./delegate.py}")
    events = dsh.turn(("delegate", {}), args=["--patch", patch]).events
    parent, child = (event for event in events if event["type"] == "turn/start")
    assert child["data"]["parent"] == parent["session"] == events[-1]["session"]
    for session in (parent["session"], child["session"]):
        own = [event for event in events if event["session"] == session]
        assert own == dsh("session", "show", "--json", session).events
