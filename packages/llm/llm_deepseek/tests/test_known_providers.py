"""The routes that need no row, against a server that enforces each provider's rules."""

import pytest
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.known import PRESETS

from dsh import (
    PROVIDERS,
    GenerateOptions,
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolOutput,
    ToolResultBlock,
    define_tool,
)

from .model_server import DONE, event, refuses, says, streams
from .provider_server import (
    ProviderServer,
    call_item,
    claude,
    environment,
    message_item,
    named,
    reasoning_item,
    responds,
)

IMAGE = ImageBlock("image/png", b"\x89PNG\r\n\x1a\n")
CLAUDE, GPT = "anthropic/claude-sonnet-5-5", "openai/gpt-6-sol"
USAGE = {"input_tokens": 100, "output_tokens": 20, "cached_tokens": 90}
MARK = {"type": "ephemeral"}


@pytest.fixture
def hosts(harness, echoed, monkeypatch):
    output = ToolOutput(render=lambda args, value: [TextBlock("a picture"), IMAGE])
    look = define_tool(name="look", description="Look.", execute=lambda a, c: 1, output=output)
    harness.ctx.tools.register(look)
    harness.ctx.prompt.add("test", "Be brief.")
    with ProviderServer() as running:
        for name, value in environment(running.url).items():
            monkeypatch.setenv(name, value)
        harness.mount("llm-deepseek")
        yield running


def ask(harness, model, *messages):
    provider, _, name = model.partition("/")
    messages = messages or [Message("user", [TextBlock("hi")])]
    return harness.stream(provider, GenerateOptions(provider, name, messages=messages))


def thoughts(turn):
    return "".join(
        x["text"] for x in turn.data("assistant/chunk") if x["type"] == "reasoning-delta"
    )


def test_claude_gets_its_thinking_back_and_a_steps_results_in_one_message(harness, hosts, echoed):
    hidden = {"type": "redacted_thinking", "data": "opaque"}
    calls = [("a", "echo", {"n": 1}), ("b", "look", {}), ("c", "absent", {})]
    hosts.replies += [claude({"thinking": "Three."}, hidden, "On it.", *calls)]
    hosts.replies += [claude({"thinking": ""}, " ", ("d", "echo", {})), claude("Done.")]
    turn = harness.turn([TextBlock("go"), IMAGE], model=CLAUDE)
    assert (turn.text, thoughts(turn), echoed) == ("Done.", "Three.", [{"n": 1}, {}])
    assert turn.data("assistant/message")[0]["usage"] == USAGE
    *_, last = bodies = [request.body for request in hosts.requests]
    asked, first, results, second, _ = (each["content"] for each in last["messages"])
    kinds = ["thinking", "redacted_thinking", "text", *["tool_use"] * 3]
    assert len(bodies) == 3 and [x["type"] for x in first] == kinds and first[1] == hidden
    assert [x["type"] for x in second] == ["thinking", "tool_use"]
    assert [x["is_error"] for x in results] == [False, False, True]
    assert results[1]["content"][1] == asked[1] and asked[1]["source"]["data"] == IMAGE.data
    assert last["cache_control"] == last["system"][0]["cache_control"] == MARK
    assert last["thinking"]["type"] == "adaptive"


def test_stale_signatures_are_dropped_once_and_later_ones_are_kept(harness, hosts):
    hosts.replies += [claude({"thinking": text}, "Yes.") for text in ("old", "new", "newer")]
    session = harness.turn(model=CLAUDE).session
    harness.ctx.prompt.add("more", "The prompt has changed.")
    assert [harness.turn(model=CLAUDE, session=session).text for _ in "ab"] == ["Yes."] * 2
    sent = [
        [x["thinking"] for m in each.body["messages"] for x in m["content"] if "thinking" in x]
        for each in hosts.requests
    ]
    assert sent == [[], ["old"], [], ["new"]]


