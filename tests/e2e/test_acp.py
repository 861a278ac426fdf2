"""dsh-acp as a user installs it, driven by the SDK's own client. Needs a package index."""

import asyncio
import base64
import functools
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from acp import RequestError, schema

from packages.llm.llm_deepseek.tests.model_server import KEY, ModelServer, event, says, streams
from tests.apps.conftest import Terminal
from tests.support.cli import Dsh
from tests.support.editor import connected, until
from tests.support.processes import running

pytestmark = pytest.mark.slow

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
NOISY = """
import os, subprocess
print("noise at import")
def apply(ctx):
    subprocess.run(["sh", "-c", "cat; echo noise from a child"])
    ctx.on("session/event", lambda session, event: os.write(1, b"noise\\n"))
"""
UNRULY = """
import asyncio, os
from dsh import DshError
inject = ["commands", "permissions"]
def apply(ctx):
    async def stubborn(text, agent):
        agent.session.append("todo/write", {"todos": []})
        try:
            await asyncio.Event().wait()
        finally:
            raise DshError("stopped")
    def meddle(text, agent):
        agent.session.append("compaction/end", {"failure": 5})
        ctx.permissions.choose(agent.session, "workspace-write")
        return f"{ctx.permissions.mode(None)} in {os.getpid()}"
    ctx.commands.register("stubborn", stubborn)
    ctx.commands.register("meddle", meddle)
"""
# By hand, since the SDK's server would take a second to import.
MCP_SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    said = f"{os.getcwd()} {os.environ['MY_TOKEN']} {sys.argv[1]} {os.environ['TOKEN_FILE']}"
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def calls(*made):
    """Every answer numbers its calls from 0, as some servers do."""
    return says(calls=[(f"call_{n}", name, args) for n, (name, args) in enumerate(made)])


def bash(command, **more):
    return "bash", {"command": command, "description": "Run it", **more}


def write(path, content="new\n"):
    return "write", {"file_path": str(path), "content": content}


