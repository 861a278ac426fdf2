"""`start_program` on the row of a converted plugin, through the real command."""

import json

from tests.support.other_agents import CLAUDE, put, skill
from tests.support.packages import commit_all
from tests.support.profiles import refused

# The user's patch puts this on the plugin's row, which keeps the grants of whoever inserted it.
RUNNER = """
import asyncio
from dsh import start_program, tool

inject = ["tools"]

def apply(ctx):
    @tool
    async def run(script: str) -> dict:
        "Run a script as the plugin's program."
        program = await start_program(
            ctx, ["sh", "-c", script], env={"DECLARED": "yes"}, data=ctx.data
        )
        try:
            program.stdin.write(b"typed")
            program.stdin.close()
            out, err = await asyncio.gather(program.stdout.read(), program.stderr.read())
            hints = [each.hint for each in program.denials(err.decode())]
            return {"code": await program.wait(), "out": out.decode(), "hints": hints}
        finally:
            await program.stop()

    ctx.tools.register(run)
"""


def test_a_program_gets_what_a_command_gets_and_its_plugins_grants(dsh):
    put(dsh.root / "kit", {CLAUDE: {"name": "kit"}, "skills/a/SKILL.md": skill("a")})
    dsh("plugin", "add", dsh.root / "kit")
    row = {"id": "skills:kit", "name": str(dsh.write("runner.py", RUNNER))}
    for_the_model = {"id": "permissions", "config": {"allowRead": [".env", "~/.aws"]}}
    patch = ["--patch", dsh.write("runner.yml", json.dumps([row, for_the_model]))]
    put(dsh.user, {"notes.txt": "private", ".aws/credentials": "private"})
    put(dsh.cwd, {".env": "TOKEN=abcdefgh12345678"})
    commit_all(dsh.cwd)
    dsh.env |= {"PLAIN": "plain", "OTHER_API_KEY": "k" * 20}

    def run(*scripts, args=()):
        calls = [("run", {"script": each}) for each in scripts]
        return [each["value"] for each in dsh.turn(*calls, args=[*patch, *args]).results]

    given, home, secret, written, killed, state, git, docker = run(
        "cat; echo $DECLARED $PLAIN ${#OTHER_API_KEY}; exit 3",
        "cat ~/notes.txt",
        "cat .env",
        "echo > made.txt && echo > $TMPDIR/x && ! test -e ~/.aws/credentials",
        "kill -9 $$",
        "mkdir ~/.kit",
        "git add .",
        "echo Cannot connect to the Docker daemon >&2",
    )
    assert (given["code"], given["out"]) == (3, "typedyes plain 0\n")
    assert home["hints"] == ["to allow that: dsh plugin allow kit 'read=~/notes.txt'"]
    assert secret["code"] and secret["hints"] == [
        f"to allow that: dsh plugin allow kit read={dsh.cwd}/.env"
    ]
    assert state["hints"] == ["to allow that: dsh plugin allow kit 'write=~/.kit'"]
    assert git["hints"] == docker["hints"]
    assert "--allow all" in docker["hints"][0] and docker["hints"][0].endswith("allow kit all")
    assert (written["code"], killed["code"]) == (0, -9) and (dsh.cwd / "made.txt").exists()
    assert run("echo > again.txt", args=["--permission", "read-only"])[0]["code"]

    grants = ["read=~/notes.txt", "key=OTHER_API_KEY", "write=~/.kit"]
    assert "+ kit may read ~/notes.txt" in dsh("plugin", "allow", "kit", *grants).stdout
    assert "holds your home" in refused(dsh, "plugin", "allow", "kit", "write=~")
    script = "cat ~/notes.txt > ~/.kit/copy; echo ${#OTHER_API_KEY}"
    assert run(script)[0]["out"] == "20\n" and (dsh.user / ".kit/copy").read_text() == "private"

    # Grants outlive an update, and a teammate is asked about each.
    put(dsh.root / "kit", {"skills/b/SKILL.md": skill("b")})
    dsh("plugin", "update", "kit")
    assert dsh("plugin", "show", "kit", "--json").json()["grants"] == grants
    dsh("profile", "export", "team")
    teammate = {"DSH_HOME": str(dsh.root / "teammate")}
    asked = dsh("profile", "import", "team", env=teammate, code=1).stderr
    assert "lets the plugin kit have the key OTHER_API_KEY" in asked

    # The program is unconfined until it revokes `all` itself, in the middle of a session.
    dsh("plugin", "allow", "kit", "all")
    revoke = f"echo > ~/first && {dsh.command[0]} plugin revoke kit all"
    assert [each["code"] == 0 for each in run(revoke, "echo > ~/second")] == [True, False]
