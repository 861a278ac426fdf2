"""One streamed request over httpx. Imported at the first request, since httpx is slow to load."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import httpx

from dsh import Chunk, Finish, LlmFailure
from dsh_llm_deepseek.answer import Answer
from dsh_llm_deepseek.config import Config, is_http_url
from dsh_llm_deepseek.failures import Failed, fit_to_show, from_response, how_to_set
from dsh_llm_deepseek.sse import EventReader

MAX_ERROR_BYTES = 2**16
# The answer is whole by then. Usage may follow the finish; the body's end frees the connection.
SECONDS_AFTER_FINISH = 5.0
SECONDS_AFTER_DONE = 0.25


class Transport:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._client: httpx.AsyncClient | None = None
        self._reached = False

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def stream(self, body: bytes, key: str | None) -> AsyncGenerator[Chunk]:
        answer, secrets = Answer(), [key or ""]
        try:
            url = self._url()
            secrets.append(url.password)
            async with aclosing(self._exchange(url, body, self._headers(key), answer)) as chunks:
                async for chunk in chunks:
                    yield chunk
            finish = answer.finish()
        except Failed as failed:
            finish = Finish("error", failed.failure)
        if answer.usage:
            yield answer.usage
        yield Finish(finish.kind, finish.failure and fit_to_show(finish.failure, secrets))

    def _url(self) -> httpx.URL:
        with suppress(httpx.InvalidURL):
            base = httpx.URL(self._config.endpoint)
            if is_http_url(self._config.endpoint) and base.host and (base.port or 0) < 2**16:
                return base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
        source = "baseURL" if self._config.base_url else "DEEPSEEK_BASE_URL"
        hint = "write it like https://host/v1"
        raise Failed(LlmFailure("INVALID_URL", f"{source} is not an HTTP URL", hint=hint))

    def _headers(self, key: str | None) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        if (name := self._config.key_name) is None:
            return headers
        if not key:
            missing = f"there is no key {name} for the route {self._config.route!r}"
            raise Failed(LlmFailure("MISSING_KEY", missing, hint=how_to_set(name)))
        if not re.fullmatch(r"[!-~]+", key):
            garbled = f"the key {name} holds a space, a line break or a non-ASCII character"
            raise Failed(LlmFailure("INVALID_KEY", garbled, hint=how_to_set(name)))
        return headers | {"Authorization": f"Bearer {key}"}

    def _connect(self, url: httpx.URL) -> httpx.AsyncClient:
        if self._client is None:
            config = self._config
            self._client = httpx.AsyncClient(
                timeout=httpx.Timeout(
                    config.idle_timeout_seconds, connect=config.connect_timeout_seconds
                ),
                follow_redirects=False,  # the key and the conversation go to one address only
                # With a transport given, httpx uses no proxy, whose loopback would not be ours.
                transport=httpx.AsyncHTTPTransport() if _is_loopback(url) else None,
            )
        self._client.cookies.clear()  # a cookie is an id
        return self._client

    async def _exchange(
        self, url: httpx.URL, body: bytes, headers: dict[str, str], answer: Answer
    ) -> AsyncGenerator[Chunk]:
        server, client = f"{url.scheme}://{url.netloc.decode()}", self._connect(url)
        try:
            async with client.stream("POST", url, content=body, headers=headers) as response:
                self._reached = True
                await self._require_stream(server, response)
                async with aclosing(self._events(response, answer)) as events:
                    async for data in events:
                        for chunk in answer.read(data):
                            yield chunk
        except (httpx.RequestError, TimeoutError) as error:
            if not answer.finish_reason:
                raise Failed(self._broken(url, server, error)) from None
        except (ValueError, RecursionError) as error:
            unreadable = f"{server} sent an event that cannot be read: {error}"
            raise Failed(LlmFailure("BAD_RESPONSE", unreadable)) from None
        for chunk in answer.end():
            yield chunk

    async def _require_stream(self, server: str, response: httpx.Response) -> None:
        kind = response.headers.get("Content-Type", "")
        if response.is_success and not kind.startswith(("application/json", "text/html")):
            return
        body = bytearray()
        with suppress(httpx.RequestError, TimeoutError):  # the status says enough
            async with asyncio.timeout(self._config.idle_timeout_seconds):
                async for piece in response.aiter_bytes():
                    body += piece
                    if len(body) > MAX_ERROR_BYTES:
                        break
        text, wait = body.decode(errors="replace"), response.headers.get("Retry-After", "")
        raise Failed(from_response(server, response.status_code, text, wait, self._config.key_name))

    async def _events(self, response: httpx.Response, answer: Answer) -> AsyncGenerator[str]:
        """Each event up to `[DONE]`. A keep-alive is none, so they cannot hold a turn for ever."""
        reader, pieces, done = EventReader(), response.aiter_bytes(), False
        now = asyncio.get_running_loop().time
        deadline = now() + self._config.stall_timeout_seconds
        while not done:
            async with asyncio.timeout_at(deadline):
                piece = await anext(pieces, None)
            for data in reader.flush() if piece is None else reader.feed(piece):
                if done := data == "[DONE]":
                    break
                yield data
                stall = self._config.stall_timeout_seconds
                deadline = now() + (SECONDS_AFTER_FINISH if answer.finish_reason else stall)
            if piece is None:
                return
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_AFTER_DONE):
                async for _ in pieces:
                    pass

    def _broken(self, url: httpx.URL, server: str, error: Exception) -> LlmFailure:
        cause = str(error) or type(error).__name__
        if isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout)):
            # Waiting mends neither a certificate nor a local server that nobody has started.
            lasting = "CERTIFICATE_VERIFY" in cause or (_is_loopback(url) and not self._reached)
            hint = "check the address and the network, and that the server is running"
            message = f"cannot connect to {server}: {cause}"
            return LlmFailure("CONNECTION", message, not lasting, hint=hint)
        if isinstance(error, (TimeoutError, httpx.TimeoutException)):
            which = "stall" if isinstance(error, TimeoutError) else "idle"
            seconds = getattr(self._config, f"{which}_timeout_seconds")
            hint = f"if the server is only slow, raise the row's {which}TimeoutSeconds"
            message = f"{server} made no progress for {seconds:g} s"
            return LlmFailure("TIMEOUT", message, True, hint=hint)
        return LlmFailure("CONNECTION", f"the connection to {server} broke: {cause}", True)


def _is_loopback(url: httpx.URL) -> bool:
    return re.fullmatch(r"localhost|::1|127(\.\d+){3}", url.host) is not None