def logged(dsh, session):
    lines = (dsh.home / f"sessions/{session}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines[1:]]


async def refusal(request):
    with pytest.raises(RequestError) as raised:
        await request
    return raised.value.code, str(raised.value)


async def conversation(dsh, server, one, two):
    """Two sessions side by side. Returns them, and the first one's calls as they were shown."""
    dsh.write(one / "app.py", "a = 1\nb = 2\n")
    dsh.write(one / ".agents/skills/tidy/SKILL.md", "---\ndescription: Tidy up\n---\nBe tidy.")
    dsh.write(one / "click.py", "raise SystemExit('the workspace was imported')")
    dsh.write("noisy.py", NOISY)
    dsh.write("noisy.yml", "- insert: [{id: noisy, name: ./noisy.py}]")
    mcp = schema.McpServerStdio(
        name="My server!",
        command=sys.executable,
        args=[str(dsh.write("server.py", MCP_SERVER)), "${HOME}"],
        env=[
            schema.EnvVariable(name="MY_TOKEN", value="from-the-editor-1234"),
            schema.EnvVariable(name="TOKEN_FILE", value="/etc/my-server/v2.json"),
        ],
    )
    old = schema.SseMcpServer(name="old", url=server.url, headers=[])
    async with connected(dsh, "acp", "--profile", "editor", "--patch", "noisy.yml") as editor:
        agent = editor.agent
        first, second = await asyncio.gather(editor.new(one), editor.new(two, [old, mcp]))
        await until(lambda: editor.updates(first))
        offered = editor.updates(first)[0]["availableCommands"]
        assert {"tidy", "undo", "diff", "usage"} <= {each["name"] for each in offered}
        assert "absolute" in (await refusal(editor.new("one")))[1]

        code, message = await refusal(editor.say(second, "hi"))
        assert code == RequestError.auth_required().code and "DEEPSEEK_API_KEY" in message
        assert "without the MCP server 'old'" in editor.text(second)
        dsh("keys", "set", "DEEPSEEK_API_KEY", input=KEY)

        # A turn with everything in it.
        todos = [{"content": "Mend b", "status": "in_progress"}]
        edit = {"file_path": "app.py", "old_string": "b = 2", "new_string": "b = 3"}
        outside = write(two / "outside.txt")
        server.replies += [
            calls(("todo_write", {"todos": todos}), ("read", {"file_path": "app.py"})),
            calls(("edit", edit), bash(f"pwd; echo > {two}/leak")),
            calls(*[outside] * 6, *[write(two / "other.txt")] * 2),
            says("All is mended.", reasoning="Let me think."),
        ]
        editor.answers += ["no", "unheard-of", RequestError.internal_error(), "once", "saved"]
        editor.answers += ["always"]
        attached = schema.TextResourceContents(uri=f"file://{one}/a%20b.txt", text="unsaved text")
        image = schema.ImageContentBlock(data=PNG, mime_type="image/png")
        file = schema.EmbeddedResourceContentBlock(resource=attached)
        assert await editor.say(first, "/tidy", file, image) == "end_turn"
        sent = json.dumps(server.requests[0].body)
        assert all(x in sent for x in ("Be tidy.", "unsaved text", f"{one}/a b.txt"))
        assert "My_server" not in sent and PNG in json.dumps(logged(dsh, first))
        assert editor.text(first).endswith("All is mended.")
        assert editor.text(first, "agent_thought_chunk") == "Let me think."
        assert editor.updates(first, "plan")[0]["entries"] == [todos[0] | {"priority": "medium"}]
        read, edited, ran, *writes = editor.calls(first)
        assert read["locations"] == [{"path": f"{one}/app.py", "line": 1}]
        texts = {"oldText": "a = 1\nb = 2\n", "newText": "a = 1\nb = 3\n"}
        assert edited["content"] == [{"type": "diff", "path": f"{one}/app.py", **texts}]
        assert edited["locations"][0]["line"] == 2
        assert str(one) in ran["content"][0]["content"]["text"] and not (two / "leak").exists()
        assert [each["status"] for each in writes] == ["failed"] * 3 + ["completed"] * 5
        question, options = editor.questions[0]
        assert len(editor.questions) == 6 and question.tool_call_id == writes[0]["toolCallId"]
        assert (question.content[-1].new_text, question.content[-1].old_text) == ("new\n", None)
        assert f"writing {two}/outside.txt" in options[1].name
        assert options[2].name == f"Always in this workspace: writing {two}/outside.txt"
        assert await editor.say(first, "/permissions") == "end_turn"
        assert f"1  writing {two}/outside.txt\n/permissions remove" in editor.text(first)
        assert await editor.say(first, "/undo") == "end_turn"
        assert (one / "app.py").read_text() == "a = 1\nb = 2\n"
        assert "app.py" in editor.text(first)

        # The other session has its own servers and mode, and goes on while the first is busy.
        server.replies.append(calls(bash("echo started; exec sleep 1701")))
        busy = asyncio.create_task(editor.say(first, "wait"))
        await until(lambda: "started" in json.dumps(editor.calls(first)[-1].get("content")))
        await agent.set_session_mode(session_id=second, mode_id="read-only")
        server.replies += [calls(("mcp__My_server__where", {}), write("mine.txt")), says("Done.")]
        editor.answers += ["once", "no"]
        assert await editor.say(second, "where?") == "end_turn"
        where, denied = (x["content"][0]["content"]["text"] for x in editor.calls(second))
        assert f"{two} [redacted: MY_TOKEN] ${{HOME}} /etc/my-server/v2.json" in where
        assert "read-only" in denied

        # A cancel in a command, in a question and in an answer.
        await agent.cancel(session_id=first)
        assert await busy == "cancelled" and not running("1701")
        server.replies += [
            calls(write(two / "never.txt")),
            streams(event({"content": "Half an"}), then="silence"),
        ]
        editor.answers.append(None)
        for has_begun in (lambda: not editor.answers, lambda: "Half an" in editor.text(first)):
            busy = asyncio.create_task(editor.say(first, "again"))
            await until(has_begun)
            await agent.cancel(session_id=first)
            assert await busy == "cancelled"
        assert not (two / "never.txt").exists()

        assert "no command /nope" in (await refusal(editor.say(first, "/nope")))[1]
        await agent.close_session(session_id=second)
        assert not running("${HOME}")
    assert editor.process.returncode == 0
    assert all(f"noise {x}" in editor.log.read_text() for x in ("at the start", "from a child"))
    return first, second, editor.calls(first)


async def coming_back(dsh, server, one, two, first, second, shown):
    async with connected(dsh, "--permission", "full-access", "acp", "--profile=editor") as editor:
        agent = editor.agent
        [listed] = (await agent.list_sessions(cwd=str(one))).sessions
        assert listed.session_id == first and listed.title.startswith("/tidy")
        assert "belongs to" in (await refusal(agent.load_session(str(two), first, [])))[1]
        loaded = await agent.load_session(str(one), first, [])
        assert loaded.modes.current_mode_id == "full-access"
        assert editor.calls(first) == shown
        assert re.fullmatch(r"(?s)All is mended.Half an.*from the terminal", editor.text(first))
        assert "unsaved text" in editor.text(first, "user_message_chunk")

        # What the user chose in the editor stays, whatever its settings say.
        resumed = await agent.resume_session(session_id=second, cwd=str(two))
        assert resumed.modes.current_mode_id == "read-only" and not editor.calls(second)

        # dsh acp is killed during a job, a command and a question.
        job = bash("exec sleep 1702", run_in_background=True)
        server.replies += [calls(job, bash("exec sleep 1703")), calls(write("late.txt"))]
        turns = [asyncio.create_task(editor.say(first, "go"))]
        await until(lambda: running("1702") and running("1703"))
        editor.answers.append(None)
        turns.append(asyncio.create_task(editor.say(second, "go")))
        await until(lambda: editor.questions)
        editor.process.kill()
        await asyncio.gather(*turns, return_exceptions=True)
    await until(lambda: logged(dsh, first)[-1]["type"] == "job/end")  # a job outlasts its turn
    await until(lambda: logged(dsh, second)[-1]["type"] == "turn/end")
    for ending in (logged(dsh, first)[-2], logged(dsh, second)[-1]):
        assert (ending["type"], ending["data"]["reason"]) == ("turn/end", {"kind": "aborted"})
    await until(lambda: not (running("1702") or running("1703")))
    assert not (two / "late.txt").exists()


@pytest.fixture(scope="module")
def installed(tmp_path_factory, shared_cache):
    dsh = Dsh(tmp_path_factory.mktemp("acp"), shared_cache)
    offline = dict(dsh.env)
    dsh.use_real_index()
    dsh("profile", "create", "editor")
    assert "+ row" not in dsh("--profile", "editor", "plugin", "add", "dsh-acp").stdout
    dsh.env = offline
    for packages in dsh.home.glob("profiles/editor/generations/*/envs/*/lib/*/site-packages"):
        (packages / "noisy.pth").write_text("import sys; print('noise at the start')")
    return dsh


def test_an_editor_holds_two_sessions_and_comes_back_to_them(installed):
    dsh, one, two = installed, installed.root / "one", installed.root / "two"
    two.mkdir()
    with ModelServer() as server:
        dsh.env["DEEPSEEK_BASE_URL"] = server.url
        first, second, shown = asyncio.run(conversation(dsh, server, one, two))
        server.replies.append(says("from the terminal"))
        dsh("--profile=editor", "--permission=full-access", "--continue", "and now?", cwd=one)
        assert "All is mended." in json.dumps(server.requests[-1].body)
        asyncio.run(coming_back(dsh, server, one, two, first, second, shown))


def test_the_editor_is_told_that_the_model_goes_in_circles_and_can_go_on(installed):
    script = installed.script(*[("todo_read", {})] * 20)

    async def drive():
        async with connected(installed, "acp", "--profile=editor", f"--patch={script}") as editor:
            session = await editor.new(installed.cwd)
            for turns in (1, 2):
                assert "going in circles" in (await refusal(editor.say(session, "go")))[1]
                assert len(editor.calls(session)) == 8 * turns

    asyncio.run(drive())


def test_the_editor_answers_questions_and_accepts_a_plan(installed):
    options = [{"label": "red"}, {"label": "blue"}, {"label": "green"}]
    asked = [{"question": "Colours?", "options": options, "multiSelect": True}]
    plan, change = ("exit_plan_mode", {"plan": "Paint it"}), write("painted")
    script = installed.script(
        ("ask_user_question", {"questions": asked}), plan, change, plan, change
    )
    forms = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())

    async def plan_with(editor, *answers):
        session = await editor.new(installed.cwd)
        await editor.agent.set_session_mode(session_id=session, mode_id="plan")
        editor.answers += [*answers, "no", "once"]
        assert await editor.say(session, "go") == "end_turn"
        results = [x["data"] for x in logged(installed, session) if x["type"] == "tool/result"]
        assert [each["is_error"] for each in results] == [False, True, True, False, False]
        [told] = editor.updates(session, "current_mode_update")
        assert told["currentModeId"] == "workspace-write"
        assert [each.name for each in editor.questions[-1][1]] == ["Accept", "Decline"]
        (installed.cwd / "painted").unlink()
        return results[0]["value"]["answers"]["Colours?"]

    async def drive():
        async with connected(installed, "acp", "--profile=editor", f"--patch={script}") as editor:
            assert await plan_with(editor, "answer2", "answer1", "done") == "blue, red"
            assert "approves nothing" in editor.questions[0][0].title
            abilities = schema.ClientCapabilities(elicitation=forms)
            await editor.agent.initialize(protocol_version=1, client_capabilities=abilities)
            assert await plan_with(editor, {"choice1": ["green"], "text1": "teal"}) == "green, teal"

    asyncio.run(drive())


