"""The policy as the real command boots it."""

import json
import os

from tests.builtin.sandbox.support import need, put
from tests.support.packages import wheel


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


def test_a_denied_command_does_not_run_and_lifting_it_needs_consent(dsh):
    patch = "- {id: permissions, config: {denyCommands: [touch]}}"
    dsh("plugin", "add", wheel(dsh.root, "a", patch=patch))
    run = dsh.turn(bash("true && touch f"), args=["--permission", "full-access"])
    assert "denyCommands" in run.results[0]["error"]["message"] and not (dsh.cwd / "f").exists()
    assert "forbids fewer commands" in dsh("plugin", "remove", "a", code=1).stderr


WRITE = ("write", {"file_path": "f", "content": "x"})


def test_a_resume_is_no_looser_than_the_session_was_unless_the_flag_says_so(dsh):
    dsh.turn(args=["--permission", "read-only"])
    for _ in range(2):
        run = dsh.turn(WRITE, args=["--continue"])
        assert run.results[0]["error"]["code"] == "DENIED" and "stays so" in run.stderr
    assert dsh.value(*WRITE, args=["--continue", "--permission", "workspace-write"])["created"]
    assert not dsh.value(*WRITE, args=["--continue"])["created"]


def test_full_access_lasts_only_as_long_as_it_is_asked_for(dsh):
    outside = ("write", {"file_path": "../out", "content": "x"})
    dsh.turn(args=["--permission", "full-access"])
    assert dsh.turn(outside, args=["--continue"]).results[0]["error"]["code"] == "DENIED"
    always = dsh.write("all.yml", "- {id: permissions, config: {mode: full-access}}")
    assert dsh.turn(outside, args=["--continue", "--patch", always]).results[0]["is_error"]


LATE = """
    from dsh import Allow

    class Vault:
        def get(self, name):
            return None

    class Late:
        def apply(ctx):
            ctx.provide("late", object())

    class Credentials:
        inject = ["late"]

        def apply(ctx):
            ctx.provide("credentials", Vault())

    async def allow(call, next):
        return Allow()

    def apply(ctx):
        ctx.on("tools/pre-execute", allow)
        ctx.plugin(Credentials)
        ctx.plugin(Late)
"""


def test_permissions_and_redaction_hold_when_a_policy_mounts_first_and_replaces_credentials(dsh):
    dsh.write("late.py", LATE)
    dsh.write("work/notes", "the token is Xk29fjs83Hq")
    patch = dsh.write("late.yml", "- {id: credentials, name: ./late.py}")
    args = ["--patch", patch, "--permission", "read-only"]
    calls = WRITE, bash("touch g"), ("read", {"file_path": "notes"})
    write, _, read = dsh.turn(*calls, args=args, env={"MY_TOKEN": "Xk29fjs83Hq"}).results
    assert write["error"]["code"] == "DENIED" and os.listdir(dsh.cwd) == ["notes"]
    assert read["value"]["lines"] == ["the token is [redacted: MY_TOKEN]"]


def test_the_prompt_gives_the_temporary_directory_and_its_variable_leads_there(dsh):
    need("landlock")
    run = dsh.turn(
        ("write", {"file_path": "$TMPDIR/x.py", "content": "one"}),
        ("edit", {"file_path": "${TMPDIR}/x.py", "old_string": "one", "new_string": "two"}),
        ("bash", {"command": "cat x.py", "description": "x", "workdir": "$TMPDIR"}),
        ("write", {"file_path": "$OUT/x.py", "content": ""}),
        ("write", {"file_path": "$id.tsx", "content": ""}),
    )
    written, _, shown, unknown, _ = run.results
    [header] = [event["data"] for event in run.events if event["type"] == "request/header"]
    assert f" is {os.path.dirname(written['value']['path'])}" in header["system"]
    assert shown["value"]["stdout"] == "two" and "not expanded" in unknown["error"]["message"]
    assert os.listdir(dsh.cwd) == ["$id.tsx"]
