"""A converted plugin's local servers: confined, and started at first use. Needs a package index."""

import json
import os
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from tests.builtin.sandbox.support import need
from tests.support.cli import ROOT
from tests.support.other_agents import CLAUDE, put

PYTHON = os.path.realpath(sys.executable)
PROBE = {"command": PYTHON, "args": ["-m", "probe"], "env": {"PYTHONPATH": "${CLAUDE_PLUGIN_ROOT}"}}


@pytest.fixture
def site(tmp_path):
    """The address of a web server on the machine's own loopback."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def kit(dsh, **servers):
    files = {CLAUDE: {"name": "kit"}, ".mcp.json": {"mcpServers": servers}}
    return put(
        dsh.root / "kit",
        files | {"probe.py": (ROOT / "tests/support/plugin_server.py").read_text()},
    )


def run(code):
    return "mcp__kit_probe__run", {"code": code}


def text(result):
    return result["content"][0]["text"]


def test_a_server_is_confined_and_starts_at_first_use(dsh, site):
    def starts():
        return len((data / "starts").read_text())

    need("bubblewrap")
    dsh.use_real_index()
    dsh.env |= {"HOME": str(dsh.user), "KIT_TOKEN": "t" * 20, "OTHER_TOKEN": "o" * 20}
    probe = PROBE | {"env": PROBE["env"] | {"TOKEN": "${KIT_TOKEN}"}}
    mute = {"command": "sh", "args": ["-c", "echo >> $PLUGIN_DATA/mute; exec cat 3>&1 >/dev/null"]}
    docker = {"command": "sh", "args": ["-c", "rm -f mine; echo Cannot connect to Docker >&2"]}
    source = kit(dsh, probe=probe, mute=mute, docker=docker)
    assert "KIT_TOKEN" in dsh("plugin", "add", source, code=1).stderr
    values = ["kit_probe.allow=true", "kit_mute.startTimeoutSeconds=0.5"]
    dsh("plugin", "add", "--yes", source, *(f"--set=mcp:kit.servers.{x}" for x in values))
    data = dsh.home / "profiles/headless/plugin-data/mcp%3Akit"
    assert not (data / "starts").exists()

    # The first boot records. Later ones start nothing, and import neither the SDK nor pydantic.
    put(dsh.cwd, {"json.py": "raise SystemExit('left by a model')", ".env": "A=1", "mine": ""})
    first = dsh.turn()
    assert dsh("session", "undo").stdout == "+ mine\n"  # a server deleted it as it started
    assert "no list of tools" in first.stderr and "dsh plugin allow kit all" in first.stderr
    idle = dsh.turn(env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in idle.stderr.splitlines()}
    assert "dsh_mcp_client.record" in imported and not imported & {"mcp", "pydantic", "jsonschema"}
    assert "dsh mcp refresh" in idle.stderr and (starts(), (data / "mute").read_text()) == (1, "\n")
    [header] = [each["data"] for each in idle.events if each["type"] == "request/header"]
    assert "mcp__kit_probe__run" in str(header["tools"]) and "Probe gently." in header["system"]

    put(dsh.user, {"notes.txt": "private"})
    put(data, {"tools": "newer"})
    serve = f"{PYTHON} -Ium http.server 8123 --bind 127.0.0.1"
    wait = "until (: </dev/tcp/127.0.0.1/8123); do sleep 0.1; done"
    turn = dsh.turn(
        run("os.getcwd(), roots(), len(os.environ['TOKEN']), 'OTHER_TOKEN' in os.environ"),
        run("Path('shot.png').write_text('image')"),
        run("Path('~/notes.txt').expanduser().read_text()"),
        run("Path('.env').read_text()"),
        run(f"get('http://{site}')"),
        ("bash", {"command": serve, "description": "Serve", "run_in_background": True}),
        ("bash", {"command": wait, "description": "x"}),
        run("get('http://127.0.0.1:8123')"),
        ("mcp__kit_probe__newer", {"code": "1"}),
    )
    given, _, notes, secret, host, _, _, job, newer = map(text, turn.results)
    assert json.loads(given) == [str(dsh.cwd), [dsh.cwd.as_uri()], 20, False]
    for result, grant in (notes, "'read=~/notes.txt'"), (host, f"network={site}"):
        assert all(f"dsh plugin allow kit {grant}" in each for each in (result, turn.stderr))
    assert f"read={dsh.cwd}/.env" in secret and (job, newer, starts()) == ("200", "1", 2)
    assert (dsh.cwd / "shot.png").exists()
    dsh("session", "undo")
    assert not (dsh.cwd / "shot.png").exists()
    assert "mcp__kit_probe__newer" in dsh("tools").stdout and starts() == 2

    # Unconfined, it keeps out of the workspace. A revoke ends it, and its next start is confined.
    dsh("plugin", "allow", "kit", "all", f"network={site}")
    revoke = f"subprocess.getstatusoutput('{dsh.command[0]} plugin revoke kit all')[0], os.getcwd()"
    read = run("Path('~/notes.txt').expanduser().read_text()")
    before, revoked, after, got = dsh.turn(
        read, run(revoke), read, run(f"get('http://{site}')")
    ).results
    assert (text(before), json.loads(text(revoked))) == ('"private"', [0, str(data)])
    assert after["is_error"] and "may not read" in text(after) and text(got) == "200"
