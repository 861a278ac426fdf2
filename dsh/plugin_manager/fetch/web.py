"""The HTTP client for requests that uv does not make. httpx is slow to import: import this late."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from socksio import SOCKSError

from dsh.core.errors import DshError
from dsh.core.proxies import proxy_for


def web_client(**options: Any) -> httpx.Client:
    return httpx.Client(transport=_ProxyTransport(), **options)


def download(url: str, limit: int) -> bytes:
    """Return what a URL holds. The download stops just past `limit` bytes."""
    data = bytearray()
    try:
        with (
            web_client(follow_redirects=True, timeout=30) as web,
            web.stream("GET", url) as response,
        ):
            if response.is_error:
                raise DshError(f"the server said {response.status_code}", "check the URL")
            if url.startswith("https:") and response.url.scheme != "https":
                raise DshError("the server redirects to a URL with no encryption", "check the URL")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > limit:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DshError(str(error) or type(error).__name__, "check the URL") from error
    return bytes(data)


class _ProxyTransport(httpx.BaseTransport):
    """Chooses the proxy for each request: a redirect may lead to a host that no_proxy names."""

    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = proxy_for(str(request.url))
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = httpx.HTTPTransport(proxy=proxy)
        request.extensions["trace"] = _socks_deadline(request.extensions["timeout"]["connect"])
        try:
            return self._by_proxy[proxy].handle_request(request)
        except (httpx.ConnectError, httpx.ProxyError, SOCKSError) as error:
            if proxy is None:
                raise
            address = httpx.URL(proxy).netloc.decode()
            cause = "no answer of a SOCKS5 proxy" if isinstance(error, SOCKSError) else error
            raise httpx.ProxyError(f"{cause} (through the proxy {address})") from error

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


def _socks_deadline(seconds: float) -> Callable[[str, dict[str, Any]], None]:
    """Return a trace hook that ends a stalled SOCKS handshake, which httpx's timeouts miss."""
    timers: list[threading.Timer] = []

    def hang_up(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def watch(event: str, details: dict[str, Any]) -> None:
        if event.endswith(".setup_socks5_connection.started"):
            connection = details["stream"].get_extra_info("socket")
            timers.append(threading.Timer(seconds, hang_up, [connection]))
            timers[0].start()
        elif timers:  # the handshake has succeeded or failed
            timers.pop().cancel()

    return watch
