from pathlib import Path

import pytest

from dsh import DshError, foreign_call, our_arguments, tools_named

TOOLS = "bash edit glob grep job_kill mcp__kit-db__query mcp__web__get read subagent write"
AGENTS = ["claude-code", "codex", "cursor", "copilot", "gemini", "kiro"]
EDIT = {"file_path": "/w/a.py", "old_string": "a\n\nb", "new_string": "-c\n", "replace_all": True}


@pytest.mark.parametrize(
    ("agent", "name", "meant"),
    [
        ("claude-code", "Edit", "edit"),
        ("claude-code", "search", ""),
        ("claude-code", "mcp__db", "mcp__kit-db__query"),
        ("codex", "apply_patch", "edit write"),
        ("cursor", "Shell", "bash job_kill"),
        ("cursor", "Write", "edit write"),
        ("cursor", "MCP:get", "mcp__web__get"),
        ("copilot", "edit/editFiles", "edit write"),
        ("copilot", "apply_patch", "edit write"),
        ("copilot", "search", "glob grep"),
        ("copilot", "Task", "subagent"),
        ("copilot", "db/*", "mcp__kit-db__query"),
        ("gemini", "read_file", "read"),
        ("gemini", "mcp_db_query", "mcp__kit-db__query"),
        ("kiro", "fsWrite", "edit write"),
        ("kiro", "@web", "mcp__web__get"),
    ],
)
def test_a_name_means_what_its_agent_means_by_it(agent, name, meant):
    assert tools_named(name, TOOLS.split(), agent, "kit") == meant.split()


def test_a_call_has_the_agents_names_and_an_absolute_path():
    write = {"file_path": "src/../a.py", "content": "x\n"}
    assert foreign_call("copilot", "write", write, Path("/w")) == (
        "create",
        {"path": "/w/a.py", "file_text": "x\n"},
    )
    patch = "*** Begin Patch\n*** Add File: /w/a.py\n+x\n*** End Patch\n"
    assert foreign_call("codex", "write", write, Path("/w")) == ("apply_patch", {"command": patch})
    assert foreign_call("gemini", "mcp__db__ask", {"q": 1}, Path("/w")) == ("mcp_db_ask", {"q": 1})


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("bash", {"command": "ls", "description": "List", "timeoutMs": 5, "gitWrite": True}),
        ("edit", EDIT),
        ("write", {"file_path": "/w/a.py", "content": ""}),
        ("grep", {"pattern": "x", "include": "*.py"}),
        ("mcp__db__ask", {"q": 1}),
    ],
)
def test_an_unchanged_input_gives_the_same_arguments(agent, tool, args):
    theirs = foreign_call(agent, tool, args, Path("/w")).input
    assert our_arguments(agent, tool, args, theirs) == args


def test_a_changed_input_replaces_what_the_agent_knows_of():
    args = {"command": "ls", "description": "List", "timeoutMs": 5, "hosts": ["a.example"]}
    assert our_arguments("claude-code", "bash", args, {"command": "pwd", "other": 1}) == {
        "command": "pwd",
        "description": "List",
        "hosts": ["a.example"],
    }
    with pytest.raises(DshError, match="not one change to one file"):
        our_arguments("codex", "edit", EDIT, {"command": "*** Delete File: a.py"})
