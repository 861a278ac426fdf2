"""Open the transport to one server, with only the secrets that its row names."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO
from urllib.parse import urlsplit

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from dsh import Context, DshError, network_variables, proxy_for, redact, without_passwords
from dsh_mcp_client.config import URL, ServerConfig
from dsh_mcp_client.placeholders import expand
from dsh_mcp_client.plugin_servers import PluginServer
from dsh_mcp_client.process import parameters

MAX_EVENT_BYTES = 32 * 2**20  # the SDK's own limit is less than one screenshot


class Endpoint:
    def __init__(self, ctx: Context, config: ServerConfig) -> None:
        self._ctx, self._config = ctx, config
        self._refusal = self._way = ""
        self.has_hung_up = False

    def explain(self, error: BaseException) -> str:
        return without_passwords(redact(_phrase(error))) + self._refusal + self._way

    @asynccontextmanager
    async def open(self, stderr: TextIO) -> AsyncIterator[Any]:
        """Open the transport, and yield the SDK's pair of streams."""
        if self._config.url is None:
            self.has_hung_up = False
            sender, receiver = anyio.create_memory_object_stream[Any]()
            async with (
                stdio_client(_with_network(self._process()), stderr) as (output, input),
                anyio.create_task_group() as tasks,
                receiver,
            ):
                tasks.start_soon(self._relay, output, sender)
                yield receiver, input
                tasks.cancel_scope.cancel()
            return
        url = self._expanded(self._config.url)
        if not re.fullmatch(URL, url):
            raise DshError(f"its url {self._config.url} does not give an http(s) address")
        async with (
            self._http_client(url) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as pair,
        ):
            yield pair

    async def _relay(self, output: Any, sender: ObjectSendStream[Any]) -> None:
        """Forward the process's messages, and note when it ends.

        The SDK reports the end only by failing a call, which may then have run.
        """
        async with sender:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in output:
                    await sender.send(message)
            self.has_hung_up = True

    def _process(self) -> StdioServerParameters:
        ctx, config = self._ctx, self._config
        keys = {name: self._key(name) for name in config.keys}
        if config.plugin_root is not None:
            return PluginServer(ctx, config, config.plugin_root).parameters(keys)
        env = {name: expand(ctx, config, value) for name, value in config.env.items()}
        return parameters(ctx, config, env | keys)

    def _expanded(self, text: str) -> str:
        if (root := self._config.plugin_root) is None:
            return expand(self._ctx, self._config, text)
        return PluginServer(self._ctx, self._config, root).remote(text)

    def _http_client(self, url: str) -> httpx2.AsyncClient:
        headers = {name: self._expanded(x).strip() for name, x in self._config.headers.items()}
        if self._config.api_key_env:
            headers = {name: x for name, x in headers.items() if name.lower() != "authorization"}
            headers["Authorization"] = f"Bearer {self._key(self._config.api_key_env)}"
        for name, value in headers.items():
            if not re.fullmatch(r"[\t -~]*", value):  # the HTTP library's error would quote it
                raise DshError(f"its header {name} holds a line break or a non-ASCII character")
        if proxy := proxy_for(url):
            self._way = f" (through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]})"
        return httpx2.AsyncClient(
            headers=headers,
            event_hooks={"response": [self._note_status, _mend_lost_session]},
            timeout=httpx2.Timeout(self._config.start_timeout_seconds, read=None),
            transport=httpx2.AsyncHTTPTransport(proxy=proxy),
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        """Note a POST's HTTP status. The SDK's error is the same for a wrong key as for a crash."""
        if response.request.method == "POST":
            status = f" (HTTP {response.status_code} {response.reason_phrase})"
            self._refusal = redact(status) if response.is_error else ""

    def _key(self, name: str) -> str:
        if (key := self._ctx.credentials.get(name)) is None:
            raise DshError(f"there is no key {name}", f"run `dsh keys set {name}`, or export it")
        return key


def _with_network(process: StdioServerParameters) -> StdioServerParameters:
    """Add the proxy variables, since `npx` and `uvx` download the server.

    The row's own variable wins, in upper or lower case.
    """
    own = process.env or {}
    taken = {name.lower() for name in own}
    inherited = {name: x for name, x in network_variables().items() if name.lower() not in taken}
    return process.model_copy(update={"env": inherited | own})


async def _mend_lost_session(response: httpx2.Response) -> None:
    """Turn a 400 "No valid session ID", as older SDKs send, into the protocol's 404."""
    if response.status_code == 400 and "mcp-session-id" in response.request.headers:
        words = rb"(?i)(no valid|invalid|unknown|expired|missing) session|session.{0,12} not found"
        if re.search(words, await response.aread()):
            response.status_code = 404


def _phrase(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_phrase, error.exceptions))
    return str(error) or type(error).__name__
