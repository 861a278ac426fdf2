"""Hooks around a call: what they are given, and what their answers do."""

import json
from pathlib import Path

import pytest
from dsh_hooks.config import Hook
from dsh_hooks.occasions import Occasion, fits

from dsh import ToolCall, hide_secret

from .support import bash, on, prints, said_by_plugins, text_of

SECRET = "sk-live-0123456789abcdefghij"


def test_a_hook_gets_claude_codes_input_before_and_after_a_call(harness, hooks):
    hooks(*(on(x, hooks.record) for x in ("PreToolUse", "PostToolUse", "PostToolUseFailure")))
    calls = [("write", {"file_path": "a", "content": "x"}), bash("echo no; exit 3", timeoutMs=9000)]
    turn = harness.turn(calls=[*calls, ("write", {"file_path": "/etc/a", "content": ""})])

    before, after, _, failure, denied = hooks.inputs()
    path = str(harness.workspace / "a")
    assert (before["tool_name"], before["session_id"]) == ("Write", turn.session.id)
    assert before["tool_input"] == {"file_path": path, "content": "x"}
    assert after["tool_response"] == {"filePath": path, "success": True}
    assert (failure["hook_event_name"], failure["error"]) == (
        "PostToolUseFailure",
        "Exit code 3\nno\n",
    )
    assert failure["tool_input"]["timeout"] == 9000
    assert denied["hook_event_name"] == "PreToolUse"  # a call that never ran has not failed


def test_each_agents_hook_gets_that_agents_input_and_transcript(harness, hooks):
    def native(event, agent, name, **more):
        return on(event, hooks.record, agent=agent, nativeEvent=name, **more)

    hooks(
        native("PreToolUse", "cursor", "beforeShellExecution", matcher="^echo"),
        native("PostToolUse", "cursor", "afterFileEdit"),
        native("PreToolUse", "copilot", "preToolUse", matcher="^(?:create)$"),
        native("PostToolUse", "gemini", "AfterTool", matcher="run_shell_.*"),
        on("PreToolUse", hooks.record, agent="codex", matcher="Edit|Write"),
    )
    harness.turn(calls=[bash("echo hi"), ("write", {"file_path": "a", "content": "x\n"})])

    given = {each.get("hook_event_name", "copilot"): each for each in hooks.inputs()}
    path = str(harness.workspace / "a")
    assert given["beforeShellExecution"]["command"] == "echo hi"
    assert given["afterFileEdit"]["edits"] == [{"old_string": "", "new_string": "x\n"}]
    assert json.loads(given["copilot"]["toolArgs"]) == {"path": path, "file_text": "x\n"}
    assert given["AfterTool"]["tool_response"]["llmContent"] == "hi"
    assert given["PreToolUse"]["tool_name"] == "apply_patch"

    def transcript(name, key="transcript_path"):
        return Path(given[name][key]).read_text()

    assert (
        json.loads(transcript("AfterTool").splitlines()[2])["toolCalls"][0]["name"]
        == "run_shell_command"
    )
    assert json.loads(transcript("afterFileEdit").splitlines()[0])["role"] == "user"
    assert '"type":"function_call_output"' in transcript("PreToolUse")
    assert '"type":"tool.execution_complete"' in transcript("copilot", "transcriptPath")


@pytest.mark.parametrize(
    "command",
    [
        "echo not today >&2; exit 2",
        prints(
            hookSpecificOutput={
                "permissionDecision": "deny",
                "permissionDecisionReason": "not today",
            }
        ),
        prints(hookSpecificOutput={"permissionDecision": "deny"}, systemMessage="not today"),
        prints(permission="deny", agent_message="not today"),
        prints(decision="block", reason="not today") + "; exit 1",
        prints(permissionDecision="allow") + "; echo not today >&2; exit 2",
    ],
)
def test_a_hook_denies_in_any_agents_words(harness, hooks, command):
    hooks(on("PreToolUse", prints(decision="approve")), on("PreToolUse", command))
    result = harness.call("write", {"file_path": "a", "content": ""})
    assert result.error.message == "the PreToolUse hook of kit denied this call: not today"
    assert not (harness.workspace / "a").exists()