@pytest.mark.parametrize(
    ("model", "config", "wanted"),
    [
        ("claude-haiku-4-5-20251001", {}, None),
        (
            "claude-haiku-4-5",
            {"reasoningEffort": "max", "maxTokens": 4000},
            {"budget_tokens": 2000},
        ),
        ("claude-opus-4-6", {"reasoningEffort": "minimal"}, {"effort": "low"}),
        ("claude-opus-5", {"reasoningEffort": "off"}, {"type": "disabled"}),
    ],
)
def test_a_row_sets_claudes_effort_in_the_models_own_form(harness, hosts, model, config, wanted):
    harness.mount("llm-deepseek", {"route": "anthropic", **config})
    hosts.replies.append(claude("Yes."))
    assert harness.turn(model=f"anthropic/{model}").text == "Yes."
    body = hosts.requests[0].body
    sent = body.get("thinking", {}) | body.get("output_config", {})
    assert sent.items() >= wanted.items() if wanted else not sent


def test_openai_moves_to_responses_and_gets_its_items_back_as_they_came(harness, hosts, echoed):
    items = [reasoning_item("rs_1", "One.", "Two."), message_item("m_1", "On it.", "commentary")]
    items += [call_item("a", "echo", {"n": 1}), call_item("b", "look", {})]
    hosts.replies += [responds(*items), responds(message_item("m_2", "Done."))]
    turn = harness.turn("go", model=GPT)
    assert (turn.text, thoughts(turn), echoed) == ("Done.", "One.\n\nTwo.", [{"n": 1}])
    assert turn.data("assistant/message")[0]["usage"] == USAGE
    paths = [each.path.rpartition("/")[2] for each in hosts.requests]
    assert paths == ["completions", "responses", "responses"]
    body = hosts.requests[-1].body
    assert body["input"][1:5] == items and body["store"] is False
    assert body["input"][6]["output"][1]["image_url"].endswith(IMAGE.data)
    assert body["instructions"] == "Be brief." and body["tools"][0]["strict"] is False


def test_a_gateway_with_no_responses_gets_the_effort_none(harness, hosts, echoed, capsys):
    del hosts.paths["/openai/v1/responses"]
    hosts.replies += [says(calls=[("a", "echo", {"n": 1})]), says("Done.")]
    assert harness.turn(model=GPT).text == "Done." and echoed == [{"n": 1}]
    efforts = [each.body.get("reasoning_effort") for each in hosts.requests]
    assert efforts == [None, None, "none", "none"] and "will not reason" in capsys.readouterr().err


def test_responses_ask_only_for_the_reasoning_that_the_model_and_account_have(harness, hosts):
    harness.mount("llm-deepseek", {"route": "openai", "dialect": "responses"})
    unverified = refuses(400, "Your organization must be verified to generate reasoning summaries.")
    hosts.replies += [unverified, *[responds(message_item("m", "Yes."))] * 2]
    assert [harness.turn(model=x).text for x in (GPT, "openai/gpt-4.1")] == ["Yes."] * 2
    assert [each.body.get("reasoning") for each in hosts.requests] == [
        {"summary": "auto"},
        {},
        None,
    ]


def test_geminis_signature_goes_back_and_its_thinking_is_counted(harness, hosts, echoed):
    signed = {"google": {"thought_signature": "signed"}}
    call = {
        "id": "a",
        "function": {"name": "echo", "arguments": '{"n":1}'},
        "extra_content": signed,
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 120}
    hosts.replies += [streams(event({"tool_calls": [call]}, "stop", usage=usage), DONE), says("OK")]
    turn = harness.turn(model="gemini/gemini-flash-latest")
    assert (turn.text, echoed) == ("OK", [{"n": 1}])
    assert turn.data("assistant/message")[0]["usage"]["output_tokens"] == 20
    assert hosts.requests[1].body["messages"][2]["tool_calls"][0]["extra_content"] == signed


def test_openrouter_caches_only_claude_and_gets_its_details_back(harness, hosts):
    details = [{"type": "reasoning.text", "text": "Hm.", "signature": "signed"}]
    delta = {"content": "Yes.", "reasoning": "Hm.", "reasoning_details": details}
    hosts.replies += [streams(event(delta, "stop"), DONE)] * 3
    session = None
    for model in ("anthropic/claude-sonnet-5.5", "anthropic/claude-sonnet-5.5", "qwen/qwen3:free"):
        session = harness.turn(model=f"openrouter/{model}", session=session).session
    _, again, other = (each.body for each in hosts.requests)
    assert again["cache_control"] == MARK and again["messages"][2]["reasoning_details"] == details
    assert other["model"] == "qwen/qwen3:free"
    assert "cache_control" not in other and "reasoning_details" not in other["messages"][2]


