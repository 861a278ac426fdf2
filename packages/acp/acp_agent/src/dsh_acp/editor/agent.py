"""The protocol's methods, and the loop that serves an editor."""

import asyncio
import os
import signal
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent

from dsh import DshError, Relaunch
from dsh_acp.editor.errors import AUTH_REQUIRED, INVALID, NOT_FOUND, error
from dsh_acp.editor.options import SETUP, STORED_KEY, auth_method
from dsh_acp.editor.prompts import prompt_of
from dsh_acp.editor.servers import servers_of
from dsh_acp.editor.sessions import page_of, stored_sessions
from dsh_acp.editor.thread import Thread

Servers = Sequence[Any] | None

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=False),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
    ),
)


class Agent:
    """The SDK answers "method not found" for each method of `acp.Agent` that is not here."""

    def __init__(self, dsh: Relaunch) -> None:
        self._dsh, self._has_forms = dsh, False
        self._threads: dict[str, Thread] = {}
        self._started: set[Thread] = set()
        """Every thread with a process, including threads that are opening or closing."""
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = bool(elicitation and elicitation.form)
        return schema.InitializeResponse(
            protocol_version=1,
            agent_capabilities=_CAPABILITIES,
            agent_info=schema.Implementation(name="dsh", version=version("dsh-acp")),
            auth_methods=[auth_method(self._dsh, client_capabilities)],
        )

    async def authenticate(self, method_id: str, **_: Any) -> None:
        """Check that the model has its key. Only a session's process has the profile's plugins."""
        if method_id not in (SETUP, STORED_KEY):
            raise error(INVALID, f"there is no authentication method {method_id!r}")
        thread = await self._open(None, Path.cwd(), None)
        try:
            if name := await thread.process.request("missing key"):
                raise error(AUTH_REQUIRED, f"there is no key {name}", "run `dsh setup`")
        finally:
            await self._close(thread)

    async def new_session(
        self, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.NewSessionResponse:
        thread = await self._open(None, _workspace(cwd), mcp_servers)
        return schema.NewSessionResponse(session_id=thread.id, **await thread.settings())

    def after_message(self, event: StreamEvent) -> Awaitable[None] | None:
        """Announce a new session once its id is sent. An editor drops updates for an unknown id."""
        match event.direction, event.message:
            case StreamDirection.OUTGOING, {"result": {"sessionId": id}} if id in self._threads:
                return self._threads[id].announce()
        return None

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        settings = await self._reopen(session_id, _workspace(cwd), mcp_servers, replay=True)
        return schema.LoadSessionResponse(**settings)

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        settings = await self._reopen(session_id, _workspace(cwd), mcp_servers, replay=False)
        return schema.ResumeSessionResponse(**settings)

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        workspace = None if cwd is None else _absolute(cwd)
        return page_of(await stored_sessions(self._dsh), workspace, cursor)

    async def close_session(self, session_id: str, **_: Any) -> None:
        async with self._changing[session_id]:
            await self._close(self._thread(session_id))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self._thread(session_id).set_option("mode", mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        options = await self._thread(session_id).set_option(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=options)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        try:
            message = prompt_of(prompt)
        except DshError as cause:
            raise error(INVALID, cause.message, cause.hint) from None
        return await self._thread(session_id).prompt(message)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._threads:
            self._threads[session_id].cancel()

    async def close_all(self) -> None:
        await asyncio.gather(*map(self._close, list(self._started)))

    def _thread(self, session_id: str) -> Thread:
        if session_id not in self._threads:
            raise error(NOT_FOUND, f"the session {session_id!r} is not open", "load it first")
        return self._threads[session_id]

    async def _open(self, session_id: str | None, workspace: Path, servers: Servers) -> Thread:
        wanted = servers_of(servers or (), workspace)
        thread = Thread(self._editor, workspace, wanted, self._has_forms)
        self._started.add(thread)
        try:
            await thread.open(self._dsh, session_id)
        except BaseException:
            await self._close(thread)
            raise
        self._threads[thread.id] = thread
        return thread

    async def _reopen(
        self, session_id: str, workspace: Path, servers: Servers, replay: bool
    ) -> dict[str, Any]:
        async with self._changing[session_id]:
            thread = self._threads.get(session_id)
            if thread and thread.workspace.resolve() != workspace.resolve():
                raise error(INVALID, f"the session {session_id} belongs to {thread.workspace}")
            wanted = servers_of(servers or (), workspace)
            if thread and not (thread.process.is_running and thread.servers == wanted):
                await self._close(thread)
            thread = self._threads.get(session_id) or await self._open(
                session_id, workspace, servers
            )
            settings = await thread.settings(replay)
            await thread.announce()
            return settings

    async def _close(self, thread: Thread) -> None:
        self._threads.pop(thread.id, None)
        await thread.close()
        self._started.discard(thread)


def _absolute(cwd: str) -> Path:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise error(INVALID, f"the directory {cwd!r} is not an absolute path")
    return Path(cwd)


def _workspace(cwd: str) -> Path:
    if not os.path.isdir(_absolute(cwd)):
        raise error(INVALID, f"there is no directory {cwd}", "open a project on this machine")
    return Path(cwd)


async def serve(dsh: Relaunch) -> None:
    """Serve until the editor closes standard input or sends a signal."""
    agent = Agent(dsh)
    serving = asyncio.create_task(
        acp.run_agent(cast(acp.Agent, agent), observers=[agent.after_message])
    )
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    await asyncio.wait([serving])
    await agent.close_all()
    if not serving.cancelled():
        serving.result()
