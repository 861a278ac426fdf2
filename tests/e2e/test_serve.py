"""`dsh serve`, driven by the MCP SDK's own client."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.types import ElicitResult

from tests.builtin.sandbox.support import need
from tests.e2e.test_hooks import plugin
from tests.support.cli import ROOT
from tests.support.other_agents import CLAUDE, put
from tests.support.packages import project, wheel
from tests.support.processes import running

TOKEN = "tok-" + "x7Qp" * 6
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
PNG += "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TOOLS = f"""
import asyncio, os, subprocess
from dsh import Ask, ImageBlock, ToolCall, ToolError, ToolOutput, define_tool, tool

inject = ["tools"]
print("noise at import")
seen = []

def apply(ctx):
    @tool(writes=False)
    def weather(city: str) -> dict:
        '''Give the forecast.'''
        subprocess.run("echo noise; cat", shell=True)
        if city == "Atlantis":
            raise ToolError("no such city")
        return {{"city": city, "key": os.environ["KIT_TOKEN"]}}

    @tool
    async def wait(seconds: float, call: ToolCall) -> list[str]:
        '''Wait.'''
        seen.append("in")
        ctx.emit("tools/output", call, "waiting")
        try:
            await asyncio.sleep(seconds)
        finally:
            seen.append("out")
        return seen

    image = ToolOutput(render=lambda args, value: [ImageBlock("image/png", "{PNG}")])
    chart = define_tool(name="chart", description="Draw", execute=lambda *_: {{}}, output=image)
    for each in (weather, wait, chart):
        ctx.tools.register(each)
    verdicts = {{"Oslo": Ask("it is far"), "Mordor": "not there"}}
    ctx.tools.guard(lambda call: verdicts.get(call.args.get("city")))
"""
CONFINED = """
from pathlib import Path
from dsh import tool

inject = ["tools"]

@tool(writes=False)
def peek(path: str) -> str:
    '''Read a file.'''
    return Path(path).read_text()

def apply(ctx):
    ctx.tools.register(peek)
"""
POLICY = """
import dataclasses
from dsh import TextBlock

inject = ["tools"]

async def censor(call, result, next):
    result = await next()
    is_secret = "classified" in result.text
    return dataclasses.replace(result, content=(TextBlock("censored"),)) if is_secret else result

def apply(ctx):
    ctx.on("tools/post-execute", censor)
    ctx.tools.guard(lambda call: "no" if call.args.get("uri") == "memo://b" else None)