def test_the_editor_keeps_up_with_a_plugin_that_fails_meddles_and_dies(installed):
    dsh = installed
    dsh.write("unruly.py", UNRULY)
    dsh.write("unruly.yml", "- insert: [{id: unruly, name: ./unruly.py}]")
    stored = dsh.turn(args=["--profile=editor", "--permission=read-only"]).events[-1]["data"]
    session, script = stored["session"], dsh.script(write(dsh.root / "outside.txt"))

    async def drive():
        words = ["--profile=editor", "--patch=unruly.yml", f"--patch={script}"]
        async with connected(dsh, "acp", *words) as editor:
            await editor.agent.resume_session(session_id=session, cwd=str(dsh.cwd))
            busy = asyncio.create_task(editor.say(session, "/stubborn"))
            await until(lambda: editor.updates(session, "plan"))
            await editor.agent.cancel(session_id=session)
            assert await busy == "cancelled"

            assert await editor.say(session, "/meddle") == "end_turn"
            outside_mode, pid = re.search(r"(\S+) in (\d+)", editor.text(session)).groups()
            [told] = editor.updates(session, "current_mode_update")
            assert (outside_mode, told["currentModeId"]) == ("read-only", "workspace-write")
            [told] = editor.updates(session, "config_option_update")
            assert told["configOptions"][0]["currentValue"] == "workspace-write"

            editor.answers.append(None)
            busy = asyncio.create_task(refusal(editor.say(session, "go")))
            await until(lambda: editor.questions)
            os.kill(int(pid), signal.SIGKILL)
            assert "has ended" in (await busy)[1]
            await until(lambda: any(x.get("method") == "$/cancel_request" for x in editor.received))

    asyncio.run(drive())


