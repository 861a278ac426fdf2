"""The HTTP proxy. A connection carries one tunnel or one plain request, so each request's host is
checked. It follows no redirect and decrypts nothing."""

import asyncio
import re
import socket
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

import h11

from dsh import DshError, Host
from dsh.builtin.sandbox.network.routes import Refused, Route, Stream, route_to

if TYPE_CHECKING:
    from dsh.builtin.sandbox.network.gateway import Gateway

HEAD_SECONDS, CONNECT_SECONDS = 30, 30
# Headers that are meant for a proxy. With Max-Forwards, the user's would echo its login.
_NOT_PASSED = rb"host|connection|keep-alive|upgrade|expect|max-forwards|proxy-.*"
_CLOSE = (b"Connection", b"close")


async def serve(connection: socket.socket, gateway: "Gateway") -> None:
    with suppress(OSError, h11.ProtocolError):  # either side has gone, or broke off mid-message
        async with AsyncExitStack() as stack:
            client = await Stream.open(stack, sock=connection)
            http = h11.Connection(h11.SERVER)
            try:
                await _answer(client, http, gateway, stack)
            except Refused as refusal:
                gateway.refusal = refusal.args[1]
                await _refuse(client, *refusal.args)


async def relay_sockets(client: socket.socket, server: socket.socket) -> None:
    with suppress(OSError):
        async with AsyncExitStack() as stack:
            await relay(*[await Stream.open(stack, sock=each) for each in (client, server)])


async def relay(one: Stream, other: Stream) -> None:
    """Copy both ways until both have ended, or either fails."""

    async def copy(source: Stream, target: Stream) -> None:
        while data := await source.read():
            await target.write(data)
        if target.writer.can_write_eof():
            target.writer.write_eof()
        else:  # TLS has no half close
            target.writer.close()

    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as both:
            both.create_task(copy(one, other))
            both.create_task(copy(other, one))


async def _answer(
    client: Stream, http: h11.Connection, gateway: "Gateway", stack: AsyncExitStack
) -> None:
    try:
        async with asyncio.timeout(HEAD_SECONDS):
            request = await client.event(http)
    except h11.RemoteProtocolError as error:
        raise Refused(error.error_status_hint, "this is no HTTP request, or too long") from None
    if not isinstance(request, h11.Request):
        return
    host, path = _target(request)
    if not await gateway.admits(host):
        raise Refused(403, f"{host.as_grant()} is not granted")
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            route = await route_to(host, gateway, is_plain=path is not None)
            server = await route.connect(stack)
    except (OSError, EOFError, h11.ProtocolError, DshError) as error:
        why = error.message if isinstance(error, DshError) else str(error) or "it timed out"
        raise Refused(502, f"cannot reach {host}: {why}") from None
    if path is None:
        await client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await server.write(http.trailing_data[0])
        await relay(client, server)
    else:
        await _forward(request, path, route, client, http, server)


def _target(request: h11.Request) -> tuple[Host, str | None]:
    """Return a request's host, and its path unless it asks for a tunnel."""
    authority, path = request.target.decode(), None
    if request.method != b"CONNECT":
        if not (url := re.fullmatch(r"(?i)http://([^/?]+)/?(.*)", authority)):
            raise Refused(400, "the proxy takes CONNECT, or a request for an http:// URL")
        authority, path = url[1], f"/{url[2]}"
    try:
        host = Host.parse(authority)
    except ValueError as error:
        raise Refused(400, str(error)) from None
    if "*" in host.name:
        raise Refused(400, "a request names one host")
    return host._replace(port=host.port or (80 if path else 443)), path


async def _forward(
    request: h11.Request,
    path: str,
    route: Route,
    client: Stream,
    inner: h11.Connection,
    server: Stream,
) -> None:
    """Pass one request on, and its response back. Both are written anew, so that the server cannot
    read into them another request than the one that was checked."""
    outer = h11.Connection(h11.CLIENT)
    authority = str(route.host).removesuffix(":80")
    login = route.login() if route.takes_urls else []
    headers = [(b"Host", authority.encode()), *_passed(request), *login]
    target = f"http://{authority}{path}" if route.takes_urls else path
    if inner.they_are_waiting_for_100_continue:
        await client.send(inner, h11.InformationalResponse(status_code=100, headers=[]))
    await server.send(outer, h11.Request(method=request.method, target=target, headers=headers))
    while isinstance(body := await client.event(inner), h11.Data):
        await server.send(outer, body)
    await server.send(outer, h11.EndOfMessage())

    while not isinstance(response := await server.event(outer), h11.Response):
        pass  # an interim response
    if login and response.status_code >= 400:  # a proxy's error page may quote the login
        raise Refused(response.status_code, f"{route.host} answered {response.status_code}")
    status, reason = response.status_code, response.reason
    head = h11.Response(status_code=status, reason=reason, headers=_passed(response))
    await client.send(inner, head)
    while isinstance(body := await server.event(outer), h11.Data):
        await client.send(inner, body)
    await client.send(inner, h11.EndOfMessage())


def _passed(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    is_chunked = any(name == b"transfer-encoding" for name, _ in message.headers)
    dropped = _NOT_PASSED + b"|content-length" * is_chunked
    headers = message.headers.raw_items()
    return [*(x for x in headers if not re.fullmatch(dropped, x[0].lower())), _CLOSE]


async def _refuse(client: Stream, status: int, why: str) -> None:
    phrase = next((each.phrase for each in HTTPStatus if each == status), "Error")
    body = f"dsh's sandbox: {why}\n".encode()
    head = f"HTTP/1.1 {status} {phrase}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    await client.write(head.encode() + body)