"""


@asynccontextmanager
async def client(dsh, *args, **options):
    command = StdioServerParameters(
        command=dsh.command[0], args=["serve", *map(str, args)], env=dsh.env, cwd=dsh.cwd
    )
    with open(dsh.root / "stderr", "w") as log:
        async with asyncio.timeout(120), Client(stdio_client(command, log), **options) as made:
            yield made


def requests(*calls):
    messages = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, (method, params) in enumerate([("initialize", {}), *calls])
    ]
    return "".join(f"{json.dumps(each)}\n" for each in messages)


def text(result):
    return result.content[0].text


async def cancelled(connected, tool, args, meanwhile=None):
    """Make a call, and cancel it after its first progress. Returns that progress."""
    first = asyncio.get_running_loop().create_future()

    async def report(*progress):
        first.set_result(progress)

    call = asyncio.create_task(connected.call_tool(tool, args, progress_callback=report))
    progress = await first
    if meanwhile:
        await connected.call_tool(meanwhile)
    call.cancel()
    await asyncio.wait([call])
    return progress


def test_a_client_gets_the_plugins_tools_through_the_gates(dsh):
    need("bubblewrap")
    dsh.env["KIT_TOKEN"] = TOKEN
    dsh("plugin", "add", wheel(dsh.root, "kit", code=TOOLS))
    dsh("plugin", "add", "--isolated", wheel(dsh.root, "peeker", code=CONFINED))
    put(dsh.user, {"diary": "dear diary"})
    questions, answers = [], ["decline", "accept"]

    async def ask(context, params):
        questions.append(params.message)
        return ElicitResult(action=answers.pop(0), content={"always": True})

    async def use():
        async with client(dsh, elicitation_callback=ask) as connected:
            tools = {each.name: each for each in (await connected.list_tools()).tools}
            reads = {name: each.annotations.read_only_hint for name, each in tools.items()}
            assert reads == {"chart": False, "peek": True, "wait": False, "weather": True}
            assert tools["weather"].input_schema["required"] == ["city"]

            call = connected.call_tool
            found = await call("weather", {"city": "Rome"})
            assert found.structured_content == {"city": "Rome", "key": "[redacted: KIT_TOKEN]"}
            assert json.loads(text(found)) == found.structured_content and not found.is_error
            assert (await call("chart")).content[0].data == PNG
            for city, cause in {
                "Atlantis": "no such",
                7: "INVALID_ARGS",
                "Mordor": "not t",
            }.items():
                failed = await call("weather", {"city": city})
                assert failed.is_error and cause in text(failed)
            with pytest.raises(MCPError, match="there is no tool 'bash'"):
                await call("bash", {"command": "true", "description": "x"})
            denied = text(await call("peek", {"path": str(dsh.user / "diary")}))
            assert "dear diary" not in denied and "dsh plugin allow peeker 'read=~/diary'" in denied

            outcomes = [(await call("weather", {"city": "Oslo"})).is_error for _ in range(3)]
            assert outcomes == [True, False, False]
            assert len(questions) == 2 and "it is far" in questions[0] and "Oslo" in questions[0]

            assert await cancelled(connected, "wait", {"seconds": 600}) == (1, None, "waiting")
            waits = await asyncio.gather(*(call("wait", {"seconds": 0.05}) for _ in range(2)))
            assert max((json.loads(text(x)) for x in waits), key=len) == ["in", "out"] * 3

    asyncio.run(use())
    assert not list(dsh.home.glob("sessions/*"))

    # A client with no elicitation, and bad lines. Its input ends before the answers come.
    far = requests(("tools/call", {"name": "weather", "arguments": {"city": "Oslo"}}))
    plain = dsh("serve", input=f'{{\n[]\n{{"id": "a", "method": "nothing"}}\n{far}')
    codes = [each["error"]["code"] for each in plain.events if "error" in each]
    assert codes == [-32700, -32600, -32601] and "noise at import" in plain.stderr
    assert "`dsh serve --approve weather`" in plain.events[-1]["result"]["content"][0]["text"]
    assert not dsh("serve", "--approve", "weather", input=far).events[-1]["result"]["isError"]

    # What keeps it from starting is the answer to the handshake.
    [refusal] = dsh("serve", "nothing", input=far, code=1).events
    assert "there is no MCP server 'nothing'" in refusal["error"]["message"]


def test_a_client_gets_one_server_confined(dsh):
    need("bubblewrap")
    dsh.use_real_index()
    dsh.env |= {"HOME": str(dsh.user), "KIT_TOKEN": TOKEN}
    marker, mark = f"mark-{os.urandom(4).hex()}", "[redacted: KIT_TOKEN]"
    api = {"command": os.path.realpath(sys.executable), "env": {"TOKEN": "${KIT_TOKEN}"}}
    api["args"] = ["${CLAUDE_PLUGIN_ROOT}/api.py", marker]
    other = {"command": "sh", "args": ["-c", "echo other >> $PLUGIN_DATA/log; echo no luck >&2"]}
    files = {CLAUDE: {"name": "kit"}, ".mcp.json": {"mcpServers": {"api": api, "other": other}}}
    files["api.py"] = (ROOT / "tests/support/served_server.py").read_text()
    hidden = "--set=mcp:kit.servers.kit_api.excludeTools=[hidden]"
    dsh("plugin", "add", "--yes", put(dsh.root / "kit", files), hidden)
    dsh.write("policy.py", POLICY)
    patch = dsh.write("policy.yml", "- {id: policy, name: ./policy.py}")
    put(dsh.user, {"diary": "dear diary"})
    log = dsh.home / "profiles/headless/plugin-data/mcp%3Akit/log"

    # Only the first start runs the server to list it, and only a call imports the SDK.
    lists = requests(*((f"{kind}/list", {}) for kind in ("tools", "prompts", "resources")))
    first = dsh("serve", "kit_api", input=lists)
    again = dsh("serve", "api", input=lists, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert "dsh_mcp_client.served" in imported and not imported & {"mcp", "pydantic"}
    assert first.events == again.events and log.read_text() == "started\n"
    changes = asyncio.Event()

    async def hear(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            changes.set()

    async def use():
        async with client(dsh, "--patch", patch, "kit_api", message_handler=hear) as connected:
            tools, call = (await connected.list_tools()).tools, connected.call_tool
            assert [each.name for each in tools] == ["answer", "read.file", "hang", "grow"]
            assert tools[0].annotations.read_only_hint and connected.instructions == "Ask nicely."
            assert (await connected.list_prompts()).prompts[0].arguments[0].name == "who"
            assert (await connected.list_resources()).resources[0].name == "a"

            blocks = [
                {"type": "text", "text": "THE_TOKEN"},
                {"type": "image", "mimeType": "image/png", "data": PNG},
                {"type": "resource_link", "uri": "memo://a", "name": "a"},
            ]
            whole = await call(
                "answer", {"content": blocks, "structuredContent": {"a": "THE_TOKEN"}}
            )
            assert (text(whole), whole.structured_content) == (mark, {"a": mark})
            assert whole.content[1].data == PNG and whole.content[2].type == "resource_link"
            failed = await call("answer", {"content": blocks[:1], "isError": True})
            assert failed.is_error and text(failed) == mark
            censored = await call("answer", {"content": [], "structuredContent": {"classified": 1}})
            assert (text(censored), censored.structured_content) == ("censored", None)
            denied = text(await call("read.file", {"path": str(dsh.user / "diary")}))
            assert "dear diary" not in denied and "dsh plugin allow kit 'read=~/diary'" in denied

            assert (await connected.get_prompt("greet")).messages[0].content.text == mark
            [memo] = (await connected.read_resource("memo://a")).contents
            assert base64.b64decode(memo.blob).decode() == mark
            with pytest.raises(MCPError, match="no"):
                await connected.read_resource("memo://b")

            assert await cancelled(connected, "hang", {}, meanwhile="grow") == (1, 4, mark)
            await changes.wait()
            assert (await connected.list_tools()).tools[-1].name == "grown"
            assert running(marker)

    asyncio.run(use())
    assert log.read_text().split() == ["started", "started", "cancelled"] and not running(marker)

    # It ends with its client, even in the middle of a call.
    with dsh.start("serve", "kit_api", stdin=subprocess.PIPE) as process:
        hang = {"name": "hang", "_meta": {"progressToken": 1}}
        print(requests(("tools/call", hang)), file=process.stdin, flush=True)
        assert any("progress" in line for line in process.stdout)
        process.terminate()
        process.wait(30)
    assert not running(marker)

    [refusal] = dsh("serve", "kit_other", input=lists, code=1).events
    assert "no luck" in refusal["error"]["message"]


def test_a_project_gives_every_teammate_the_same_tools(dsh):
    def listed(*args, **options):
        start, tools = dsh("serve", *args, input=requests(("tools/list", {})), **options).events
        return [x["name"] for x in tools["result"]["tools"]], start["result"].get("instructions")

    def guard(**options):
        given = json.dumps({"session_id": str(dsh.root), "tool_name": "mcp__dsh__team"})
        return dsh("hook", "claude-code", "guard", "PreToolUse", input=given, **options).json()

    need("bubblewrap")
    dsh.env["TMPDIR"] = str(put(dsh.root / "tmp", {}))
    dsh("plugin", "add", wheel(dsh.root, "mine"))
    put(dsh.cwd, {"dsh.toml": 'version = 1\nagents = ["claude-code"]\n', "src/a": ""})
    names, notice = listed()
    assert names == [] and "`dsh sync`" in notice
    [refusal] = dsh("serve", "kit_api", input=requests(), code=1).events
    assert "`dsh sync`" in refusal["error"]["message"]

    sources = project(dsh.cwd / "team", "team"), plugin(dsh.cwd, "guard", PreToolUse="exit 2")
    dsh("plugin", "add", "--project", "--yes", *sources)
    assert listed(cwd=dsh.cwd / "src") == (["team"], None)
    assert listed("--profile", "headless")[0] == ["mine", "team"]
    # The project's hook is the agent's to run, wherever the agent's shell has gone.
    called = dsh("serve", input=requests(("tools/call", {"name": "team"}))).events[-1]
    assert not called["result"]["isError"]
    away = {"cwd": dsh.user, "env": {"CLAUDE_PROJECT_DIR": str(dsh.cwd)}}
    assert guard(**away)["hookSpecificOutput"]["permissionDecision"] == "deny"

    # After a pull, the last sync still holds.
    with open(dsh.cwd / "dsh.toml", "a") as manifest:
        print('more = "./more"', file=manifest)
    names, notice = listed()
    assert names == ["team"] and "`dsh sync`" in notice
    first, second = guard(), guard()
    assert "`dsh sync`" in first.pop("systemMessage") and first == second != {}