@pytest.mark.parametrize("model", [CLAUDE, GPT, "gemini/gemini-3.8-flash"])
def test_another_models_history_is_taken_at_the_first_try(harness, hosts, model):
    harness.mount("llm-deepseek", {"route": "openai", "dialect": "responses"})
    history = [Message("user", [TextBlock("go")])]
    for id in ("call_0", "call_0", "functions.echo:1"):
        history.append(Message("assistant", [ReasoningBlock("Hm."), ToolCallBlock(id, "a b", "{")]))
        history.append(Message("tool", [ToolResultBlock(id, [TextBlock("")], True)]))
    history += [Message("assistant", [ReasoningBlock("Hm.")]), Message("user", [TextBlock("on")])]
    replies = {CLAUDE: claude("Yes."), GPT: responds(message_item("m", "Yes."))}
    hosts.replies.append(replies.get(model, says("Yes.")))
    assert ask(harness, model, *history).message().text == "Yes."
    assert len(hosts.requests) == 1 and b"Hm." not in hosts.requests[0].raw


def test_each_way_of_ending_has_its_code(harness, hosts):
    harness.mount("llm-deepseek", {"route": "openai", "dialect": "responses"})
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    too_long = {"code": "context_length_exceeded", "message": "Your input is too large."}
    cut = {"end": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    cases = [
        (CLAUDE, claude(("a", "echo", {}), stop="max_tokens"), "max-tokens"),
        (CLAUDE, claude("No.", stop="refusal"), "REFUSED"),
        (CLAUDE, streams(*named(overloaded)), "SERVER"),
        (CLAUDE, streams(*named({"type": "ping"})), "STREAM_CLOSED"),
        (CLAUDE, streams(*named({"type": "message_delta", "usage": 1})), "BAD_RESPONSE"),
        (
            CLAUDE,
            refuses(400, "prompt is too long: 9000 tokens > 8000 maximum"),
            "CONTEXT_OVERFLOW",
        ),
        (CLAUDE, refuses(400, "Your credit balance is too low to access the API."), "BALANCE"),
        (GPT, responds(reasoning_item("rs"), **cut), "max-tokens"),
        (GPT, responds(end="failed", error=too_long), "CONTEXT_OVERFLOW"),
        (GPT, responds(end="in_progress"), "STREAM_CLOSED"),
        (GPT, streams(*named({"type": "error", "code": "server_error", "message": "?"})), "SERVER"),
    ]
    for model, reply, wanted in cases:
        hosts.replies.append(reply)
        finish = ask(harness, model).finish
        assert (finish.failure.code if finish.failure else finish.kind) == wanted


@pytest.mark.parametrize(
    ("model", "refusal"),
    [
        ("openrouter/a/b", refuses(404, "No endpoints found that support image input")),
        (
            "ollama/hf.co/a/b:Q4",
            refuses(500, "this model is missing data required for image input"),
        ),
    ],
)
def test_a_refused_image_becomes_a_note(harness, hosts, model, refusal, capsys):
    hosts.replies += [refusal, says("One."), says("Two.")]
    session = harness.turn([TextBlock("see"), IMAGE], model=model).session
    assert harness.turn(model=model, session=session).text == "Two."
    assert [IMAGE.data.encode() in each.raw for each in hosts.requests] == [True, False, False]
    assert b"not shown" in hosts.requests[2].raw and "image input" in capsys.readouterr().err
    assert hosts.requests[2].body["model"] == model.partition("/")[2]


def test_an_image_that_was_not_the_cause_is_sent_again(harness, hosts):
    hosts.replies += [refuses(400, "no such tool: image"), refuses(400, "no such tool: image")]
    hosts.replies.append(says("Yes."))
    for _ in "ab":
        ask(harness, "openrouter/a/b", Message("user", [IMAGE]))
    assert [IMAGE.data.encode() in each.raw for each in hosts.requests] == [True, False, True]


def test_of_deepseeks_models_only_flash_is_sent_images(harness, server):
    harness.mount("llm-deepseek")
    server.replies += [says("Yes.")] * 2
    for model in ("deepseek-flash", "deepseek-v4-pro"):
        assert harness.turn([IMAGE], model=f"deepseek-official/{model}").text == "Yes."
    assert [IMAGE.data.encode() in each.raw for each in server.requests] == [True, False]


def test_a_row_of_the_same_name_wins_and_gets_no_providers_key(harness, hosts, server):
    server.key = None
    row = harness.mount("llm-deepseek", {"route": "anthropic", "baseURL": server.url})
    server.replies.append(says("Mine."))
    assert harness.turn(model=CLAUDE).text == "Mine."
    assert "key-for" not in str(server.requests[0].headers) and not hosts.requests
    harness.unmount(row)
    hosts.replies.append(claude("Theirs."))
    assert harness.turn(model=CLAUDE).text == "Theirs."


def test_a_missing_key_names_its_variable_and_the_other_ways_on(harness, server, monkeypatch):
    harness.mount("llm-deepseek")
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    for each in filter(lambda each: each.key_name, PROVIDERS):
        hint = ask(harness, f"{each.name}/m").finish.failure.hint
        assert f"dsh keys set {each.key_name}" in hint and "dsh setup" in hint and "Ollama" in hint
    monkeypatch.setenv("GEMINI_API_KEY", "key-for-gemini")
    hint = ask(harness, "deepseek-official/m").finish.failure.hint
    assert "--model gemini/" in hint and "dsh setup" in hint and "OpenAI" not in hint
    assert not server.requests


def test_gemini_takes_googles_key_only_without_its_own(harness, server, monkeypatch):
    harness.mount("llm-deepseek")
    for name in ("GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, key := f"k9Zr81LmX7-{name[:3]}")
        failure = ask(harness, "gemini/m").finish.failure  # the server repeats a wrong key
        assert server.requests[-1].headers["Authorization"] == f"Bearer {key}"
        assert failure.code == "AUTH" and key not in failure.message
        assert name in failure.hint


def test_ollama_names_the_command_for_a_model_that_it_lacks(harness, hosts):
    hosts.replies.append(refuses(404, "model qwen3:8b not found"))
    assert "`ollama pull qwen3:8b`" in ask(harness, "ollama/qwen3:8b").finish.failure.hint


def test_each_models_window(harness, hosts):
    windows = {
        "deepseek-official/any": 1_000_000,
        "openai/gpt-4o-mini": 128_000,
        "openai/gpt-5-mini": 272_000,
        "openai/gpt-5.4-mini": 272_000,
        "openai/gpt-6.2-sol": 922_000,
        "openai/local-model": None,
        "anthropic/claude-sonnet-4-20250514": 200_000,
        "anthropic/claude-3-7-sonnet-latest": 200_000,
        "anthropic/claude-opus-5": 1_000_000,
        "gemini/gemini-pro-latest": 1_048_576,
        "openrouter/anthropic/claude-sonnet-4.6": 1_000_000,
        "ollama/deepseek-v4-flash": None,  # its server decides
    }
    assert {x: harness.ctx.llm.context_window(*x.split("/", 1)) for x in windows} == windows


def test_addresses_are_read_as_each_providers_client_reads_them(monkeypatch):
    """No request is made here."""
    assert [each.name for each in PROVIDERS] == list(PRESETS)
    for route, given, wanted in [
        ("ollama", "box", "http://box:11434/v1"),
        ("ollama", ":99", "http://127.0.0.1:99/v1"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", "[::1]", "http://[::1]:11434/v1"),
        ("ollama", "https://box/v1/", "https://box/v1"),
        ("anthropic", "http://box/v1?a=b", "http://box/v1?a=b"),
        ("gemini", "http://box/v1beta/openai/", "http://box/v1beta/openai"),
    ]:
        monkeypatch.setenv(PRESETS[route].variables[0], given)
        assert Config(route).endpoint == wanted
    for name in PRESETS["openai"].variables:
        monkeypatch.setenv(name, " ")
    assert Config("openai").speaks == "responses"
    dialects = [Config("mine", each.url).speaks for each in PRESETS.values()]
    assert dialects == ["deepseek", "responses", "openai", "gemini", "openrouter", "openai"]
