"""One streamed request over httpx. Imported at the first request, since httpx is slow to load."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import httpx

from dsh import Chunk, Finish, LlmFailure
from dsh_llm_deepseek.answer import Answer
from dsh_llm_deepseek.client import Client
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.failures import Failed, fit_to_show, from_response, how_to_set
from dsh_llm_deepseek.request import Bodies
from dsh_llm_deepseek.sse import EventReader

MAX_ERROR_BYTES = 2**16
_HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}
# Waits after the answer is complete: for usage, which may follow the finish, and for the end of the
# body, which frees the connection.
SECONDS_AFTER_FINISH = 5.0
SECONDS_AFTER_DONE = 0.25
# OSError covers our own timeouts, and a damaged TLS record, which httpx does not wrap.
_BROKEN = (httpx.RequestError, OSError)


class Transport:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._client: Client | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def stream(
        self, api: Bodies, body: bytes, key: str | None, answer: Answer
    ) -> AsyncGenerator[Chunk]:
        secrets = [key or ""]
        try:
            client = self._client = self._client or Client(self._config)
            secrets.append(client.url.password)
            self._check(key)
            headers = _HEADERS | api.headers(key)
            async with aclosing(self._exchange(client, api.path, body, headers, answer)) as chunks:
                async for chunk in chunks:
                    yield chunk
            finish = answer.finish()
        except Failed as failed:
            finish = Finish("error", failed.failure)
        if answer.usage:
            yield answer.usage
        yield Finish(finish.kind, finish.failure and fit_to_show(finish.failure, secrets))

    def _check(self, key: str | None) -> None:
        if (name := self._config.key_name) is None:
            return
        if not key:
            missing = f"there is no key {name} for the route {self._config.route!r}"
            raise Failed(LlmFailure("MISSING_KEY", missing, hint=how_to_set(name)))
        if not re.fullmatch(r"[!-~]+", key):
            garbled = f"the key {name} holds a space, a line break or a non-ASCII character"
            raise Failed(LlmFailure("INVALID_KEY", garbled, hint=how_to_set(name)))

    async def _exchange(
        self, client: Client, path: str, body: bytes, headers: dict[str, str], answer: Answer
    ) -> AsyncGenerator[Chunk]:
        server = client.server
        try:
            async with aclosing(await client.post(path, body, headers)) as response:
                await self._require_stream(server, response)
                async with aclosing(self._events(response, answer)) as events:
                    async for data in events:
                        for chunk in answer.read(data):
                            yield chunk
        except _BROKEN as error:
            if not answer.finish_reason:
                raise Failed(client.failure(error)) from None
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
        with suppress(*_BROKEN):  # the status says enough
            async with asyncio.timeout(self._config.idle_timeout_seconds):
                async for piece in response.aiter_bytes():
                    body += piece
                    if len(body) > MAX_ERROR_BYTES:
                        break
        text, wait = body.decode(errors="replace"), response.headers.get("Retry-After", "")
        raise Failed(from_response(server, response.status_code, text, wait, self._config.key_name))

    async def _events(self, response: httpx.Response, answer: Answer) -> AsyncGenerator[str]:
        """Yield each event up to `[DONE]`.

        Keep-alives do not reset the deadline, so a stall ends.
        """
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
