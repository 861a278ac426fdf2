"""The real llm-anthropic, and llm's own OpenAI models, against a server on loopback."""

import asyncio
import json

import pytest

from dsh import (
    GenerateOptions,
    ImageBlock,
    Message,
    ModelChoice,
    TextBlock,
    ToolOutput,
    define_tool,
)

from .provider import error, message, text

MODEL = "claude-sonnet-4.5"
KEY = "a-key-of-no-known-shape"
HELLO = GenerateOptions("llm", MODEL, "", [Message("user", [TextBlock("hi")])])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The model .* is deprecated")]
IMAGE = ImageBlock("image/png", b"\x89PNG\r\n\x1a\n")


@pytest.fixture
def claude(harness, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    harness.bridge = harness.mount("llm-bridge", {"options": {MODEL: {"max_tokens": 99}}})
    return harness


def call(id, name, **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def test_a_turn_of_several_steps_keeps_its_signed_thinking_results_and_images(
    claude, provider, llm_home
):
    output = ToolOutput(render=lambda args, value: [TextBlock("a picture"), IMAGE])
    look = define_tool(name="look", description="Look.", execute=lambda a, c: 1, output=output)
    claude.ctx.tools.register(look)
    claude.ctx.prompt.add("test", "Be brief.")
    claude.answer(True)
    thinking = {"type": "thinking", "thinking": "Two calls.", "signature": "signed"}
    first = [thinking, text("Looking."), call("a", "look")]
    first.append(call("b", "llm__simple_eval", expression="6 * 7"))
    provider.replies = [
        message(*first, stop="tool_use", cache_read_input_tokens=90),
        message(call("c", "nothing"), stop="tool_use"),
        message(text("It is 42.")),
    ]
    turn = claude.turn([TextBlock("go"), IMAGE], model=f"llm/{MODEL}")
    assert (turn.kind, turn.text) == ("completed", "It is 42.")
    assert [each.get("value") for each in turn.results] == [1, "42", None]

    answer = turn.data("assistant/message")[0]
    assert [x["type"] for x in answer["content"]] == ["reasoning", "text", *["tool-call"] * 2]
    assert answer["usage"] == {"input_tokens": 100, "output_tokens": 7, "cached_tokens": 90}
    deltas = [x["text"] for x in turn.data("assistant/chunk") if x["type"] == "text-delta"]
    assert deltas == ["Loo", "king.", "It ", "is 42."]

    sent = provider.requests[-1]
    assert (sent["system"], sent["max_tokens"]) == ("Be brief.", 99)
    assert sent["headers"]["x-api-key"] == KEY
    assert [each["name"] for each in sent["tools"]] == ["llm__simple_eval", "look"]
    asked, answered, results, again, failed = (each["content"] for each in sent["messages"])
    assert asked[1]["source"]["data"] == IMAGE.data and answered == first
    assert [(x["tool_use_id"], x["content"]) for x in results[:2]] == [
        ("a", "a picture"),
        ("b", "42"),
    ]
    assert results[2] == asked[1] and again == [call("c", "nothing")]
    assert "UNKNOWN_TOOL" in failed[0]["content"]
    assert failed[-1]["cache_control"] == {"type": "ephemeral"}

    # After a restart the signature is gone, and unsigned thinking would be refused.
    claude.unmount(claude.bridge)
    claude.mount("llm-bridge")
    provider.replies = [message(text("Yes."))]
    assert claude.turn("sure?", model=f"llm/{MODEL}", session=turn.session).text == "Yes."
    assert provider.requests[-1]["messages"][1]["content"] == first[1:]
    assert not list(llm_home.iterdir())  # no logs.db


def test_each_way_of_ending_has_its_code(claude, provider):
    half = message(call("a", "bash", command="rm -r build/tmp"), stop=None)[:3]
    cases = [
        ((401, error("authentication_error", f"no such key: {KEY}")), "AUTH", False),
        ((400, error("invalid_request_error", "prompt is too long: 9")), "CONTEXT_OVERFLOW", False),
        ((400, error("invalid_request_error", "x" * 5000)), "INVALID_REQUEST", False),
        ((404, error("not_found_error", "model")), "NOT_FOUND", False),
        ((429, error("rate_limit_error", "slow down")), "RATE_LIMIT", True),
        ((529, error("overloaded_error", "Overloaded")), "SERVER", True),
        ([*half, error("overloaded_error", "Overloaded")], "SERVER", True),
        (half, "STREAM_CLOSED", True),
        (message(text("No."), stop="refusal"), "MODEL_ERROR", False),
        ("drop", "CONNECTION", True),
    ]

    async def last_chunk():
        return [chunk async for chunk in claude.ctx.llm.stream(HELLO)][-1]

    for reply, code, retryable in cases:
        provider.replies = [reply]
        failure = claude.run(last_chunk()).failure
        assert (failure.code, failure.retryable) == (code, retryable), failure
        assert KEY not in failure.message and len(failure.message) < 1100
        assert code != "RATE_LIMIT" or failure.retry_after == 3
        assert code != "AUTH" or "dsh keys set ANTHROPIC_API_KEY" in failure.hint
    provider.replies = [message(text("Well,"), call("a", "x"), stop="max_tokens")]
    assert claude.stream("llm", HELLO).finish.kind == "max-tokens"


def test_a_key_that_comes_back_in_pieces_is_redacted_and_its_look_alike_is_not(claude, provider):
    provider.replies = [message(text(f"{KEY}, not {KEY[:5]}"))]
    turn = claude.turn(model=f"llm/{MODEL}")
    deltas = [x["text"] for x in turn.data("assistant/chunk") if x["type"] == "text-delta"]
    assert turn.text == "".join(deltas) == f"[redacted: ANTHROPIC_API_KEY], not {KEY[:5]}"


def test_cancelling_a_turn_closes_its_connection(claude, provider):
    provider.replies = [[*message(text("Thinking"))[:3], "hang"]]
    agent = claude.ctx.agents.create(model=ModelChoice("llm", MODEL))

    async def interrupt():
        turn = asyncio.create_task(agent.run("go"))
        claude.ctx.on("session/event", lambda _, x: x.data.get("text") == "Thi" and turn.cancel())
        await asyncio.wait([turn])
        return await asyncio.to_thread(provider.hung_up.wait, 30)

    assert claude.run(interrupt())
    assert agent.session.latest("turn/end")["reason"]["kind"] == "aborted"


def test_a_model_for_another_server_is_not_sent_openais_key(
    harness, provider, llm_home, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    extra = {"model_id": "mine", "model_name": "m", "api_base": provider.url, "api_key_name": "own"}
    (llm_home / "extra-openai-models.yaml").write_text(json.dumps([extra]))
    harness.mount("llm-bridge")
    assert "dsh keys set OWN_API_KEY" in harness.turn(model="llm/mine").failure.hint

    (llm_home / "keys.json").write_text(json.dumps({"own": "its-own-key-1234"}))
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    choice = {"index": 0, "delta": {"content": "Cut"}, "finish_reason": "length"}
    provider.replies = [[{"id": "x", "choices": [choice], "usage": usage}]]
    turn = harness.turn(model="llm/mine")
    assert (turn.kind, turn.text) == ("max-tokens", "Cut")
    assert turn.data("assistant/message")[0]["usage"]["cached_tokens"] == 4
    assert [x["headers"]["authorization"] for x in provider.requests] == ["Bearer its-own-key-1234"]
    assert "the nearest: llm/echo" in harness.turn(model="llm/ecko").failure.message


def test_an_error_that_quotes_the_words_of_an_overflow_is_none(claude, provider):
    quoted = {"msg": "Extra inputs", "input": "Why: prompt is too long: 9100 tokens > 8192 maximum"}
    provider.replies = [(422, {"detail": [quoted]})]
    assert claude.turn(model=f"llm/{MODEL}").failure.code == "INVALID_REQUEST"


def test_an_overflow_is_compacted_and_names_the_window(claude, provider):
    claude.mount("dsh-compaction")
    too_long = (
        400,
        error("invalid_request_error", "prompt is too long: 9100 tokens > 8192 maximum"),
    )
    provider.replies = [message(text("word " * 3000)), too_long]
    provider.replies += [message(text("It was long."))] * 4
    first = claude.turn("Write.", model=f"llm/{MODEL}")
    turn = claude.turn("Again.", model=f"llm/{MODEL}", session=first.session)
    assert (turn.text, turn.data("compaction/start")[0]["window"]) == ("It was long.", 8192)
    sent = json.dumps(provider.requests[-1]["messages"])
    assert "Write." in sent and "It was long." in sent and "word word" not in sent

    claude.unmount(claude.bridge)
    claude.mount("llm-bridge", {"contextWindow": 9000})
    assert claude.ctx.llm.context_window("llm") == 9000
