"""Stored sessions, across real processes."""

import json
import signal

import pytest

from tests.apps.test_headless import reporter
from tests.core.helpers import assert_balanced

WAITER = """
    import asyncio
    import dsh

    inject = ["tools"]

    async def wait(args, call):
        call.session.append("waiter/began", {})
        await asyncio.sleep(120)

    def apply(ctx):
        ctx.tools.register(dsh.define_tool(name="wait", description="Wait.", execute=wait))
"""


def stored(dsh, session_id):
    return dsh("session", "show", "--json", session_id).events


@pytest.fixture
def waiting(dsh):
    """A process that is in the middle of a tool call, its session's id, and the tool's patch."""
    dsh.write("waiter.py", WAITER)
    patch = ["--patch", dsh.write("waiter.yml", "- {id: waiter, name: ./waiter.py}")]
    with dsh.start("--json", *patch, "--patch", dsh.script(("wait", {})), "go on") as process:
        try:
            assert any(json.loads(line)["type"] == "waiter/began" for line in process.stdout)
            [log] = dsh.home.glob("sessions/*.jsonl")
            yield process, log.stem, patch
        finally:
            process.kill()


def test_after_a_kill_the_outcome_is_unknown_and_the_tool_is_not_run_again(dsh, waiting):
    process, session_id, patch = waiting
    process.kill()
    process.wait()
    run = dsh.turn(args=[*patch, "--resume", session_id])
    assert [result["error"]["code"] for result in run.results] == ["OUTCOME_UNKNOWN"]
    events = stored(dsh, session_id)
    assert_balanced(events)
    assert [event["type"] for event in events].count("waiter/began") == 1


def test_a_second_process_is_refused_the_session(dsh, waiting):
    _, session_id, _ = waiting
    run = dsh.turn(args=["--resume", session_id], code=1)
    assert "is open in another dsh process" in run.stderr
    assert stored(dsh, session_id)[-1]["type"] == "waiter/began"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_balanced_log_that_opens_without_the_plugin(dsh, waiting, number):
    process, session_id, _ = waiting
    process.send_signal(number)
    assert process.wait(60) == 130
    events = stored(dsh, session_id)
    assert_balanced(events)
    assert events[-1]["data"]["reason"] == {"kind": "aborted"}
    assert dsh.turn(args=["--continue"]).events[0]["data"] == {"turn": 2}


def test_a_log_whose_last_line_is_cut_short_resumes(dsh):
    before = dsh.turn().events
    [log] = dsh.home.glob("sessions/*.jsonl")
    log.write_bytes(log.read_bytes()[:-9])
    dsh.turn(args=["--continue"])
    events = stored(dsh, log.stem)
    assert_balanced(events)
    assert events[: len(before) - 1] == before[:-1]


def test_sessions_are_listed_shown_continued_by_directory_and_resumed_by_id(dsh):
    model, elsewhere = reporter(dsh), dsh.root / "elsewhere"
    elsewhere.mkdir()
    dsh("--patch", dsh.script(final_text="noted"), "first here")
    dsh("--patch", dsh.script(final_text="seen"), "first there", cwd=elsewhere)
    there, here = dsh("session", "list", "--json").json()
    assert (here["task"], here["workspace"]) == ("first here", str(dsh.cwd.resolve()))
    assert "noted" in dsh("session", "show", here["id"]).stdout

    assert dsh(*model, "--continue", "go on").json()[1] == ["first here", "noted", "go on"]
    run = dsh(*model, "--resume", there["id"][:8], "go on")
    assert run.json()[1] == ["first there", "seen", "go on"]
    assert f"began in {elsewhere.resolve()}" in run.stderr


@pytest.mark.parametrize("args", [["--continue"], ["--resume", "../absent"]])
def test_a_session_that_is_not_there_is_an_error(dsh, args):
    assert "there is no session" in dsh.turn(args=args, code=1).stderr


def test_a_resume_keeps_the_sessions_model_unless_the_command_line_names_another(dsh):
    adapter = reporter(dsh)[:2]
    dsh(*adapter, "--model", "reporter/local", "go on")
    assert dsh(*adapter, "--continue", "go on").json()[0] == "local"
    assert dsh(*adapter, "--continue", "--model", "reporter/other", "go on").json()[0] == "other"
    assert "used reporter/other" in dsh("--continue", "go on", code=1).stderr


def test_a_title_leaves_out_the_text_of_a_skill(dsh):
    dsh.write(dsh.cwd / ".agents/skills/release/SKILL.md", "---\ndescription: Ship\n---\nTag it.")
    script = dsh.script(("write", {"file_path": "f", "content": "x"}))
    dsh("--patch", script, "/release 1.4")
    assert "  /release 1.4  " in dsh("session", "list").stdout
    undone = dsh("session", "undo")
    assert "('/release 1.4')" in undone.stdout + undone.stderr
