import asyncio
import base64
import json
import os
import signal
import sys

import pytest
from dsh_mcp_client.local.unconfined import Unconfined
from dsh_mcp_client.prompts import arguments_in
from dsh_mcp_client.results import read_content
from mcp.types import TextContent

from dsh import DshError, ImageBlock

from . import odd_server
from .odd_server import Http, tools

SECRET = "tok-0123456789"


def odd(*args, lists=None, **more):
    args = ["-S", odd_server.__file__, json.dumps(lists or {}), *args]
    return {"command": sys.executable, "args": args, "allow": True} | more


def mount(harness, **servers):
    harness.mount("mcp-client", {"servers": servers})


def about(harness, server="t"):
    return json.loads(harness.call(f"mcp__{server}__about").value)


def test_a_process_is_started_again_three_times_and_no_call_is_repeated(
    harness, tmp_path, capsys, monkeypatch
):
    relay, hung_up = Unconfined._relay, asyncio.Event()

    async def relay_and_tell(*args):
        await relay(*args)
        hung_up.set()

    monkeypatch.setattr(Unconfined, "_relay", relay_and_tell)
    mount(harness, t=odd())
    os.kill(pid := about(harness)["pid"], signal.SIGKILL)
    harness.run(asyncio.wait_for(hung_up.wait(), 60))
    assert about(harness)["pid"] != pid  # it died between two calls, so none is lost
    assert "starting the MCP server 't' again" in capsys.readouterr().err

    errors = [harness.call("mcp__t__die", {"note": str(tmp_path / "note")}).error for _ in range(5)]
    assert {each.code for each in errors} == {"MCP_UNAVAILABLE"}
    assert ["outcome is unknown" in each.message for each in errors] == [True] * 3 + [False] * 2
    assert "the call was not made: it has had 3 restarts" in errors[-1].message
    assert (tmp_path / "note").read_text() == "ran\n" * 3


@pytest.mark.parametrize("when_lost", [(404, ""), (400, "Bad Request: No valid session ID")])
def test_a_lost_session_is_renewed_and_only_a_call_that_did_not_run_is_repeated(harness, when_lost):
    with Http() as http:
        mount(harness, t={"url": http.url, "allow": True})
        http.session, http.when_lost = "second", when_lost
        large = base64.b64encode(bytes(2**20)).decode()
        image = {"type": "image", "mimeType": "image/png", "data": large}
        result = harness.call("mcp__t__answer", {"content": [image]})
        assert result.content[1:] == (ImageBlock("image/png", large),)
        assert (http.served.count("initialize"), http.served.count("tools/call")) == (2, 1)

        http.faults += [(500, ""), (400, "bad arguments"), (200, ": no answer\n\n")]
        codes = [harness.call("mcp__t__about").error.code for _ in range(3)]
        assert codes == ["MCP_ERROR", "MCP_ERROR", "MCP_UNAVAILABLE"]
        assert (http.served.count("initialize"), http.served.count("tools/call")) == (2, 4)


def test_an_empty_cursor_is_followed_even_where_it_was_meant_as_the_end(harness):
    first = {"tools/list None": tools("a", nextCursor="")}
    seconds = {
        "more": tools("b"),
        "again": tools("a", nextCursor=""),
        "nothing": tools(nextCursor=""),
        "refuses": None,
    }
    broken = {"prompts/list None": {"prompts": 5}, "resources/list None": None}
    lists = {name: first | broken | {"tools/list ": page} for name, page in seconds.items()}
    mount(harness, **{name: odd(lists=each) for name, each in lists.items()})
    assert set(harness.ctx.tools.owners()) == {"mcp__more__b", *(f"mcp__{x}__a" for x in seconds)}


