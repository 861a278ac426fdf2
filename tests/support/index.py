"""A simple package index on loopback."""

import base64
import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # uv connects many times at once; one that is dropped waits a second


class Index:
    """Serves the wheels and sdists in `directory`.

    Set `login` to `user:password` to ask for it, `signature` to serve files only with that query,
    `yanked[file name]` to a reason, and `file_server` to another Index that links should lead to.
    """

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.login = None
        self.signature = ""
        self.yanked = {}
        self.file_server = None
        self.requests = []
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                status, body = index._answer(self.path, self.headers.get("Authorization"))
                self.send_response(status)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                return body

            def do_GET(self):
                with suppress(ConnectionError):  # uv hangs up once it has a wheel's metadata
                    self.wfile.write(self.do_HEAD())

            def log_message(self, *args):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/simple"

    def _answer(self, path, authorization):
        self.requests.append(path)
        if (
            self.login
            and authorization != "Basic " + base64.b64encode(self.login.encode()).decode()
        ):
            return 401, b""
        path, _, query = path.partition("?")
        kind, _, name = path.strip("/").partition("/")
        if kind == "files" and (self.directory / name).is_file():
            is_signed = query == self.signature
            return (200, (self.directory / name).read_bytes()) if is_signed else (403, b"")
        links = [self._link(file) for file in self.directory.glob(f"{name.replace('-', '_')}-*")]
        return 200 if links else 404, "\n".join(links).encode()

    def _link(self, file):
        query = f"?{self.signature}" if self.signature else ""
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        yanked = f' data-yanked="{self.yanked[file.name]}"' if file.name in self.yanked else ""
        server = f"http://{self.file_server.address}" if self.file_server else ""
        return (
            f'<a href="{server}/files/{file.name}{query}#sha256={digest}"{yanked}>{file.name}</a>'
        )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
