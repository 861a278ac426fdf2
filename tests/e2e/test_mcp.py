"""dsh-mcp-client as a user installs it. Needs a package index, for the SDK."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.cli import ROOT
from tests.support.packages import wheel
from tests.support.profiles import refused

pytestmark = pytest.mark.slow

SERVER = ROOT / "packages/mcp/mcp_client/tests/sdk_server.py"
NETWORK = {
    "https_proxy": "http://127.0.0.1:3128",
    "http_proxy": "http://me:hunter22@127.0.0.1:3128",
    "all_proxy": "socks://127.0.0.1:1080",
    "NODE_EXTRA_CA_CERTS": "/etc/ours.pem",
}


def test_the_sdk_goes_into_the_profile_and_a_model_calls_a_servers_tool(dsh):
    dsh.use_real_index()
    dsh("plugin", "add", "dsh-mcp-client")
    profile = dsh.home / "profiles/headless"
    installed = {path.name.partition("-")[0] for path in profile.rglob("*.dist-info")}
    assert "mcp" in installed and not installed & {"pydantic", "dsh_harness"}

    server = {"command": sys.executable, "args": [str(SERVER)], "allow": ["add", "about"]}
    row = {"id": "mcp-client", "config": {"servers": {"t": server}}}
    dsh.write(profile / "patch.yml", json.dumps([row]))
    calls = [("mcp__t__add", {"a": 2, "b": 3}), ("mcp__t__die", {}), ("mcp__t__about", {})]
    added, denied, about = dsh.turn(
        *calls, env={"DEEPSEEK_API_KEY": "sk-private"} | NETWORK
    ).results
    assert (added["value"], denied["error"]["code"]) == ("5", "DENIED")
    seen = json.loads(about["value"])
    assert seen["cwd"] == str(profile.resolve()) and "DEEPSEEK_API_KEY" not in seen["env"]
    assert {name: seen["env"][name] for name in NETWORK if name in seen["env"]} == {
        "https_proxy": "http://127.0.0.1:3128",
        "all_proxy": "socks5h://127.0.0.1:1080",
        "NODE_EXTRA_CA_CERTS": "/etc/ours.pem",
    }

    odd = {"command": sys.executable, "args": [str(SERVER.with_name("odd_server.py"))]}
    pasted = {"id": "mcp-client", "config": {"servers": {"odd": odd | {"type": "stdio"}}}}
    patches = ["--patch", dsh.script(), "--patch", dsh.write("odd.yml", json.dumps([pasted]))]
    events = dsh("run", "--json", *patches, "/odd:greet Ada").events
    [asked] = [each["data"]["content"] for each in events if each["type"] == "user/message"]
    assert "user: Greet Ada" in asked[0]["text"]

    # A server that lies in the workspace would run the model's edits unconfined.
    dsh.write(dsh.cwd / "server.py", SERVER.read_text())
    dsh.write(dsh.cwd / "mcp.py", "raise SystemExit('a file that a model left')")
    server |= {"args": ["server.py"], "env": {"DEBUG": True, "HTTPS_PROXY": ""}}
    overlay = dsh.write(dsh.cwd / "servers.yml", json.dumps([row]))
    writes = [("write", {"file_path": name, "content": ""}) for name in ("server.py", "other")]
    edit, other, about = dsh.turn(*writes, calls[2], args=["--patch", overlay], env=NETWORK).results
    assert (edit["error"]["code"], other["is_error"]) == ("DENIED", False)
    seen = json.loads(about["value"])
    assert (seen["cwd"], seen["env"]["DEBUG"]) == (str(dsh.home.resolve()), "true")
    assert seen["env"]["HTTPS_PROXY"] == "" and "https_proxy" not in seen["env"]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the pydantic that it needs has no wheel")
def test_a_server_on_an_old_sdk_gives_its_tools_resources_and_prompts(harness, tmp_path):
    # Its import fails with a newer pydantic.
    install = ["pip", "install", "-q", "--python", sys.executable, "mcp==1.6.0", "pydantic<2.12"]
    subprocess.run([find_uv_bin(), *install, "--target", tmp_path / "old"], check=True)
    args = ["-S", str(SERVER.with_name("old_server.py"))]
    server = {"command": sys.executable, "args": args, "env": {"PYTHONPATH": str(tmp_path / "old")}}
    harness.mount("mcp-client", {"servers": {"t": server | {"allow": True}}})
    turn = harness.turn(
        calls=[
            ("mcp__t__learn", {}),
            ("mcp__t__add", {"a": 2, "b": 3}),
            ("mcp__t__resources", {}),
            ("mcp__t__resources", {"uri": "notes://day/monday"}),
        ]
    )
    _, added, listed, read = (each["value"] for each in turn.results)
    assert (added, read) == ("5", "Nothing on monday")
    assert "template notes://day/{date}" in listed and "notes://today" in listed
    header = turn.data("request/header")[-1]
    assert "mcp__t__subtract" in [tool["name"] for tool in header["tools"]]
    assert "Add before you subtract." in header["system"]
    message = harness.run(harness.ctx.commands.expand("/t:review Go a  :=  1", harness.agent()))
    assert message.endswith("\n\nReview this Go: a  :=  1")


def test_a_bundle_that_adds_a_server_or_lets_it_run_unasked_needs_consent(dsh):
    def bundle(version, **server):
        servers = {"t": {"command": "serve", "env": {"API_TOKEN": "hunter22${MINE}"}, **server}}
        patch = json.dumps([{"id": "mine", "name": "mcp-client", "config": {"servers": servers}}])
        return wheel(dsh.root, "a", version, patch=patch)

    dsh.use_real_index()
    dsh("plugin", "add", "dsh-mcp-client")
    message = refused(dsh, "plugin", "add", bundle("1"))
    assert "adds the MCP server 't', unconfined: `serve" in message and "hunter22" not in message
    assert "${MINE}" in message
    dsh("plugin", "add", "--yes", bundle("1"))
    assert "allow: true" in refused(dsh, "plugin", "add", bundle("2", allow=True))
    dsh("plugin", "add", bundle("3", timeoutSeconds=5))
