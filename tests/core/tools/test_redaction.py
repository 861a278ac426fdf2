"""A key that a tool's output happens to hold reaches no log, terminal or model."""

import pytest

from dsh import ToolError
from dsh.core.keys import KeyStore
from tests.core.helpers import add_tool

KEY = "sk-0123456789abcdef"


@pytest.mark.parametrize("name", ["STORED", "ASKED_FOR", "UNUSED_API_KEY"])
def test_keys_are_taken_out_of_values_content_and_errors(harness, monkeypatch, name):
    def fail(args, call):
        raise ToolError(f"refused {KEY}")

    if name == "STORED":
        KeyStore(harness.home).put(name, KEY)
    else:
        monkeypatch.setenv(name, f"{KEY}\n")
    harness.ctx.credentials.get("ASKED_FOR")
    add_tool(harness, lambda args, call: {KEY: [f"a{KEY}z", 1]})
    add_tool(harness, fail, name="fail")
    turn, mark = harness.turn(calls=[("probe", {}), ("fail", {})]), f"[redacted: {name}]"
    assert turn.results[0]["value"] == {mark: [f"a{mark}z", 1]}
    assert turn.results[1]["error"]["message"] == f"refused {mark}"
    assert KEY not in turn.session.path.read_text()


def test_a_stand_in_for_a_key_and_a_damaged_store_change_nothing(harness, monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "ollama")
    harness.ctx.credentials.directory.mkdir()
    (harness.ctx.credentials.directory / "keys.json").write_text("{")
    add_tool(harness, lambda args, call: "ollama serve")
    assert harness.call("probe").text == "ollama serve"


def test_a_file_that_holds_a_key_is_shown_without_it_and_keeps_it(dsh):
    (dsh.cwd / ".env").write_text(f"KEY={KEY}\nA=1\n")
    line, file = "KEY=[redacted: DEEPSEEK_API_KEY]", {"file_path": ".env"}
    run = dsh.turn(
        ("bash", {"command": "cat .env", "description": "Look"}),
        ("read", file),
        ("write", file | {"content": f"{line}\nA=2\n"}),
        ("edit", file | {"old_string": line, "new_string": ""}),
        ("edit", file | {"old_string": "A=1", "new_string": "A=3"}),
        env={"DEEPSEEK_API_KEY": KEY},
    )
    shown, read, rewritten, missed, edited = run.results
    assert shown["value"]["stdout"] == f"{line}\nA=1\n" and read["value"]["lines"][0] == line
    assert "would destroy it" in rewritten["error"]["message"]
    assert "stands for a key" in missed["error"]["message"]
    assert line in edited["value"]["diff"] and KEY not in run.stdout + run.stderr
    assert (dsh.cwd / ".env").read_text() == f"KEY={KEY}\nA=3\n"