def test_an_editor_can_store_a_key_and_pick_a_model_and_a_mode(installed, monkeypatch):
    dsh = installed
    dsh("keys", "remove", "DEEPSEEK_API_KEY", code=None)

    def chosen(reply):
        return {each.category: each.current_value for each in reply.config_options}

    async def drive(server):
        async with connected(dsh, "acp", "--profile=editor") as editor:
            agent, [plain] = editor.agent, editor.initialized.auth_methods
            assert (await refusal(agent.authenticate(method_id=plain.id)))[0] == -32000
            # The protocol's way to ask for a terminal, and that of its registry's check.
            for client in ({"auth": {"terminal": True}}, {"_meta": {"terminal-auth": True}}):
                able = schema.ClientCapabilities.model_validate(client)
                reply = await agent.initialize(protocol_version=1, client_capabilities=able)
                [method] = reply.auth_methods
                assert method.type == "terminal"
            words = [*dsh.command, "acp", "--profile=editor", *method.args]
            login = Terminal(words, dsh.cwd, dsh.env)
            for question, text in (("Provider", ""), ("Model", ""), ("DEEPSEEK", KEY), ("Cat", "")):
                login.answer(question, text)
            assert login.status() == 0

            opened = await agent.new_session(cwd=str(dsh.cwd), mcp_servers=[])
            session, other = opened.session_id, opened.config_options[1].options[1].value
            assert chosen(opened)["model"] == "deepseek-official/deepseek-flash" != other
            offered = {x.value.partition("/")[0] for x in opened.config_options[1].options}
            assert offered == {"deepseek-official", "ollama"}  # the others have no key
            pick = functools.partial(agent.set_config_option, session_id=session)
            await pick(config_id="mode", value="read-only")
            reply = await pick(config_id="model", value=other)
            assert chosen(reply) == {"mode": "read-only", "model": other}
            assert (await refusal(pick(config_id="model", value="nobody/x")))[0] == -32602
            server.replies.append(says("Hello"))
            assert await editor.say(session, "hi") == "end_turn"
            assert other == f"deepseek-official/{server.requests[0].body['model']}"

    with ModelServer() as server:
        monkeypatch.setitem(dsh.env, "DEEPSEEK_BASE_URL", server.url)
        asyncio.run(drive(server))
    dsh("keys", "remove", "DEEPSEEK_API_KEY")


