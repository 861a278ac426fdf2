"""A service on loopback with the API that OSV documents."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def advisory(id, name, *events, ecosystem="PyPI", **fields):
    """`events` are written as `introduced 0`, `fixed 1.2`."""
    span = {"type": "ECOSYSTEM", "events": [dict([each.split()]) for each in events]}
    affected = [{"package": {"name": name, "ecosystem": ecosystem}, "ranges": [span]}]
    return {"id": id, "modified": "2026-01-01T00:00:00Z", "affected": affected, **fields}


class Osv:
    """`matches[name, version]` lists advisories. `faults` are answered first, as (status, body).

    A page holds one advisory, and the first of several holds only a token, as OSV's may. The name
    of an npm package is written `npm:NAME`.
    """

    def __init__(self):
        self.matches, self.faults, self.batches = {}, [], []
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                records = (each for found in service.matches.values() for each in found)
                wanted = (x for x in records if unquote(self.path) == f"/v1/vulns/{x['id']}")
                self.reply(*next(((200, x) for x in wanted), (404, {"code": 5})))

            def do_POST(self):
                queries = json.loads(self.rfile.read(int(self.headers["Content-Length"])))[
                    "queries"
                ]
                service.batches.append(queries)
                if service.faults:
                    self.reply(*service.faults.pop(0))
                elif self.path != "/v1/querybatch" or len(queries) > 1000:
                    self.reply(400, {"code": 3})
                else:
                    self.reply(200, {"results": [service._page(each) for each in queries]})

            def reply(self, status, body):
                data = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def names(self):
        """Every name that it was told."""
        return {query["package"]["name"] for batch in self.batches for query in batch}

    def _page(self, query):
        name = query["package"]["name"]
        ecosystem = query["package"]["ecosystem"]
        assert ecosystem in ("PyPI", "npm")
        found = self.matches.get(
            (name if ecosystem == "PyPI" else f"npm:{name}", query["version"]), []
        )
        pages = [{"vulns": [{"id": x["id"], "modified": x["modified"]}]} for x in found]
        pages = pages if len(pages) == 1 else [{}, *pages]
        number = int(query.get("page_token", f"{name}:0").removeprefix(f"{name}:"))
        more = {"next_page_token": f"{name}:{number + 1}"} if number + 1 < len(pages) else {}
        return pages[number] | more

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