def test_a_pattern_that_python_cannot_read_is_told_and_left_to_the_server(harness):
    def string(pattern):
        return {"type": "string", "pattern": pattern}

    properties = {
        "pattern": string(r"^\p{L}+$"),
        "either": {"oneOf": [string(r"^(?<y>\d{4})$"), string("^[[:alpha:]]$")]},
        "keyed": {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
        "other": {"not": string(r"\p{N}")},
        "plain": string("^a$"),
    }
    tool = {"name": "find", "inputSchema": {"type": "object", "properties": properties}}
    tool["outputSchema"] = tool["inputSchema"]
    mount(harness, t=odd(lists={"tools/list None": {"tools": [tool]}}))
    fitting = {"pattern": "é", "either": "2026", "keyed": {"É": 1}, "other": "x", "plain": "a"}
    assert harness.call("mcp__t__find", fitting).value == "ran"
    assert harness.call("mcp__t__find", {"plain": "b"}).error.code == "INVALID_ARGS"
    told = harness.ctx.tools.schemas()[0]["parameters"]["properties"]["pattern"]
    assert told == {"type": "string", "description": r"Must match the pattern ^\p{L}+$"}


LONG = "x" * 200


@pytest.mark.parametrize(
    ("texts", "structured", "added"),
    [
        (["2 rows"], {"rows": [1, 2]}, ['{"rows": [1, 2]}']),
        (["1"], {"ok": True}, ['{"ok": true}']),
        (["none"], {"result": []}, ['{"result": []}']),
        ([LONG], {"text": LONG, "n": 1}, ['{"text": "[as above]", "n": 1}']),
        (['{\n "b": "\\u00e9", "a": 1}'], {"a": 1, "b": "é"}, []),
        (['Found:\n```\n{"a":1,\n"b":"é"}\n```'], {"a": 1, "b": "é"}, []),
        (["hi"], {"result": "hi"}, []),
        (["1", '{"a": 2}'], {"result": [1, {"a": 2}]}, []),
    ],
)
def test_structured_content_is_shown_unless_the_text_has_it(texts, structured, added):
    parts = [TextContent(type="text", text=each) for each in texts]
    assert read_content(parts, structured).text == "\n".join(texts + added)


def test_resources_are_listed_freely_and_read_with_approval(harness):
    mount(harness, t=odd(allow=False), u=odd(lists={"tools/list None": tools("resources")}))
    listed = harness.call("mcp__t__resources").value
    assert listed == 'a://1 | one\n[more with the cursor "2"]'
    assert harness.call("mcp__t__resources", {"cursor": "2"}).value == "a://2 | two"
    assert harness.call("mcp__t__resources", {"uri": "a://1"}).error.code == "DENIED"
    read = harness.call("mcp__u__resources_", {"uri": "a://1"})
    assert read.content[1] == ImageBlock("image/png", "AAAA")
    assert harness.call("mcp__u__resources").value == "ran"


def test_a_prompt_is_a_command(harness):
    def expand(line):
        return harness.run(harness.ctx.commands.expand(line, harness.agent()))

    mount(harness, t=odd())
    assert harness.ctx.commands.list()["t:greet"] == "who"
    assert expand("/mcp__t__greet O'Neil").endswith("user: Greet O'Neil\n\nassistant: Gladly")
    with pytest.raises(DshError, match="needs who"):
        expand("/t:greet")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("", {}),
        ('"New York" NY', {"a": "New York", "b": "NY"}),
        ("b='x y' one", {"a": "one", "b": "x y"}),
        ("go it's\n  x=1", {"a": "go", "b": "it's\n  x=1"}),
        ("x=1", {"a": "x=1"}),
        ("two words b=2", {"a": "two words", "b": "2"}),
    ],
)
def test_a_prompts_arguments_go_by_name_or_by_place(text, values):
    assert arguments_in(text, ["a", "b"]) == values


def test_an_entry_works_as_it_was_pasted(harness, monkeypatch, capsys):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    monkeypatch.setenv("PLACE", "${HOME}")
    env = {"A": "${UNSET:-}", "B": "${UNSET:-b}", "C": "${env:PLACE}", "D": "${SHOP_TOKEN}"}
    args = ["${workspaceFolder}", "${PLACE}", "Key:${D}", "-c", "echo ${mine}"]
    with Http() as http:
        monkeypatch.setenv("ADDRESS", http.url)
        mount(
            harness,
            t=odd(*args, type="stdio", env=env, disabled=False, autoApprove=[]),
            literal=odd(*args, env=env, placeholders=False),
            web={"type": "streamable-http", "url": "${ADDRESS}"},
            off=odd(disabled=True),
            unset=odd(env={"A": "${UNSET}"}),
            asks=odd(env={"A": "${input:api-key}"}),
        )
    seen, literal = about(harness), about(harness, "literal")
    assert [seen["env"][x] for x in env] == ["", "b", "${HOME}", "[redacted: SHOP_TOKEN]"]
    assert seen["argv"] == [str(harness.workspace), "${HOME}", *args[2:]]
    assert (literal["argv"], literal["env"]["A"]) == (args, env["A"])
    assert {name.split("__")[1] for name in harness.ctx.tools.owners()} == {"t", "literal", "web"}
    warnings = capsys.readouterr().err
    assert "UNSET is not set" in warnings and "does not ask for values" in warnings