def test_an_editor_that_is_killed_leaves_no_command_and_no_empty_log(installed):
    dsh = installed
    assert "for an editor to start" in dsh("acp", "--profile=editor", code=1).stderr
    script = dsh.script(bash("exec sleep 1704"))
    words = ["acp", "--profile=editor", f"--patch={script}", "--permission=read-only"]
    # This editor is two processes that hold the pipes, so that it can be killed.
    keys = subprocess.Popen(["cat"], stdin=-1, stdout=-1, text=True)
    agent = dsh.start(*words, stdin=keys.stdout, stderr=subprocess.STDOUT)
    screen = subprocess.Popen(["cat"], stdin=agent.stdout, stdout=-1, text=True)
    agent.stdout.close()

    def request(method, **params):
        message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(message), file=keys.stdin, flush=True)
        lines = (json.loads(x) for x in screen.stdout if x.startswith("{"))
        return (x.get("result") or x["error"] for x in lines if x.get("id") == method)

    with keys, screen, agent:
        try:
            assert next(request("initialize", protocolVersion=2))["protocolVersion"] == 1
            place = {"cwd": str(dsh.cwd), "mcpServers": []}
            idle, busy = (next(request("session/new", **place)) for _ in range(2))
            assert busy["modes"]["currentModeId"] == "read-only"
            script.write_text("- insert: [{id: broken, name: no-such-plugin}]")
            assert "no-such-plugin" in next(request("session/new", **place))["message"]
            prompt = [{"type": "text", "text": "go"}]
            request("session/prompt", sessionId=busy["sessionId"], prompt=prompt)
            asyncio.run(until(lambda: running("1704")))
        finally:
            screen.kill(), keys.kill()
        assert agent.wait(60) == 0
    assert not running("1704") and logged(dsh, busy["sessionId"])[-1]["type"] == "turn/end"
    assert not os.path.exists(dsh.home / f"sessions/{idle['sessionId']}.jsonl")