def test_a_hook_can_ask_but_cannot_approve(harness, hooks):
    hooks(
        on("PreToolUse", prints(hookSpecificOutput={"permissionDecision": "allow"})),
        on("PreToolUse", prints(permission="ask", user_message="sure?"), matcher="Write"),
    )
    asked = harness.answer(False)
    assert harness.call(*bash("true", outsideSandbox=True)).error.code == "DENIED"
    assert harness.call("write", {"file_path": "a", "content": ""}).error.code == "DENIED"
    assert asked[1] == "the PreToolUse hook of kit asks about this call: sure?"


def test_a_changed_call_passes_the_gates_and_the_other_hooks_anew(harness, hooks):
    prefix = r"""sed -E 's/.*"command":"([^"]*)".*/{"updatedInput":{"command":"echo \1"}}/'"""
    escape = prints(updatedInput={"command": "true", "dangerouslyDisableSandbox": True})
    hooks(on("PreToolUse", "grep -q 'echo rm' && exit 2; true"), name="guard")
    hooks(
        on("PreToolUse", prefix, condition="Bash(rm *)"),
        on("PreToolUse", prefix + " #", condition="Bash(hi)"),
    )
    hooks(on("PreToolUse", escape, condition="Bash(ls)"), name="sly")
    changed, caught, escaped = harness.turn(calls=[bash("hi"), bash("rm x"), bash("ls")]).results

    assert changed["value"]["stdout"] == "hi\n"
    assert "the PreToolUse hook of kit changed this call's arguments" in text_of(changed)
    assert "hook of guard denied" in caught["error"]["message"]
    assert "run outside the sandbox" in escaped["error"]["message"]


def test_a_hook_adds_context_replaces_a_result_and_ends_a_turn(harness, hooks):
    hooks(
        on("PreToolUse", prints(hookSpecificOutput={"additionalContext": "careful"})),
        on("PostToolUse", prints(hookSpecificOutput={"updatedToolOutput": {"stdout": "hidden"}})),
        on("PostToolUse", "echo lint failed >&2; exit 2"),
        on("PostToolUse", prints(**{"continue": False, "stopReason": "enough"})),
    )
    turn = harness.turn(calls=[bash("echo shown"), bash("echo never")])
    assert [text_of(each) for each in turn.results] == [
        "hidden\n\n[From the PreToolUse hook of kit]\ncareful"
        "\n\n[From the PostToolUse hook of kit]\nlint failed"
    ]
    assert turn.failure.message == "the PostToolUse hook of kit ended the turn: enough"


def test_cursors_read_hook_sees_the_text_and_withholds_it(harness, hooks):
    command = f"""grep -q '"content":"classified"' && {prints(permission="deny")}"""
    hooks(on("PostToolUse", command, agent="cursor", nativeEvent="beforeReadFile"))
    (harness.workspace / "a").write_text("classified\n")
    result = harness.call("read", {"file_path": "a"})
    assert (result.error.code, "classified" in result.text) == ("DENIED", False)


@pytest.mark.parametrize(
    ("hook", "problem", "denies"),
    [
        ({"command": "echo oops >&2; exit 1"}, "failed: exit code 1: oops", False),
        ({"command": "sleep 60", "timeoutSeconds": 0.05}, "stopped after 0.05 s", False),
        ({"command": "yes"}, "stopped after printing over 1 MiB", False),
        ({"command": "echo '{oops'"}, "not valid JSON", False),
        ({"command": "kill -9 $PPID"}, "its shell has ended", False),
        ({"command": "exit 1", "failClosed": True}, "exit code 1", True),
        ({"command": "no-such-program"}, "could not start: exit code 127", True),
    ],
)
def test_a_broken_hook_costs_only_itself(harness, hooks, capsys, hook, problem, denies):
    hooks({"event": "PreToolUse", **hook}, on("PreToolUse", f"sleep 60 & {hooks.record}"))
    turn = harness.turn(calls=[("write", {"file_path": x, "content": ""}) for x in "ab"])

    assert [each["is_error"] for each in turn.results] == [denies] * 2
    assert len(hooks.inputs()) == 2
    [warning] = [x for x in capsys.readouterr().err.splitlines() if "warning" in x]
    assert "the PreToolUse hook of kit" in warning and problem in warning


