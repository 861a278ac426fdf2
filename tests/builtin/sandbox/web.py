"""A small internet on loopback: servers, and the only names that resolve."""

import socket
import struct
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dsh import Host

# It stands for the public internet.
PUBLIC = "127.0.0.2"
NAMES = {
    "site.test": [PUBLIC],
    "www.site.test": [PUBLIC],
    "other.test": [PUBLIC],
    "inner.test": ["127.0.0.1"],
    "mixed.test": ["127.0.0.1", PUBLIC],
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.requestline, dict(self.headers)))
        status, body = 200, sent or b"hello"
        if self.path.endswith("/error"):
            status, body = 503, str(self.headers).encode()
        elif self.server.files:
            file = self.server.files / self.path[1:].partition("?")[0]
            status, body = (200, file.read_bytes()) if file.is_file() else (404, b"")
        target = self.path.partition("/to/")[2]
        self.send_response(302 if target else status)
        self.send_header("Location", f"http://{target}/")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        """As the user's proxy: answer the tunnel's requests itself."""
        self.server.seen.append((self.requestline, dict(self.headers)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    def log_message(self, *_):
        pass


class Socks(Handler):
    def handle(self):
        self.rfile.read(3), self.wfile.write(b"\5\2"), self.rfile.read(1)
        login = [self.rfile.read(self.rfile.read(1)[0]) for _ in range(2)]
        self.wfile.write(b"\1\0"), self.rfile.read(4)
        name = self.rfile.read(self.rfile.read(1)[0])
        self.server.seen.append((login, name, *struct.unpack("!H", self.rfile.read(2))))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()


@pytest.fixture
def serve():
    def start(address=PUBLIC, handler=Handler, port=0):
        server = stack.enter_context(ThreadingHTTPServer((address, port), handler))
        server.seen, server.files, server.port = [], None, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Only NAMES resolve. The list fills with the names that were looked up."""
    asked, real, is_local = [], socket.getaddrinfo, Host.is_local.fget

    def resolve(name, port, *args, **options):
        if Host(name).address:
            assert Host(name).address.is_loopback
            return real(name, port, *args, **options)
        asked.append(name)
        if name not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (x, port)) for x in NAMES[name]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(Host, "is_local", property(lambda x: x.name != PUBLIC and is_local(x)))
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False), monkeypatch.delenv(name.upper(), raising=False)
    return asked
