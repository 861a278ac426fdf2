"""HTTP for what uv does not fetch. httpx is slow to import, so import this only to use it."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import httpx
from socksio import SOCKSError

from dsh.core.proxies import proxy_for


def web_client(**options: Any) -> httpx.Client:
    return httpx.Client(transport=_ByAddress(), **options)


class _ByAddress(httpx.BaseTransport):
    """Chooses for each request, since a redirect may lead to a host that no_proxy names."""

    def __init__(self) -> None:
        self._opened: list[httpx.HTTPTransport] = []
        self._through = cache(self._open)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = proxy_for(str(request.url))
        request.extensions["trace"] = _limit_greeting(request.extensions["timeout"]["connect"])
        try:
            return self._through(proxy).handle_request(request)
        except (httpx.ConnectError, httpx.ProxyError, SOCKSError) as error:
            if proxy is None:
                raise
            address = httpx.URL(proxy).netloc.decode()
            cause = "no answer of a SOCKS5 proxy" if isinstance(error, SOCKSError) else error
            raise httpx.ProxyError(f"{cause} (through the proxy {address})") from error

    def close(self) -> None:
        for transport in self._opened:
            transport.close()

    def _open(self, proxy: str | None) -> httpx.HTTPTransport:
        self._opened.append(transport := httpx.HTTPTransport(proxy=proxy))
        return transport


def _limit_greeting(seconds: float) -> Callable[[str, dict[str, Any]], None]:
    """httpx waits for a SOCKS proxy's greeting for ever, whatever its time limits say."""
    timers: list[threading.Timer] = []

    def hang_up(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def watch(event: str, details: dict[str, Any]) -> None:
        if event.endswith(".setup_socks5_connection.started"):
            connection = details["stream"].get_extra_info("socket")
            timers.append(threading.Timer(seconds, hang_up, [connection]))
            timers[0].start()
        elif timers:  # it is over, one way or the other
            timers.pop().cancel()

    return watch
