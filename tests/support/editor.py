"""An editor made of the official SDK's client, which keeps all that `dsh acp` sends it."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress

import acp
from acp import schema


class Editor:
    def __init__(self):
        self.received, self.questions = [], []
        self.answers = []
        """An option's id, an exception to raise, or None to leave the question open."""

    async def session_update(self, **_):
        pass

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append((tool_call, options))
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        if answer is None:
            await asyncio.Event().wait()
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=answer))

    async def create_elicitation(self, message, mode, **_):
        self.questions.append((message, mode))
        return schema.AcceptElicitationResponse(content=self.answers.pop(0))

    def updates(self, session, kind=None):
        sent = (x["params"] for x in self.received if x.get("method") == "session/update")
        own = (x["update"] for x in sent if x["sessionId"] == session)
        return [each for each in own if kind in (None, each["sessionUpdate"])]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(each["content"].get("text", "") for each in self.updates(session, kind))

    def calls(self, session):
        """Each tool call as the editor would show it now."""
        calls = {}
        for update in self.updates(session):
            if update["sessionUpdate"] == "tool_call":
                assert update["toolCallId"] not in calls
                calls[update["toolCallId"]] = dict(update)
            elif update["sessionUpdate"] == "tool_call_update":
                calls[update["toolCallId"]] |= update
        return list(calls.values())

    async def say(self, session, *blocks):
        prompt = [schema.TextContentBlock(text=x) if isinstance(x, str) else x for x in blocks]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    async def new(self, cwd, servers=()):
        return (await self.agent.new_session(cwd=str(cwd), mcp_servers=list(servers))).session_id


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def connected(dsh, *words):
    """`dsh WORDS` behind an editor. Each line of its output must be a message of the protocol."""
    editor, log = Editor(), dsh.root / f"acp-{os.urandom(4).hex()}.log"
    with open(log, "wb") as stderr:
        editor.process = process = await asyncio.create_subprocess_exec(
            *(*dsh.command, *map(str, words)),
            env=dsh.env,
            cwd=dsh.root,
            stdin=-1,
            stdout=-1,
            stderr=stderr,
            limit=1 << 24,
        )
    passed_on = asyncio.StreamReader()

    async def check():
        try:
            async for line in process.stdout:
                editor.received.append(message := json.loads(line))
                if message.get("method") == "session/update":  # the SDK's client is lenient
                    schema.SessionNotification.model_validate(message["params"])
                passed_on.feed_data(line)
        finally:
            passed_on.feed_eof()

    checking = asyncio.create_task(check())
    editor.agent = acp.connect_to_agent(
        editor, process.stdin, passed_on, use_unstable_protocol=True
    )
    editor.log = log
    try:
        async with asyncio.timeout(170):
            editor.initialized = await editor.agent.initialize(protocol_version=1)
            yield editor
            process.stdin.close()
            await process.wait()
            await checking
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await editor.agent.close()
        await process.wait()
        print(log.read_text())
    assert "Traceback" not in log.read_text()
