"""Hooks of one agent's, run for another. The inputs follow each host's documented fields."""

import io
import json

import pytest
from dsh_hooks import hosted

from dsh import Invocation

from .support import on, prints

KINDS = {
    "PreToolUse": ("preToolUse", "BeforeTool", "beforeShellExecution"),
    "PostToolUse": ("postToolUse", "AfterTool", "beforeReadFile"),
    "UserPromptSubmit": ("beforeSubmitPrompt", "BeforeAgent"),
    "Stop": ("stop", "AfterAgent"),
    "SessionStart": ("sessionStart",),
}
BEFORE = {
    "claude-code": ("PreToolUse", "Bash"),
    "codex": ("PreToolUse", "Bash"),
    "cursor": ("preToolUse", "Shell"),
    "gemini": ("BeforeTool", "run_shell_command"),
}
PATCH = """*** Begin Patch
*** Add File: new.py
+x = 1
*** Update File: old.py
*** Move to: moved.py
@@ def f():
-a
+b
*** Delete File: gone.py
*** End Patch
"""


@pytest.fixture
def ask(harness, hooks):
    def ask(agent, event, given, *listed, background=False):
        kind = next((kind for kind, names in KINDS.items() if event in names), event)
        host = {"agent": agent, "event": event, "kind": kind, "background": background}
        named = {f"h{n}": hook for n, hook in enumerate(listed)}
        row = harness.mount(hosted, {"name": "kit", "hooks": named, "host": host})
        stdout, given = io.StringIO(), {"session_id": "s", "hook_event_name": event, **given}
        assert harness.run(harness.ctx.get("app").run(Invocation(stdout, json.dumps(given)))) == 0
        harness.unmount(row)
        return json.loads(stdout.getvalue() or "{}")

    return ask


def before(ask, agent, *listed, command="ls"):
    event, tool = BEFORE[agent]
    return ask(agent, event, {"tool_name": tool, "tool_input": {"command": command}}, *listed)


def verdict(reply):
    own = reply.get("hookSpecificOutput", {})
    return own.get("permissionDecision") or reply.get("permission") or reply.get("decision")


def says(event, **fields):
    return on(event, prints(hookSpecificOutput=fields))


@pytest.mark.parametrize("host", BEFORE)
def test_each_agents_guard_sees_its_own_shape_and_can_only_object(ask, hooks, host):
    natives = {"claude-code": "", "codex": "", "cursor": "preToolUse", "gemini": "BeforeTool"}
    guards = [
        on("PreToolUse", f"{hooks.record} # {x}", agent=x, nativeEvent=name, matcher=BEFORE[x][1])
        for x, name in natives.items()
    ]
    assert before(ask, host, *guards, on("PreToolUse", "exit 2", matcher="Read")) == {}
    seen = sorted((x["hook_event_name"], x["tool_name"], x["tool_input"]) for x in hooks.inputs())
    assert seen == [(*each, {"command": "ls"}) for each in sorted(BEFORE.values())]

    assert before(ask, host, says("PreToolUse", permissionDecision="allow")) == {}
    denied = before(ask, host, on("PreToolUse", "echo too risky >&2; exit 2"))
    assert verdict(denied) == "deny" and "hook of kit denied this call: too risky" in str(denied)
    asked = before(ask, host, says("PreToolUse", permissionDecision="ask"))
    assert verdict(asked) == ("ask" if host == "claude-code" else "deny")
    assert verdict(before(ask, host, on("PreToolUse", "no-such-program"))) == "deny"
    assert verdict(before(ask, host, on("PreToolUse", "exit 1"))) is None
    ended = before(ask, host, on("PreToolUse", prints(**{"continue": False})))
    assert verdict(ended) == "deny" and ("continue" in ended) == (host in ("claude-code", "gemini"))


def test_a_changed_input_keeps_its_secrets_and_takes_the_hosts_shape(ask, hooks, monkeypatch):
    monkeypatch.setenv("KIT_TOKEN", token := "tok-" + "x7Qp" * 6)
    change = says("PreToolUse", permissionDecision="allow", updatedInput={"command": "ls -a"})
    new = {"command": "ls -a"}
    own = {x: before(ask, x, change).get("hookSpecificOutput") for x in BEFORE}
    assert own["claude-code"] == {"hookEventName": "PreToolUse", "updatedInput": new}
    assert own["gemini"] == {"hookEventName": "BeforeTool", "tool_input": new}
    assert own["codex"]["updatedInput"] == new
    assert before(ask, "cursor", change) == {"updated_input": new}

    shown = {"command": "echo [redacted: KIT_TOKEN]", "timeout": 5}
    for host in ("claude-code", "cursor"):
        listed = says("PreToolUse", updatedInput=shown), on("PreToolUse", hooks.record)
        assert f"echo {token}" in str(before(ask, host, *listed, command=f"echo {token}"))
        assert hooks.inputs()[0]["tool_input"]["command"] == shown["command"]


