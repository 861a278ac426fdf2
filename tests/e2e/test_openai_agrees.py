"""The official client is the witness that the test server and the adapter share no mistake."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from dsh import ReasoningBlock, ToolCallBlock
from packages.llm.llm_deepseek.tests.model_server import (
    DONE,
    KEY,
    USAGE,
    ModelServer,
    event,
    events,
    fragment,
    refuses,
    streams,
)

CALLS = [("a", "read", {"file_path": "é/文.py"}), ("b", "bash", {"command": 'echo "hi"\n'})]
FULL = events("Two\u2028calls 🙂\n", "Let me look.", CALLS)
STREAMS = {
    "text": events("Hello, 世界"),
    "reasoning, text and calls": FULL,
    "cut off": events("Half an ans", "Hm", finish="length"),
    "keep-alives, byte by byte": [bytes([x]) for x in b": keep-alive\n\n".join([b"", *FULL])],
    "interleaved calls, and usage last": [
        event({"role": "assistant"}),
        fragment(0, "a", "read", '{"x"'),
        fragment(1, "b", "bash", "{"),
        fragment(0, "", "", ": 1}"),
        fragment(1, None, None, "}"),
        event(finish="tool_calls"),
        event(choices=[], usage=USAGE),
        DONE,
    ],
}


@pytest.fixture
def server(harness, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ModelServer() as running:
        harness.mount("llm-deepseek", {"baseURL": running.url})
        yield running


def read_with_openai(server):
    state, messages = ChatCompletionStreamState(), [{"role": "user", "content": "hi"}]
    with openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as client:
        for chunk in client.chat.completions.create(model="m", messages=messages, stream=True):
            state.handle_chunk(chunk)
    return state.current_completion_snapshot


@pytest.mark.parametrize("name", STREAMS)
def test_both_read_the_same_message(harness, server, name):
    server.replies += [streams(*STREAMS[name])] * 2
    theirs, ours = read_with_openai(server), harness.stream("deepseek-official")
    [choice], blocks = theirs.choices, ours.message().content
    calls = [x for x in blocks if isinstance(x, ToolCallBlock)]
    assert blocks and all(json.loads(call.arguments) is not None for call in calls)
    assert ours.message().text == (choice.message.content or "")
    assert "".join(x.text for x in blocks if isinstance(x, ReasoningBlock)) == (
        choice.message.model_extra.get("reasoning_content") or ""
    )
    assert calls == [
        ToolCallBlock(x.id, x.function.name, x.function.arguments)
        for x in choice.message.tool_calls or ()
    ]
    kinds = {"stop": "stop", "tool_calls": "tool-calls", "length": "max-tokens"}
    assert ours.finish.kind == kinds[choice.finish_reason]
    assert vars(ours.usage) == {
        "input_tokens": theirs.usage.prompt_tokens,
        "output_tokens": theirs.usage.completion_tokens,
        "cached_tokens": theirs.usage.prompt_cache_hit_tokens,
    }


@pytest.mark.parametrize(
    "reply", [refuses(402, "Insufficient Balance"), streams(event(error={"message": "fell over"}))]
)
def test_both_read_the_same_error(harness, server, reply):
    server.replies += [reply] * 2
    with pytest.raises(openai.APIError) as theirs:
        read_with_openai(server)
    ours = harness.stream("deepseek-official").finish.failure
    assert ours.message.endswith(f": {theirs.value.body['message']}")
