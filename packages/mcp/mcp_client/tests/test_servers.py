import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import dsh_mcp_client
import pytest

from dsh import Deny, DshError
from dsh.testing import Harness

pytestmark = pytest.mark.slow

SERVER = str(Path(__file__).with_name("sdk_server.py"))
SECRET = "tok-0123456789"


def python(*args, **more):
    return {"command": sys.executable, "args": list(args), **more}


def mount(harness, **servers):
    return harness.mount("mcp-client", {"servers": servers})


def about(harness):
    return json.loads(harness.call("mcp__t__about").value)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextlib.contextmanager
def http_server():
    with subprocess.Popen([sys.executable, SERVER, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    """One server for the tests that leave it alive: each start costs a second of imports."""
    with http_server() as address:
        yield address


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield python(SERVER)
    else:
        with http_server() as address:
            yield {"url": address}


def test_every_page_of_tools_is_served_until_the_server_dies(harness, server, capfd):
    mount(harness, t=server | {"allow": True})
    assert "left out the tool 'broken'" in capfd.readouterr().err
    names = list(harness.ctx.tools.owners())
    assert len(names) == 8 and all(name.startswith("mcp__t__") for name in names)
    assert [harness.call(name).value for name in names[-3:]] == ["a.b", "a_b", "long" * 20]

    add = ("mcp__t__add", {"a": 2, "b": 3})
    before, died, after = harness.turn(calls=[add, ("mcp__t__die", {}), add]).results
    assert (before["value"], died["error"]["code"]) == ("5", "MCP_UNAVAILABLE")
    if "url" in server:
        assert after["error"]["code"] == "MCP_UNAVAILABLE"
    else:
        assert "out of memory" in died["error"]["message"] and after["value"] == "5"


@pytest.mark.parametrize("query", ["", "?modern"])
def test_the_newest_sdks_tools_come_and_go_with_and_without_a_handshake(harness, url, query):
    mount(harness, t={"url": url + query, "allow": True})
    sent = about(harness)["headers"]["mcp-protocol-version"]
    assert sent.startswith("2026" if query else "2025")
    for count in (1, 0):
        # The second call gives a notice on another stream the time to arrive.
        harness.turn(calls=[("mcp__t__a_b", {"new": count}), ("mcp__t__about", {})])
        assert ("mcp__t__new" in harness.ctx.tools.owners()) == count


def test_a_server_offers_only_the_listed_tools(harness, url):
    mount(harness, t={"url": url, "includeTools": ["add", "hang"], "excludeTools": ["hang"]})
    assert {*harness.ctx.tools.owners()} - {"mcp__t__resources"} == {"mcp__t__add"}


def test_a_call_that_hangs_times_out_and_the_server_goes_on(harness, url):
    mount(harness, t={"url": url, "allow": True, "timeoutSeconds": 1.5})
    assert harness.call("mcp__t__hang").error.code == "TIMEOUT"
    assert about(harness)["calls"][-2:] == ["hang", "about"]


def test_calls_pass_the_gates_and_ask_unless_allowed(harness, url, capsys):
    async def policy(call, next):
        return Deny("no") if call.args.get("a") == 13 else await next()

    def add(a):
        return harness.call("mcp__t__add", {"a": a, "b": 1})

    mount(harness, t={"url": url, "allow": ["about", "typo"]})
    earlier = about(harness)["calls"]
    assert "`allow` names 'typo'" in capsys.readouterr().err
    harness.ctx.on("tools/pre-execute", policy)
    assert add(1).error.code == "DENIED"
    asked = harness.answer(True)
    assert [add(13).error.code, add("one").error.code] == ["DENIED", "INVALID_ARGS"]
    assert (about(harness)["calls"], asked) == ([*earlier, "about"], [])
    assert add(1).value == "2"
    assert len(asked) == 1 and "outside the sandbox" in asked[0]


def test_results_become_text(harness, url):
    def answer(*content, **more):
        return harness.call("mcp__t__answer", {"content": content, **more})

    mount(harness, t={"url": url, "allow": True})
    assert answer(
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "file:///c", "name": "c"},
        structuredContent={"n": 1},
    ).text.splitlines() == [
        "[left out: audio/wav]",
        "inside",
        "[left out: the binary resource file:///b]",
        "[link: file:///c]",
        '{"n": 1}',
    ]
    assert answer({"type": "text", "text": "no luck"}, isError=True).error.message == "no luck"
    long = answer({"type": "text", "text": "x" * 60_000}).text
    assert long == "x" * 50_000 + "\n[cut: 60,000 characters in all]"
    assert answer({"type": "nonsense"}).error.code == "MCP_ERROR"


def test_a_process_gets_only_what_its_row_names_and_stops_on_unload(harness, monkeypatch, tmp_path):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-private")
    monkeypatch.setenv("NAMED", SECRET)
    given = {"env": {"PORT": 80, "MY_TOKEN": "from-the-row"}, "keys": ["NAMED"]}
    row = mount(harness, t=python(SERVER, "${workspace}/x", allow=True, cwd=str(tmp_path), **given))
    seen = about(harness)
    assert "DEEPSEEK_API_KEY" not in seen["env"]
    assert [seen["env"][x] for x in ("PORT", "NAMED", "MY_TOKEN")] == [
        "80",
        "[redacted: NAMED]",
        "[redacted: MY_TOKEN]",
    ]
    assert (seen["cwd"], seen["argv"]) == (str(tmp_path.resolve()), [f"{harness.workspace}/x"])
    harness.unmount(row)
    assert not is_running(seen["pid"]) and not harness.ctx.tools.owners()


def test_http_sends_the_named_key_and_headers(harness, url, monkeypatch):
    monkeypatch.setenv("NAMED", SECRET)
    mount(harness, t={"url": url, "allow": True, "apiKeyEnv": "NAMED", "headers": {"X-Team": "a"}})
    headers = about(harness)["headers"]
    assert (headers["authorization"], headers["x-team"]) == ("Bearer [redacted: NAMED]", "a")


def test_an_http_refusal_names_its_status(harness, url, capsys):
    mount(harness, t={"url": f"{url}/wrong"})
    assert "(HTTP 404 Not Found)\nhint" in capsys.readouterr().err


def test_servers_that_cannot_start_are_reported_and_the_rest_work(harness, url, capfd, monkeypatch):
    monkeypatch.setenv("NAMED", SECRET)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}/mcp?token={SECRET}"
        crash = "import os; exit('bad token ' + os.environ['NAMED'])"
        broken = {
            "missing": ({"command": "no-such-program"}, "no-such-program"),
            "lost": (python(SERVER, cwd="nowhere"), "is not a directory"),
            "crash": (python("-c", crash, keys=["NAMED"]), "bad token [redacted: "),
            "keyless": (python(SERVER, keys=["NOT_SET"]), "there is no key NOT_SET"),
            "circle": (python(SERVER, "circle"), "go round in a circle"),
            "closed": ({"url": closed}, "onnect"),
            "garbled": ({"url": closed, "headers": {"Key": f"a\n{SECRET}"}}, "line break"),
        }
        mount(harness, t={"url": url, "allow": True}, **{x: broken[x][0] for x in broken})
    err = capfd.readouterr().err
    for name, (_, cause) in broken.items():
        [line] = [line for line in err.splitlines() if f"without the MCP server {name!r}" in line]
        assert cause in line
    assert SECRET not in err and "Traceback" not in err
    assert harness.call("mcp__t__add", {"a": 1, "b": 1}).value == "2"


