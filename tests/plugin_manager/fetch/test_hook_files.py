"""A faulty or unsupported hook is named, and costs only itself."""

import subprocess

import pytest
from dsh_hooks import Config

from dsh.core.kernel.config import build_config
from dsh.plugin_manager.fetch.formats.hooks import by_name, read_hooks

GOOD = {"type": "command", "command": "true"}


@pytest.mark.parametrize(
    ("event", "handler", "why", "is_fault"),
    [
        ("PreTooluse", GOOD, "did you mean 'PreToolUse'", False),
        ("PermissionRequest", GOOD, "only the user", False),
        ("Stop", {"type": "prompt", "prompt": "Done?"}, "'prompt'", False),
        ("Stop", {"type": "http", "url": "http://127.0.0.1:1"}, "'http'", False),
        ("Stop", GOOD | {"shell": "powershell"}, "PowerShell", False),
        ("Stop", GOOD | {"if": "Bash(ls)"}, "`if`", False),
        ("Stop", "true", "not an object", True),
        ("Stop", {"command": "a\0b"}, "`command`", True),
        ("Stop", GOOD | {"timeout": "soon"}, "`timeout`", True),
        ("Stop", GOOD | {"env": {"A;B": ""}}, "`env`", True),
        ("PreToolUse", GOOD | {"matcher": "("}, "regular expression", True),
        ("PreToolUse", GOOD | {"if": "Bash(ls) && x"}, "one rule", True),
    ],
)
def test_a_hook_that_cannot_run_is_named(tmp_path, event, handler, why, is_fault):
    table = {"SessionEnd": [{"hooks": [GOOD]}], event: [{"hooks": [handler]}]}
    hooks, [omission] = read_hooks(tmp_path, [{"hooks": table}, table], "claude-code")
    assert hooks == [{"event": "SessionEnd", "command": "true"}]
    assert event in omission.what and why in omission.why and omission.is_fault == is_fault


def test_arguments_are_passed_as_written_and_the_row_accepts_the_entry(tmp_path):
    words = ["it's", "$(id) `id` $HOME", "", "${CLAUDE_PLUGIN_ROOT}/a b", "${user_config.my-key}"]
    handler = {"command": "printf", "args": ["%s|", *words], "matcher": "(?<x>Bash)", "if": "Bash"}
    hooks, _ = read_hooks(tmp_path, [{"PreToolUse": [handler, GOOD]}], "claude-code")
    first, _ = build_config(Config, {"hooks": by_name(hooks)}).hooks.values()

    env = {"CLAUDE_PLUGIN_ROOT": "/a root", "CLAUDE_PLUGIN_OPTION_MY_KEY": "$(id)"}
    printed = subprocess.check_output(["/bin/sh", "-c", first.command], env=env, text=True)
    assert printed == "it's|$(id) `id` $HOME||/a root/a b|$(id)|"
