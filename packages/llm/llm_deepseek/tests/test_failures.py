import json
import socket
import ssl
import time
from email.utils import formatdate

import httpx
import pytest

from .model_server import KEY, event, refuses, says, streams

MODEL = "deepseek-official/deepseek-flash"


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "refused the request"),
        (401, "refused the key DEEPSEEK_API_KEY"),
        (402, "balance"),
        (404, "no such model"),
        (422, "refused a parameter"),
        (200, "did not answer with a stream"),
    ],
)
def test_a_refusal_is_explained_and_not_retried(harness, server, status, words):
    harness.mount("llm-deepseek")
    harness.mount("llm-retry")
    server.replies.append(refuses(status, "the server's reason"))
    failure = harness.turn(model=MODEL).failure
    assert words in failure.message and failure.message.endswith("the server's reason")
    assert failure.hint and len(server.requests) == 1


def test_passing_faults_are_retried_with_the_same_request(harness, server):
    harness.mount("llm-deepseek")
    harness.mount("llm-retry", {"initialDelaySeconds": 0})
    server.replies += [
        refuses(429, "slow down", {"Retry-After": "0.05"}),
        refuses(500),
        refuses(503, b"<html>busy</html>"),
        lambda exchange: exchange.conclude("reset"),
        says("at last"),
    ]
    turn = harness.turn(model=MODEL)
    assert turn.text == "at last"
    assert [(x["failure"]["code"], x["delay"]) for x in turn.data("request/retry")] == [
        ("RATE_LIMIT", 0.05),
        ("SERVER", 0),
        ("SERVER", 0),
        ("CONNECTION", 0),
    ]
    assert len({request.raw for request in server.requests}) == 1


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("-3", 0), ("soon", None), ("nan", None)]
)
def test_retry_after_in_seconds(ask, header, seconds):
    assert ask(refuses(429, "", {"Retry-After": header})).finish.failure.retry_after == seconds


def test_retry_after_as_a_date(ask):
    header = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    assert 3000 < ask(refuses(503, "", header)).finish.failure.retry_after <= 3600


@pytest.mark.parametrize(
    "error",
    [
        b'data: {"error": {"message": "GPU fell over"}}\n\n',
        b'data: {"error": "GPU fell over"}\n\n',
        b'data: {"object": "error", "message": "GPU fell over"}\n\n',
        b'error: {"code": 400, "message": "GPU fell over"}\n\n',
    ],
)
def test_an_error_inside_a_stream_carries_the_servers_message(ask, error):
    failure = ask(streams(event({"content": "half"}), error, event(finish="stop"))).finish.failure
    assert failure.message.endswith(": GPU fell over") and not failure.retryable


@pytest.mark.parametrize(
    "reply",
    [
        refuses(400, "This model's maximum context length is 1048565 tokens. However, you ..."),
        refuses(500, "request (900 tokens) exceeds the available context size (512 tokens)"),
        refuses(400, b'{"error": {"message": "too long", "code": "context_length_exceeded"}}'),
        streams(b'data: {"error": {"message": "Context size has been exceeded."}}\n\n'),
    ],
)
def test_a_context_overflow_says_so(ask, reply):
    failure = ask(reply).finish.failure
    assert (failure.code, failure.retryable) == ("CONTEXT_OVERFLOW", False)


@pytest.mark.parametrize(
    "reply",
    [
        refuses(401, f"your key {KEY} is invalid"),
        refuses(500, json.dumps({"echo": KEY}).replace("-", r"\-").encode()),
        *(refuses(400, "x" * length + KEY * 9) for length in (920, 930)),
        streams(event(error={"message": f"bad {KEY}"})),
        says(finish=KEY),
        lambda exchange: exchange.wfile.write(f"Bearer {KEY}\r\n\r\n".encode()),
    ],
)
def test_an_echoed_key_is_not_logged(harness, server, reply):
    harness.mount("llm-deepseek")
    server.replies.append(reply)
    turn = harness.turn(model=MODEL)
    assert "[redacted]" in turn.failure.message
    log = turn.session.path.read_text()
    assert KEY[:7] not in log and KEY[-7:] not in log


def test_a_stand_in_for_a_key_spoils_no_word(ask, server, monkeypatch):
    server.key = "x"
    monkeypatch.setenv("DEEPSEEK_API_KEY", "x")
    failure = ask(refuses(404, "mixtral does not exist for x")).finish.failure
    assert failure.message.endswith("mixtral does not exist for [redacted]")


def test_a_damaged_tls_record_is_a_broken_connection(ask, monkeypatch):
    async def damaged(response):
        yield event({"content": "half"})
        raise ssl.SSLError("bad record mac")

    monkeypatch.setattr(httpx.Response, "aiter_bytes", damaged)
    failure = ask(says("whole")).finish.failure
    assert (failure.code, failure.retryable) == ("CONNECTION", True)


def test_a_huge_error_is_cut(ask):
    assert len(ask(refuses(502, b"x" * 10**6)).finish.failure.message) < 1100


def test_a_local_server_that_was_never_up_fails_at_once_and_without_its_password(ask):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        failure = ask(says(), baseURL=f"http://me:hunter2@{address}/v1?key=hunter3").finish.failure
    assert f"cannot connect to http://{address}:" in failure.message
    assert not failure.retryable and "hunter" not in repr(failure)