def test_a_mute_server_does_not_hang_the_boot_and_is_killed(harness, capsys):
    mute = {"command": "sh", "cwd": ".", "args": ["-c", "echo $$ >pid; exec sleep 600"]}
    row = mount(harness, t=mute | {"startTimeoutSeconds": 0.5})
    assert "no list of tools in 0.5 s" in capsys.readouterr().err
    harness.unmount(row)
    assert not is_running(int((harness.workspace / "pid").read_text()))


def test_an_interrupt_during_the_start_stops_the_server(harness):
    pid = harness.workspace / "pid"
    mute = {"command": "sh", "cwd": ".", "args": ["-c", "echo $$ >new; mv new pid; cat >/dev/null"]}

    async def interrupted():
        starting = asyncio.current_task()

        async def interrupt():
            while not pid.exists():
                await asyncio.sleep(0.01)
            starting.cancel()

        watcher = asyncio.create_task(interrupt())
        with pytest.raises(asyncio.CancelledError):
            await harness.ctx.plugin(dsh_mcp_client, {"servers": {"t": mute}})
        await watcher

    harness.run(interrupted())
    assert not is_running(int(pid.read_text()))


def test_a_trial_boot_starts_nothing(tmp_path, capsys):
    with Harness(tmp_path, tmp_path, trial=True) as trial:
        mount(trial, t={"command": "touch", "args": ["started"]})
    assert not (tmp_path / "started").exists() and capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("servers", "named"),
    [
        ({"t": {}}, "either command"),
        ({"t": {"command": "x", "url": "http://127.0.0.1"}}, "either command"),
        ({"t": {"url": "127.0.0.1"}}, "servers.t.url"),
        ({"t": {"url": "http://127.0.0.1", "env": {}}}, "go with command"),
        ({"t": {"command": "x", "alow": True}}, "did you mean 'allow'"),
        ({"t": {"command": "x", "keys": [SECRET]}}, "servers.t.keys"),
        ({"t": {"command": "x", "env": {"V": 1.10}}}, "put quotes"),
        ({"t": {"type": "ws", "url": "http://127.0.0.1"}}, "http or sse"),
        ({"t": {"type": "http", "command": "x"}}, "type is stdio with command"),
        ({"t": {"command": "x", "autoApprove": ["add"]}}, "called allow"),
        ({"a__b": {"command": "x"}}, "a__b"),
    ],
)
def test_bad_config_is_refused(harness, servers, named):
    with pytest.raises(DshError, match=named) as refusal:
        mount(harness, **servers)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("kind", ["agent-plugin", "claude-code"])
