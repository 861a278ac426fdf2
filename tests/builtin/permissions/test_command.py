"""The policy as the real command boots it."""

import json

from tests.builtin.sandbox.support import need, put


def bash(command):
    return "bash", {"command": command, "description": "test"}


def test_by_default_a_run_stays_in_its_workspace_and_off_its_keys(dsh):
    need("landlock")
    dsh("keys", "set", "SOME_KEY", input="sk-stored\n")
    run = dsh.turn(
        bash(f"echo in > in; echo out > ../out; echo x > {dsh.home}/patch.yml"),
        bash(f"grep -r 'sk-stor[e]d' {dsh.home}/keys"),
        ("write", {"file_path": "../out", "content": "x"}),
    )
    assert (dsh.cwd / "in").exists()
    assert not (dsh.root / "out").exists() and not (dsh.home / "patch.yml").exists()
    assert run.results[2]["error"]["code"] == "DENIED"
    assert "sk-stored" not in run.stdout


def test_the_permission_option_sets_the_mode(dsh):
    write = ("write", {"file_path": "f", "content": "x"})
    assert "read-only" in dsh.turn(write, args=["--permission", "read-only"]).stderr
    assert not (dsh.cwd / "f").exists()
    dsh.turn(bash("touch ../out"), args=["--permission", "full-access"])
    assert (dsh.root / "out").exists()


def test_with_no_backend_a_headless_run_denies_with_the_reason(dsh):
    patch = dsh.write("none.yml", "- {id: sandbox, config: {backend: none}}")
    run = dsh.turn(bash("touch f"), args=["--patch", patch])
    assert "would run unconfined" in run.stderr and not (dsh.cwd / "f").exists()


def test_a_patch_and_a_plugin_in_use_cannot_be_rewritten(dsh):
    need("landlock")
    plugin = put(dsh.cwd / "mine.py", "def apply(ctx): pass\n")
    patch = put(dsh.cwd / "mine.yml", json.dumps([{"id": "mine", "name": "./mine.py"}]))
    before = plugin.read_text(), patch.read_text()
    run = dsh.turn(bash("echo x > mine.py; echo x > mine.yml"), args=["--patch", patch])
    assert run.results[0]["value"]["note"]
    assert (plugin.read_text(), patch.read_text()) == before
