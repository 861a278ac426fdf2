"""Connect to a granted host, directly or through the user's own proxy."""

import asyncio
import base64
import socket
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from dsh import DshError, Host, proxy_for

if TYPE_CHECKING:
    from dsh.builtin.sandbox.network.gateway import Gateway

_CHUNK_BYTES = 1 << 16
# How long to try an address that is not a name's last. IPv6 is often silently dropped.
_ATTEMPT_SECONDS = 3
# How long to wait for a name that the user's proxy can resolve anyway.
_LOOKUP_SECONDS = 5
_KEPT_SECONDS = 30


class Refused(Exception):
    """The arguments are an HTTP status and the reason, for the program that asked."""


class Stream(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, stack: AsyncExitStack, *where: Any, **options: Any) -> Self:
        """Open a connection that lasts until `stack` closes."""
        reader, writer = await asyncio.open_connection(*where, **options)
        # With no buffer, a write returns only once it is sent, so that an abort loses nothing.
        writer.transport.set_write_buffer_limits(0 if writer.can_write_eof() else None)
        stack.callback(writer.transport.abort)
        return cls(reader, writer)

    async def read(self) -> bytes:
        return await self.reader.read(_CHUNK_BYTES)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def event(self, http: h11.Connection) -> object:
        """Return the next part of an HTTP message. h11 bounds the size of a head."""
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await self.read())
        return event

    async def send(self, http: h11.Connection, event: h11.Event) -> None:
        await self.write(http.send(event) or b"")


class Route(NamedTuple):
    host: Host
    addresses: list[Host]
    """The addresses that were checked."""
    proxy: SplitResult | None
    takes_urls: bool
    """Whether the connection is to the user's proxy itself, rather than a tunnel through it."""

    async def connect(self, stack: AsyncExitStack) -> Stream:
        if self.proxy is None:
            return await _first_to_answer(self.addresses, stack)
        is_tls = self.proxy.scheme == "https"
        port = self.proxy.port or (443 if is_tls else 80)
        stream = await Stream.open(stack, self.proxy.hostname, port, ssl=is_tls or None)
        if self.proxy.scheme == "socks5":
            await self._socks_tunnel(stream)
        elif not self.takes_urls:
            await self._http_tunnel(stream)
        return stream

    def login(self) -> list[tuple[bytes, bytes]]:
        """Return the header for the user's proxy, if it has a login."""
        token = base64.b64encode(b":".join(self._credentials()))
        return [(b"Proxy-Authorization", b"Basic " + token)] if token else []

    def _credentials(self) -> list[bytes]:
        if self.proxy is None or self.proxy.username is None:
            return []
        return [unquote(x or "").encode() for x in (self.proxy.username, self.proxy.password)]

    async def _http_tunnel(self, stream: Stream) -> None:
        http, target = h11.Connection(h11.CLIENT), str(self.host).encode()
        headers = [(b"Host", target), *self.login()]
        await stream.send(http, h11.Request(method="CONNECT", target=target, headers=headers))
        try:  # read no further than the head: the server may speak first
            http.receive_data(await stream.reader.readuntil(b"\r\n\r\n"))
            status = getattr(http.next_event(), "status_code", 0)
        except (asyncio.LimitOverrunError, h11.ProtocolError):
            raise DshError("the user's proxy does not speak HTTP") from None
        if not 200 <= status < 300:
            raise DshError(f"the user's proxy answered {status}")

    async def _socks_tunnel(self, stream: Stream) -> None:
        from socksio import SOCKSError, socks5

        async def exchange(request: Any) -> Any:
            socks.send(request)
            await stream.write(socks.data_to_send())
            return socks.receive_data(await stream.read())

        socks, login, methods = (
            socks5.SOCKS5Connection(),
            self._credentials(),
            socks5.SOCKS5AuthMethod,
        )
        method = methods.USERNAME_PASSWORD if login else methods.NO_AUTH_REQUIRED
        connect = socks5.SOCKS5CommandRequest.from_address(
            socks5.SOCKS5Command.CONNECT, (self.host.name, self.host.port or 0)
        )
        try:
            await exchange(socks5.SOCKS5AuthMethodsRequest([method]))
            if login:
                await exchange(socks5.SOCKS5UsernamePasswordRequest(*login))
            code = (await exchange(connect)).reply_code
        except SOCKSError:
            raise DshError("the user's SOCKS proxy refused; check its login") from None
        if code != socks5.SOCKS5ReplyCode.SUCCEEDED:
            raise DshError(f"the user's SOCKS proxy answered {code.name}")


async def route_to(host: Host, gateway: "Gateway", is_plain: bool) -> Route:
    """Resolve a granted host, once. Refuse a name that leads to a local address with no grant."""
    url = proxy_for(f"{'http' if is_plain or host.port == 80 else 'https'}://{host}")
    if host not in gateway.lookups:  # an installer opens dozens of connections at once
        lookup = _resolve(host, _LOOKUP_SECONDS if url else None)
        gateway.lookups[host] = asyncio.create_task(lookup)
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, gateway.lookups.pop, host)
    if isinstance(found := await asyncio.shield(gateway.lookups[host]), OSError):
        if url is None:
            raise found
        found = []  # in many companies, only the proxy can resolve outside names
    barred = [each for each in found if each.is_local and not gateway.allows(each)]
    allowed = [each for each in found if each not in barred]
    # The user's proxy gets the name, which its own rules need, and so may pick any address.
    if barred and (url or not allowed):
        for each in barred:
            gateway.deny(each, host.name)
        raise Refused(403, f"{host.name} leads to {barred[0]}, a local address that is not granted")
    proxy = urlsplit(url) if url else None
    return Route(host, allowed, proxy, bool(proxy and is_plain and proxy.scheme != "socks5"))


async def _resolve(host: Host, seconds: float | None) -> list[Host] | OSError:
    if host.address:
        return [host]
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(seconds):
            found = await loop.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    except OSError as error:
        return error
    return list(dict.fromkeys(Host.at(str(each[4][0]), host.port) for each in found))


async def _first_to_answer(addresses: list[Host], stack: AsyncExitStack) -> Stream:
    for address in addresses[:-1]:
        try:
            async with asyncio.timeout(_ATTEMPT_SECONDS):
                return await Stream.open(stack, *address)
        except OSError:
            continue
    return await Stream.open(stack, *addresses[-1])
