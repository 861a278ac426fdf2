"""`headersHelper`: a shell command that prints the headers that a remote server wants."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import suppress

import httpx2
from mcp.client.oauth import OAuthError

from dsh import Context, DshError, hide_secret, looks_secret, redact, start_program
from dsh_mcp_client.config import HEADER_VALUE, ServerConfig
from dsh_mcp_client.plugin_servers import PluginServer

SECONDS = 10
MAX_BYTES = 2**16


class HeadersHelper(httpx2.Auth):
    """Runs the command for a connection's first request, and again when the server refuses one."""

    def __init__(self, ctx: Context, name: str, url: str, config: ServerConfig) -> None:
        self._ctx, self._name, self._url, self._config = ctx, name, url, config
        self._headers: dict[str, str] | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._headers is not None:
            request.headers.update(self._headers)
            if (yield request).status_code not in (401, 403) or request.method == "DELETE":
                return
        try:
            self._headers = await self._run()
        except DshError as error:  # any other kind of error would close the SDK's transport
            raise OAuthError from DshError(f"its headersHelper failed: {error}", error.hint)
        request.headers.update(self._headers)
        yield request

    async def _run(self) -> dict[str, str]:
        ctx, config = self._ctx, self._config
        env = {"CLAUDE_CODE_MCP_SERVER_NAME": self._name}
        env["CLAUDE_CODE_MCP_SERVER_URL"] = redact(self._url)
        # The user's own helper does not run in the workspace, where a model could leave code.
        directory = ctx.home
        if config.plugin_root is not None:
            plugin = PluginServer(ctx, config, config.plugin_root)
            directory, env = plugin.root, env | plugin.supplied
        argv = ["sh", "-c", config.headers_helper or ""]
        program = await start_program(
            ctx, argv, cwd=directory, env=env, files=[directory], data=ctx.data
        )
        try:
            program.stdin.close()
            async with asyncio.timeout(SECONDS):
                out, said = await asyncio.gather(_read(program.stdout), _read(program.stderr))
                status = await program.wait()
            if status:
                denial = next(iter(program.denials(said)), None)
                last = denial or redact(said).strip().rpartition("\n")[2][-300:]
                raise DshError(f"exit status {status}: {last}", denial.hint if denial else None)
        except TimeoutError:
            raise DshError(f"it took over {SECONDS} s") from None
        finally:
            await program.stop()
        return self._parsed(out)

    def _parsed(self, output: str) -> dict[str, str]:
        """No error quotes the output, which holds the secrets."""
        with suppress(ValueError, AttributeError, TypeError):
            headers: dict[str, str] = json.loads(output)
            if all(
                re.fullmatch(r"(?a)[\w-]+", name) and re.fullmatch(HEADER_VALUE, value)
                for name, value in headers.items()
            ):
                for name, value in headers.items():
                    if looks_secret(name, value):
                        hide_secret(f"{self._name}_{name}", value.strip().rpartition(" ")[2])
                return {name: value.strip() for name, value in headers.items()}
        raise DshError("it must print a JSON object of headers, with strings for values")


async def _read(stream: asyncio.StreamReader) -> str:
    try:
        await stream.readexactly(MAX_BYTES)
    except asyncio.IncompleteReadError as whole:
        return whole.partial.decode(errors="replace")
    raise DshError(f"it printed over {MAX_BYTES // 1024} KiB")
