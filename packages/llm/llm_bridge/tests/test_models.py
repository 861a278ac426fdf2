"""The real llm-echo, and plugins in the older manner."""

import json
import sys

import pytest

from dsh import GenerateOptions, ImageBlock, Message, TextBlock

pytestmark = pytest.mark.slow

OLD = """
import json, threading
go_on, closed = threading.Event(), threading.Event()

class Old(llm.Model):
    model_id, can_stream, supports_tools = "old", True, True

    def execute(self, prompt, stream, response, conversation):
        def asked(prompt):
            return prompt.prompt or [(x.name, x.output) for x in prompt.tool_results]

        seen = []
        for each in conversation.responses:
            seen += [asked(each.prompt), each.text(), [x.arguments for x in each.tool_calls()]]
        if prompt.prompt == "add":
            response.add_tool_call(llm.ToolCall("llm__simple_eval", {"expression": "1+1"}))
            yield "Adding."
        elif prompt.prompt == "stall":
            try:
                yield "One"
                go_on.wait(30)
                yield "Two"
                go_on.clear()
            finally:
                closed.set()
        elif prompt.prompt in ("exit", "bug"):
            raise SystemExit(3) if prompt.prompt == "exit" else KeyError("x")
        else:
            yield json.dumps([*seen, asked(prompt)])

class Plain(Old):
    model_id, can_stream, supports_tools = "plain", False, False

@llm.hookimpl
def register_models(register):
    register(Old(), aliases=["elder"])
    register(Plain())
"""


def test_echo_streams_within_the_contract_with_its_options_and_llms_aliases(harness, llm_home):
    (llm_home / "aliases.json").write_text('\ufeff{"e": "echo"}')
    harness.mount("llm-bridge", {"options": {"e": {"thinking": True}, "echo-needs-key": {"x": 1}}})
    images = [ImageBlock("image/png", b"1"), ImageBlock("image/webp", b"2")]
    request = GenerateOptions(
        "llm", "echo", "Be brief.", [Message("user", [TextBlock("hi"), *images])]
    )
    answer = harness.stream("llm", request)
    reasoning, text = answer.message().content
    echoed = json.loads(text.text)
    assert reasoning.text.startswith("First I consider") and answer.usage.output_tokens > 0
    assert (
        echoed["system"] == "Be brief." and "(image/webp), which is not shown" in echoed["prompt"]
    )
    assert [each["type"] for each in echoed["attachments"]] == ["image/png"]
    (llm_home / "keys.json").write_text('{"echo-needs-key": "stored-by-llm-1234"}')
    failure = harness.turn(model="llm/echo-needs-key").failure
    assert "refuses its options: x: Extra" in failure.message and "thinking" in failure.hint


def test_a_key_comes_from_dsh_or_else_from_llm_and_is_redacted(harness, llm_home, monkeypatch):
    def key():
        turn = harness.turn(model="llm/echo-needs-key")
        assert "-1234" not in turn.session.path.read_text() + turn.text
        return turn.failure or json.loads(turn.text)["key"]

    harness.mount("llm-bridge")
    assert key().code == "MISSING_KEY" and "dsh keys set LLM_ECHO_NEEDS_KEY_KEY" in key().hint
    (llm_home / "keys.json").write_text("{")
    assert "keys.json is not a JSON object" in key().message
    (llm_home / "keys.json").write_text(
        '{"// Note": "Secret", "echo-needs-key": "stored-by-llm-1234"}'
    )
    assert key() == "[redacted: echo-needs-key]"
    monkeypatch.setenv("LLM_ECHO_NEEDS_KEY_KEY", "exported-for-dsh-1234")
    assert key() == "[redacted: LLM_ECHO_NEEDS_KEY_KEY]"


def test_an_older_sync_model_gets_the_whole_history_with_or_without_tools(harness, install, capsys):
    install("old", OLD)
    harness.mount("llm-bridge", {"allow": True})
    turn = harness.turn("add", model="llm/elder")
    assert json.loads(turn.text) == [
        "add",
        "Adding.",
        [{"expression": "1+1"}],
        [["llm__simple_eval", "2"]],
    ]
    later = json.loads(harness.turn("and?", model="llm/plain", session=turn.session).text)
    assert later == [
        *("add", 'Adding.\n[called llm__simple_eval with {"expression": "1+1"}]', []),
        *("[the result of llm__simple_eval]\n2\n", turn.text, [], "and?"),
    ]
    assert "llm/plain cannot call tools" in capsys.readouterr().err


def test_a_sync_model_that_stalls_is_left_and_then_closed(harness, install):
    install("old", OLD)
    harness.mount("llm-bridge", {"idleTimeoutSeconds": 0.3})
    failure = harness.turn("stall", model="llm/old").failure
    assert (failure.code, failure.retryable) == ("TIMEOUT", True)
    (old := sys.modules["old"]).go_on.set()
    assert old.closed.wait(30) and old.go_on.is_set()  # it got no further than its next chunk


@pytest.mark.parametrize(("task", "said"), [("exit", "sys.exit(3)"), ("bug", "KeyError: 'x'")])
def test_a_models_own_fault_ends_only_its_turn(harness, install, task, said):
    install("old", OLD)
    harness.mount("llm-bridge")
    failure = harness.turn(task, model="llm/old").failure
    assert failure.code == "ADAPTER_ERROR" and said in failure.message
