import json

import httpx
import pytest

from dsh import DshError

from .model_server import DONE, KEY, ModelServer, event, fragment, refuses, says, streams

MODEL = "deepseek-official/deepseek-flash"


def test_a_request_holds_the_conversation_and_nothing_else(harness, server):
    harness.mount("llm-deepseek")
    server.replies += [says("one"), says("two")]
    harness.turn("hi", model="deepseek-official/any/model:id")
    harness.turn(model=MODEL)
    first, second = server.requests
    assert first.path == "/chat/completions"
    assert first.body == {
        "model": "any/model:id",
        "stream": True,
        "stream_options": {"include_usage": True},
        "thinking": {"type": "enabled"},
        "reasoning_effort": "high",
        "messages": [{"role": "user", "content": "hi"}],
    }
    assert set(map(str.lower, second.headers)) == {
        *("host", "accept", "accept-encoding", "connection", "user-agent"),
        *("content-type", "content-length", "authorization"),
    }


def test_reasoning_goes_back_and_each_request_extends_the_last(harness, server, echoed):
    harness.mount("llm-deepseek")
    server.replies += [
        says(reasoning="think", calls=[("a", "echo", {"n": 1}), ("b", "echo", {"n": 2})]),
        says(calls=[("c", "echo", {"n": 3})]),
        says("done", "more"),
        says("again"),
    ]
    session = harness.turn(model=MODEL).session
    assert harness.turn(model=MODEL, session=session).text == "again"
    assert echoed == [{"n": 1}, {"n": 2}, {"n": 3}]
    said = [x for x in server.requests[-1].body["messages"] if x["role"] == "assistant"]
    assert [(x["reasoning_content"], x["content"]) for x in said] == [
        ("think", ""),
        ("", ""),
        ("more", "done"),
    ]
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert after.raw.startswith(before.raw.removesuffix(b"]}"))
    assert len({request.peer for request in server.requests}) == 1  # one connection for all


@pytest.mark.parametrize(
    ("message", "rule"),
    [
        ({"content": ""}, "reasoning_content must be passed back"),
        ({"content": None, "reasoning_content": ""}, "content must be a string"),
        ({"content": "", "reasoning_content": "", "tool_calls": [{"id": "a"}]}, "has no result"),
    ],
)
def test_the_server_enforces_the_rules(server, message, rule):
    body = {"tools": [{}], "messages": [{"role": "assistant", **message}]}
    headers = {"Authorization": f"Bearer {KEY}"}
    response = httpx.post(
        f"{server.url}/chat/completions", json=body, headers=headers, trust_env=False
    )
    assert response.status_code == 400
    assert rule in response.text


@pytest.mark.parametrize("written", ['{"n": ', "[1]", '{"n": NaN}', ""])
def test_broken_arguments_go_back_as_a_json_object(harness, server, echoed, written):
    harness.mount("llm-deepseek")
    call = fragment(0, "a", "echo", written)
    server.replies += [streams(call, event(finish="tool_calls"), DONE), says("sorry")]
    harness.turn(model=MODEL)
    [sent] = server.requests[1].body["messages"][1]["tool_calls"]
    expected = {"invalid_arguments": written} if written else {}
    assert json.loads(sent["function"]["arguments"]) == expected


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ({"reasoningEffort": "off"}, {"thinking": {"type": "disabled"}}),
        ({"reasoningEffort": "max"}, {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        (
            {"reasoningEffort": "medium"},
            {"thinking": {"type": "enabled"}, "reasoning_effort": "high"},
        ),
        ({"dialect": "openai", "maxTokens": 9}, {"max_tokens": 9}),
        ({"dialect": "openai", "reasoningEffort": "off"}, {"reasoning_effort": "none"}),
    ],
)
def test_config_reaches_the_wire(ask, server, config, fields):
    ask(says("hi"), **config)
    body = server.requests[0].body
    assert {name: body[name] for name in body.keys() - {"model", "messages"}} == fields | {
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_second_row_gets_neither_deepseeks_key_nor_its_fields(harness, server, echoed):
    with ModelServer(key=None, rules=lambda body: None) as local:
        harness.mount("llm-deepseek")
        url = f"{local.url}/a%2Fb/v1/?version=2"
        harness.mount("llm-deepseek", {"route": "local", "baseURL": url})
        local.replies += [says(calls=[("a", "echo", {})]), says("done")]
        assert harness.turn(model="local/qwen").text == "done"
    last = local.requests[-1]
    assert last.path == "/a%2Fb/v1/chat/completions?version=2"
    assert "Authorization" not in last.headers
    assert b"thinking" not in last.raw and b"reasoning" not in last.raw
    assert server.requests == []


def test_a_row_may_name_a_key_of_its_own(ask, server, monkeypatch):
    server.key = "another"
    monkeypatch.setenv("OTHER_KEY", "another\n")
    answer = ask(says("hi"), route="other", baseURL=server.url, apiKeyEnv="OTHER_KEY")
    assert answer.finish.kind == "stop"


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("DEEPSEEK_API_KEY", "", "MISSING_KEY"),
        ("DEEPSEEK_API_KEY", "sk-one\nsk-two", "INVALID_KEY"),
        ("DEEPSEEK_API_KEY", "sk-one\u200b", "INVALID_KEY"),
        ("DEEPSEEK_BASE_URL", "127.0.0.1/sk-one", "INVALID_URL"),
        ("DEEPSEEK_BASE_URL", "http://127.0.0.1:sk-one", "INVALID_URL"),
    ],
)
def test_a_bad_setting_fails_before_any_connection(ask, server, monkeypatch, name, value, code):
    monkeypatch.setenv(name, value)
    failure = ask(says("hi")).finish.failure
    assert (failure.code, failure.retryable, server.requests) == (code, False, [])
    assert name in failure.message and "sk-one" not in repr(failure)


def test_a_server_without_tls_needs_no_certificates(ask, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    assert ask(says("hi")).finish.kind == "stop"


def test_a_redirect_is_not_followed(ask):
    with ModelServer() as elsewhere:
        moved = refuses(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
        assert ask(moved).finish.failure.code == "REDIRECT"
    assert elsewhere.requests == []


def test_loopback_does_not_go_through_a_proxy(ask, monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask(says("hi")).finish.kind == "stop"
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"route": "local"}, "needs baseURL"),
        ({"route": "a/b"}, "slash"),
        ({"baseURL": "localhost:8080"}, "baseURL"),
        ({"apiKeyEnv": KEY}, "not the key"),
        ({"reasoningEffort": "hgih"}, "reasoningEffort"),
        ({"maxTokens": 0}, "maxTokens"),
        ({"idleTimeoutSeconds": 0}, "idleTimeoutSeconds"),
    ],
)
def test_bad_config_is_refused(harness, config, named):
    with pytest.raises(DshError, match=named) as refusal:
        harness.mount("llm-deepseek", config)
    assert KEY not in str(refusal.value)