def test_a_plugins_server_gets_the_placeholders_of_its_format(
    harness, tmp_path, monkeypatch, url, kind
):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    monkeypatch.setenv("PLACE", "${PLUGIN_ROOT} again")
    (root := tmp_path.resolve() / "${PLUGIN_DATA}").mkdir()
    plugin = {"pluginRoot": str(root), "pluginFormat": kind, "allow": True}
    if kind == "claude-code":
        plugin["variables"] = ["PLACE", "SHOP_TOKEN", "UNSET"]
    args = ["${PLUGIN_ROOT}", "${CLAUDE_PLUGIN_ROOT}", "${PLACE}", "${UNSET:-x}", "${workspace}"]
    process = python(SERVER, *args, cwd="${PLUGIN_DATA}/run", env={"PLUGIN_ROOT": "/"})
    remote = {"url": url, "headers": {"X-Key": "${SHOP_TOKEN}"}}
    mount(harness, t=process | plugin, web=remote | plugin)
    seen, sent = about(harness), json.loads(harness.call("mcp__web__about").value)["headers"]
    assert seen["env"]["PLUGIN_ROOT"] == seen["argv"][0] == str(root)
    assert seen["cwd"] == f"{seen['env']['PLUGIN_DATA']}/run"
    if kind == "claude-code":
        assert seen["argv"][1:] == [str(root), "${PLUGIN_ROOT} again", "x", "${workspace}"]
        assert sent["x-key"] == "[redacted: SHOP_TOKEN]"
    else:
        assert (seen["argv"][1:], sent["x-key"]) == (args[1:], "${SHOP_TOKEN}")


def test_the_command_mcp_lists_the_servers_of_every_row(harness):
    harness.mount("dsh-reports")
    mount(harness, t=python(SERVER), off=python(SERVER, disabled=True))
    mount(harness, broken={"command": "no-such-program"})
    shown = harness.command("/mcp")
    assert shown.startswith("broken: failed: ") and "no-such-program" in shown
    assert "\noff: disabled\nt: connected\n  " in shown and "about" in shown.rpartition("tools:")[2]
