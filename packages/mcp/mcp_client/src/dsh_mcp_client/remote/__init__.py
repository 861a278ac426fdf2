"""The transport to a remote server: streamable HTTP or SSE, with its key or its sign-in."""

import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TextIO
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, StoredTokens, UserAuth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from dsh import Context, DshError, hide_secret, proxy_for, redact, without_passwords
from dsh_mcp_client.config import HEADER_VALUE, URL, ServerConfig
from dsh_mcp_client.placeholders import expand, required_key
from dsh_mcp_client.plugin_servers import PluginServer
from dsh_mcp_client.remote.headers_helper import HeadersHelper
from dsh_mcp_client.remote.oauth import stored_logins, user_auth, without_sdk_advice
from dsh_mcp_client.watched import Watched

MAX_EVENT_BYTES = 32 * 2**20  # the SDK's own limit is less than one screenshot


class SignInNeeded(DshError):
    """The server refused a request before running it. The hint has the command to sign in."""


class Remote(Watched):
    def __init__(self, ctx: Context, name: str, config: ServerConfig) -> None:
        self._ctx, self._name, self._config = ctx, name, config
        self._is_sse = config.type == "sse"
        self._status, self._refusal, self._way = 0, "", ""

    def url(self) -> str:
        url = self._expanded(self._config.url or "")
        if not re.fullmatch(URL, url):
            raise DshError(f"its url {self._config.url} does not give an http(s) address")
        return url

    def own_login(self) -> str | None:
        """Name the part of the entry that signs in, if there is one. OAuth is then not used."""
        if self._config.api_key_env:
            return f"the key {self._config.api_key_env}"
        if self._config.headers_helper:
            return "the headers of its headersHelper"
        if "authorization" in self._headers():
            return "its Authorization header"
        return "the login in its url" if "@" in urlsplit(self.url()).netloc else None

    def stored_login(self) -> StoredTokens | None:
        return stored_logins(self._ctx.home, self._name).get(self.url())

    def auth_for_sign_in(self) -> UserAuth:
        given = self._config.oauth
        client_id = self._expanded(given.client_id or "")
        if secret := self._expanded(given.client_secret or ""):
            hide_secret(f"{self._name}_client_secret", secret)
        config = given.model_copy(update={"client_id": client_id, "client_secret": secret})
        return user_auth(self._ctx.home, self._name, self.url(), config)

    def explain(self, error: BaseException) -> str:
        return without_passwords(redact(phrase(error))) + self._refusal + self._way

    def sign_in_needed(self, error: BaseException | None) -> SignInNeeded | None:
        """Return the error to show, if signing in would mend `error`."""
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(self.sign_in_needed, error.exceptions)), None)
        if not isinstance(error, AuthorizationRequiredError):
            return None
        words, state = ["mcp", "login", self._name], "needs you to sign in"
        if error.challenge and error.challenge.insufficient_scope:
            scopes = (x for x in error.challenge.scopes[:20] if re.fullmatch(r"[!#-~]{1,200}", x))
            words += [f"--scope={each}" for each in scopes]
            state = "needs more rights than you gave it"
        elif error.reason != "no_tokens":
            state += " again"
        hint = f"run `{self._ctx.command(shlex.join(words))}`"
        if error.response is not None and "www-authenticate" not in error.response.headers:
            hint = f"check the key in its entry; if it signs in with OAuth, {hint}"
        return SignInNeeded(f"it {state}{self._refusal}", hint)

    def fall_back_to_sse(self) -> bool:
        """Turn to the older transport, if the entry names none and the server takes no POST."""
        falls_back = not (self._config.type or self._is_sse) and self._status in (404, 405)
        self._is_sse |= falls_back
        return falls_back

    @asynccontextmanager
    async def open(self, stderr: TextIO) -> AsyncIterator[Any]:
        """Open the transport, and yield the SDK's pair of streams."""
        url = self.url()
        if not self._is_sse:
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
            return
        events = sse_client(
            url,
            httpx_client_factory=lambda *_, **__: self._http_client(url),
            max_sse_event_size=MAX_EVENT_BYTES,
        )
        async with self._watch(events) as pair:  # the session ends with its stream
            yield pair

    def _expanded(self, text: str) -> str:
        if (root := self._config.plugin_root) is None:
            return expand(self._ctx, self._config, text)
        return PluginServer(self._ctx, self._config, root).remote(text)

    def _headers(self) -> dict[str, str]:
        headers = {k.lower(): self._expanded(v).strip() for k, v in self._config.headers.items()}
        # An optional variable that is not set leaves its header with nothing to send.
        return {name: value for name, value in headers.items() if value not in ("", "Bearer")}

    def _http_client(self, url: str) -> httpx2.AsyncClient:
        headers = self._headers()
        if key := self._config.api_key_env:
            headers["authorization"] = f"Bearer {required_key(self._ctx, key)}"
        for name, value in headers.items():
            if not re.fullmatch(HEADER_VALUE, value):  # the HTTP library's error would quote it
                raise DshError(f"its header {name} holds a line break or a non-ASCII character")
        if proxy := proxy_for(url):
            self._way = f" (through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]})"
        return (_SseClient if self._is_sse else httpx2.AsyncClient)(
            headers=headers,
            auth=self._auth(url),
            event_hooks={"response": [self._note_status, _mend_lost_session]},
            timeout=httpx2.Timeout(self._config.start_timeout_seconds, read=None),
            transport=httpx2.AsyncHTTPTransport(proxy=proxy),
        )

    def _auth(self, url: str) -> httpx2.Auth | None:
        if self._config.headers_helper:
            return HeadersHelper(self._ctx, self._name, url, self._config)
        return None if self.own_login() else user_auth(self._ctx.home, self._name, url)

    async def _note_status(self, response: httpx2.Response) -> None:
        """Note the HTTP status. The SDK's error is the same for a wrong key as for a crash."""
        if response.request.method == "POST" or self._is_sse:
            self._status = response.status_code
            status = f" (HTTP {response.status_code} {response.reason_phrase})"
            self._refusal = redact(status) if response.is_error else ""


class _SseClient(httpx2.AsyncClient):
    """Fails the one call whose POST is refused. The SDK would leave it and later calls to hang.

    `OAuthError` is the SDK's one public error that fails a request and keeps the transport open.
    """

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except httpx2.TransportError as error:
            raise OAuthError(phrase(error)) from None
        if response.is_error:
            await response.aclose()
            raise OAuthError("it refused the request")
        return response


async def _mend_lost_session(response: httpx2.Response) -> None:
    """Turn a 400 "No valid session ID", as older SDKs send, into the protocol's 404."""
    if response.status_code == 400 and "mcp-session-id" in response.request.headers:
        words = rb"(?i)(no valid|invalid|unknown|expired|missing) session|session.{0,12} not found"
        if re.search(words, await response.aread()):
            response.status_code = 404


def phrase(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(phrase, error.exceptions))
    if isinstance(error, httpx2.HTTPStatusError):  # its text has the address, with any key in it
        return "it gave no event stream"
    if isinstance(error, OAuthError) and isinstance(cause := error.__cause__, DshError):
        return f"{cause} ({cause.hint})" if cause.hint else cause.message
    return without_sdk_advice(error) or type(error).__name__