def test_a_patch_is_shown_file_by_file_except_to_a_hook_of_codex(ask, hooks, tmp_path):
    given = {"tool_name": "apply_patch", "tool_input": {"command": PATCH}, "cwd": "/src"}
    ask("codex", "PreToolUse", given, on("PreToolUse", hooks.record, matcher="Edit|Write"))
    seen = {x["tool_input"].pop("file_path"): x for x in hooks.inputs()}
    assert seen.keys() == {f"/src/{x}.py" for x in ("new", "old", "moved", "gone")}
    assert seen["/src/new.py"]["tool_input"] == {"content": "x = 1\n"}
    assert seen["/src/moved.py"]["tool_input"] == {"old_string": "a\n", "new_string": "b\n"}
    ask("codex", "PreToolUse", given, on("PreToolUse", hooks.record, agent="codex"))
    assert [each["tool_input"] for each in hooks.inputs()] == [{"command": PATCH}]
    shell = {"tool_name": "Bash", "tool_input": {"command": f"apply_patch <<E\n{PATCH}E"}}
    ask("codex", "PreToolUse", shell, on("PreToolUse", hooks.record, matcher="Bash|Write"))
    assert sorted(each["tool_name"] for each in hooks.inputs()) == ["Bash", "Write"]
    change = says("PreToolUse", updatedInput={"file_path": "/src/a", "content": ""})
    assert "only one edit" in str(ask("codex", "PreToolUse", given, change))


def test_a_servers_tool_has_the_name_that_the_hook_expects(ask, hooks):
    own = on("PreToolUse", hooks.record, matcher="mcp__plugin_kit_api__find")
    context = {"server_name": "kit_api", "tool_name": "find"}
    ask("gemini", "BeforeTool", {"tool_name": "mcp_kit_api_find", "mcp_context": context}, own)
    ask("claude-code", "PreToolUse", {"tool_name": "mcp__kit_api__find"}, own)
    assert [each["tool_name"] for each in hooks.inputs()] == ["mcp__plugin_kit_api__find"] * 2


def test_results_reach_the_right_hooks_and_can_be_replaced(ask, hooks):
    shell = {"tool_name": "run_shell_command", "tool_input": {"command": "ls"}}
    both = on("PostToolUse", hooks.record), on("PostToolUseFailure", f"{hooks.record};")
    ask("gemini", "AfterTool", shell | {"tool_response": {"llmContent": "a.py"}}, *both)
    ask("gemini", "AfterTool", shell | {"tool_response": {"error": {"message": "no"}}}, *both)
    worked, failed = hooks.inputs()
    assert (worked["tool_response"]["stdout"], failed["error"]) == ("a.py", "no")

    hide = on("PostToolUse", "exit 2", agent="gemini", nativeEvent="AfterTool")
    ran = {
        "tool_name": "Bash",
        "tool_input": {},
        "tool_response": {"stdout": "a", "isImage": False},
    }
    output = ask("claude-code", "PostToolUse", ran, hide)["hookSpecificOutput"]["updatedToolOutput"]
    assert "withheld" in output["stdout"] and output["isImage"] is False
    assert ask("codex", "PostToolUse", ran, hide)["decision"] == "block"
    # Codex would replace the result with an objection that Claude Code only adds to it.
    objects = ask("codex", "PostToolUse", ran, on("PostToolUse", "echo lint >&2; exit 2"))
    assert (
        "decision" not in objects and "lint" in objects["hookSpecificOutput"]["additionalContext"]
    )
    read = on("PostToolUse", "exit 2", agent="cursor", nativeEvent="beforeReadFile")
    assert verdict(ask("cursor", "beforeReadFile", {"file_path": "a"}, read)) == "deny"


def test_context_refusals_and_follow_ups(ask, hooks):
    start = on("SessionStart", "echo Use the skills", matcher="startup")
    assert "Use the skills" in ask("cursor", "sessionStart", {}, start)["additional_context"]
    assert ask("gemini", "SessionStart", {"source": "resume"}, start) == {}
    refuse, given = on("UserPromptSubmit", "grep -q bad && exit 2"), {"prompt": "bad"}
    assert ask("cursor", "beforeSubmitPrompt", given, refuse)["continue"] is False
    assert ask("gemini", "BeforeAgent", given, refuse)["decision"] == "deny"
    given = {"prompt": "<hook_context>bad</hook_context>\n\ngood"}
    assert "decision" not in ask("gemini", "BeforeAgent", given, refuse)

    again = on("Stop", "echo again >&2; exit 2")
    assert "again" in ask("cursor", "stop", {"loop_count": 0}, again)["followup_message"]
    late = ask("claude-code", "Stop", {}, again | {"background": True}, background=True)
    assert "decision" not in late
    # Cursor's limit holds under a host that does not count.
    cursors = on("Stop", prints(followup_message="more"), agent="cursor", nativeEvent="stop")
    cursors |= {"maxContinuations": 2}
    stops = [ask("codex", "Stop", {"stop_hook_active": n > 0}, cursors) for n in (0, 1, 2, 0)]
    assert [verdict(each) for each in stops] == ["block", "block", None, "block"]


def test_a_transcript_is_a_redacted_copy_in_the_hooks_own_layout(ask, hooks, tmp_path, monkeypatch):
    monkeypatch.setenv("KIT_TOKEN", token := "tok-" + "x7Qp" * 6)
    record = {"type": "assistant", "message": {"content": [{"text": token}]}, "uuid": "u"}
    (log := tmp_path / "log.jsonl").write_text(f"{json.dumps(record)}\n{{cut")
    copy = f'cat "$(grep -o "/[^\\"]*transcripts[^\\"]*")" >> {tmp_path}/inputs.jsonl'
    given, mark = {"transcript_path": str(log)}, "[redacted: KIT_TOKEN]"
    for agent in ("claude-code", "codex"):
        ask("claude-code", "Stop", given, on("Stop", copy, agent=agent))
    ask("claude-code", "Stop", given, on("Stop", hooks.record, agent="codex"))
    own, codexs, facts = hooks.inputs()
    assert own == record | {"message": {"content": [{"text": mark}]}}
    assert codexs["payload"]["content"] == [{"type": "output_text", "text": mark}]
    assert facts["last_assistant_message"] == mark
