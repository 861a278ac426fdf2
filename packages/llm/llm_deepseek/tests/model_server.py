"""A chat-completions server on loopback that holds requests to DeepSeek's documented rules.

Each request takes the next of `server.replies`, a function of the `Exchange`.
"""

import json
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789abcdef"
DONE = b"data: [DONE]\n\n"
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_cache_hit_tokens": 64,
    "prompt_cache_miss_tokens": 36,
}


def broken_rule(body):
    """Why DeepSeek would answer 400, or None."""
    thinking = body.get("thinking", {}).get("type", "enabled") == "enabled"
    if body.get("reasoning_effort") not in ((None, "low", "high", "max") if thinking else (None,)):
        return "reasoning_effort does not go with this thinking type"
    if body.get("tools") == []:
        return "tools is an empty array"
    waiting = set()
    for message in [*body["messages"], {"role": "user", "content": ""}]:
        sees = message["role"] == "user" and "flash" in body.get("model", "")
        if not isinstance(message.get("content"), (str, list) if sees else str):
            return "content must be a string"
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a tool message answers no call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "a tool call has no result"
        if message["role"] == "assistant":
            if thinking and body.get("tools") and message.get("reasoning_content") is None:
                return "reasoning_content must be passed back"
            waiting = {call["id"] for call in message.get("tool_calls", ())}
    return None


def event(delta=None, finish=None, **fields):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    data = json.dumps(head | {"choices": [choice]} | fields, ensure_ascii=False)
    return f"data: {data}\n\n".encode()


def fragment(index, id=None, name=None, arguments=""):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return event({"tool_calls": [call | ({"type": "function"} if id else {})]})


def events(text="", reasoning="", calls=(), finish=None):
    """A whole answer as DeepSeek streams it. `calls` holds `(id, name, arguments)`."""

    def tokens(whole):
        return [whole[start : start + 7] for start in range(0, len(whole), 7)]

    stream = [event({"role": "assistant", "content": None, "reasoning_content": ""})]
    stream += [event({"content": None, "reasoning_content": x}) for x in tokens(reasoning)]
    stream += [event({"content": x, "reasoning_content": None}) for x in tokens(text)]
    for index, (id, name, arguments) in enumerate(calls):
        stream.append(fragment(index, id, name))
        stream += [fragment(index, arguments=x) for x in tokens(json.dumps(arguments))]
    finish = finish or ("tool_calls" if calls else "stop")
    return [*stream, event({"content": ""}, finish, usage=USAGE), DONE]


def streams(*pieces, then="end"):
    """Send these bytes. `then` is `end` (of the body), `close`, `reset`, `silence` or `chatter`."""

    def reply(exchange):
        exchange.begin(200, {"Content-Type": "text/event-stream; charset=utf-8"})
        for piece in pieces:
            exchange.send(piece)
        exchange.conclude(then)

    return reply


def says(*args, **kwargs):
    return streams(*events(*args, **kwargs))


def refuses(status, body="", headers=None):
    """A string is the message of DeepSeek's error object. Bytes are the whole body."""
    if isinstance(body, str):
        body = json.dumps({"error": {"message": body, "type": "invalid_request_error"}}).encode()

    def reply(exchange):
        exchange.begin(status, {"Content-Type": "application/json"} | (headers or {}))
        exchange.send(body)
        exchange.conclude("end")

    return reply


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        server.requests.append(request := Request(self, raw, body))
        reply = server.refusal(request)
        if reply is None:
            reply = server.replies.pop(0) if server.replies else refuses(400, "no reply is left")
        reply(self)

    def handle(self):
        with suppress(ConnectionError):  # the client may hang up at any time
            super().handle()

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in (
            {"Transfer-Encoding": "chunked", "Set-Cookie": "u=1"} | headers
        ).items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, piece):
        if piece:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def conclude(self, how):
        self.close_connection = how != "end"
        if how == "end":
            self.wfile.write(b"0\r\n\r\n")
        elif how == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif how == "silence":
            self.rfile.read(1)
            self.server.hung_up.set()
        while how == "chatter" and not self.server.hung_up.wait(0.01):
            self.send(b": keep-alive\n\n")

    def log_message(self, *args):
        pass


class Request:
    def __init__(self, exchange, raw, body):
        self.path, self.headers, self.peer = (
            exchange.path,
            exchange.headers,
            exchange.client_address,
        )
        self.raw, self.body = raw, body


class ModelServer(ThreadingHTTPServer):
    def __init__(self, key=KEY, rules=broken_rule):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.key, self.rules = key, rules
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests = [], []
        self.hung_up = threading.Event()

    def refusal(self, request):
        given = request.headers["Authorization"]
        if not request.path.partition("?")[0].endswith("/chat/completions"):
            return refuses(404, "no such path")
        if self.key and given != f"Bearer {self.key}":
            return refuses(401, f"Authentication Fails, your api key: {given} is invalid")
        problem = self.rules(request.body)
        return refuses(400, problem) if problem else None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.hung_up.set()
        self.shutdown()
        self.server_close()