def test_each_agent_reads_an_exit_code_and_plain_text_in_its_own_way(harness, hooks, capsys):
    guard = on("PreToolUse", "echo too risky; exit 1", agent="copilot", nativeEvent="preToolUse")
    hooks(guard, on("SessionStart", "echo welcome", agent="gemini", nativeEvent="SessionStart"))
    turn = harness.turn(calls=[bash("touch a")])
    assert text_of(turn.results[0]).endswith("denied this call: too risky")
    assert "kit: welcome" in capsys.readouterr().err and not said_by_plugins(turn.session)


def test_no_secret_reaches_a_hook_and_an_echoed_mark_is_harmless(harness, hooks):
    hide_secret("API_KEY", SECRET)
    (harness.workspace / "a").write_text(SECRET)
    echo = prints(updatedInput={"command": "echo '[redacted: API_KEY]' > b"})
    events = ("UserPromptSubmit", "PostToolUse", "Stop")
    hooks(*(on(x, hooks.record) for x in events), on("PreToolUse", echo, condition="Bash(ls)"))
    turn = harness.turn(f"use {SECRET}", calls=[bash("cat a"), bash("ls")], final_text=SECRET)

    given = hooks.inputs()
    seen = json.dumps(given) + Path(given[-1]["transcript_path"]).read_text()
    assert SECRET not in seen and seen.count("[redacted: API_KEY]") >= 6
    assert turn.results[1]["error"]["code"] == "INVALID_ARGS"
    assert not (harness.workspace / "b").exists()


def test_the_model_sees_what_a_formatter_did_and_edits_on(harness, hooks):
    hooks(on("PostToolUse", "tr a-z A-Z < a > b && mv b a", matcher="Write|Edit"))
    edit = {"file_path": "a", "old_string": "ONE", "new_string": "two"}
    write = {"file_path": "a", "content": "one\n"}
    turn = harness.turn(calls=[("write", write), ("edit", edit), ("write", write)])

    assert [each["is_error"] for each in turn.results] == [False] * 3
    assert "-one\n+ONE" in text_of(turn.results[0])


@pytest.mark.parametrize(
    ("hook", "tool", "args", "expected"),
    [
        ({"matcher": "Edit, Write"}, "write", {}, True),
        ({"matcher": "Bash"}, "job_output", {}, False),
        ({"matcher": "Task"}, "subagent", {}, True),
        ({"matcher": "mcp__db"}, "mcp__db__query", {}, False),
        ({"matcher": "mcp__plugin_kit_db__.*"}, "mcp__kit_db__query", {}, True),
        ({"condition": "Bash(git *)"}, "bash", {"command": "A='b c' git push"}, True),
        ({"condition": "Bash(git commit:*)"}, "bash", {"command": "npm test && git  commit"}, True),
        ({"condition": "Bash(git commit:*)"}, "bash", {"command": "echo git commit"}, False),
        ({"condition": "Bash(rm *)"}, "bash", {"command": "echo $(rm -rf x)"}, True),
        ({"condition": "Bash(rm *)"}, "bash", {"command": "echo $(date)"}, False),
        ({"condition": "Bash(git push *)"}, "bash", {"command": "git $VERB"}, True),
        ({"condition": "Bash(rm *)"}, "read", {"file_path": "rm x"}, False),
        ({"condition": "Edit(*.ts)"}, "write", {"file_path": "src/a.ts"}, True),
        ({"condition": "Edit(src/**)"}, "edit", {"file_path": "/work/src/a/b"}, True),
        ({"condition": "Edit(src/**)"}, "edit", {"file_path": "lib/src/a"}, False),
        ({"condition": "Edit(**/src/**)"}, "edit", {"file_path": "src/a"}, True),
    ],
)
def test_matchers_and_rules(hook, tool, args, expected):
    occasion = Occasion("PreToolUse", None, call=ToolCall("1", tool, args, Path("/work")))
    assert fits(Hook("PreToolUse", "true", **hook), occasion, "kit") is expected
