from dsh.core.tools.foreign_events import EVENTS, HOSTS, hook_entries

GUARD = {"event": "PreToolUse", "matcher": "Bash|Edit", "timeoutSeconds": 10}
SHELL = {"event": "PreToolUse", "agent": "cursor", "nativeEvent": "beforeShellExecution"}


def test_an_entry_has_the_agents_own_event_tools_and_unit_of_time():
    [gemini], [cursor] = (hook_entries(x, "kit", [GUARD])[0] for x in ("gemini", "cursor"))
    handler = {"type": "command", "command": "dsh hook gemini kit BeforeTool", "timeout": 40_000}
    assert gemini.setting() == {"matcher": "replace|run_shell_command", "hooks": [handler]}
    assert cursor.setting()["timeout"] == 40 and {"Shell", "Write"} < {*cursor.matcher.split("|")}
    assert "apply_patch" in hook_entries("codex", "kit", [GUARD])[0][0].matcher


def test_hooks_on_one_event_share_an_entry_that_misses_none_of_their_calls():
    def entries(agent, *hooks):
        return [(x.event, x.matcher, x.background) for x in hook_entries(agent, "kit", hooks)[0]]

    server, pattern = (GUARD | {"matcher": each} for each in ("mcp__db__ask", "Web.*"))
    both = entries("gemini", SHELL, server)
    assert both == [("BeforeTool", "mcp_.*|run_shell_command", False)]
    assert entries("claude-code", GUARD, pattern) == [("PreToolUse", "", False)]
    assert entries("cursor", SHELL) == [("beforeShellExecution", "", False)]
    assert [x[2] for x in entries("codex", GUARD, GUARD | {"background": True})] == [False, True]


def test_the_events_that_an_agent_lacks_are_named():
    lacking = {x: hook_entries(x, "kit", [{"event": each} for each in EVENTS])[1] for x in HOSTS}
    assert lacking == {
        "claude-code": [],
        "codex": ["UserPromptExpansion", "PostToolUseFailure"],
        "cursor": ["UserPromptExpansion", "PostCompact"],
        "gemini": ["UserPromptExpansion", "SubagentStart", "SubagentStop", "PostCompact"],
    }
