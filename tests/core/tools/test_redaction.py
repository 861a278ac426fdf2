"""A secret that a text happens to hold reaches no log, terminal or model."""

import json

import pytest

from dsh import ToolError, hide_secret
from dsh.core.keys import KeyStore
from tests.core.helpers import add_tool, calls, play, plugin, says, serve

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
    (harness.home / "keys").mkdir()
    (harness.home / "keys/keys.json").write_text("{")
    add_tool(harness, lambda args, call: "ollama serve")
    assert harness.call("probe").text == "ollama serve"


def test_a_file_that_holds_a_key_is_shown_without_it_and_keeps_it(dsh):
    (dsh.cwd / ".env").write_text(f"KEY={KEY}\nA=1\n")
    line, file = "KEY=[redacted: DEEPSEEK_API_KEY]", {"file_path": ".env"}
    run = dsh.turn(
        ("bash", {"command": "cat .env", "description": "Look"}),
        ("read", file),
        ("write", file | {"content": f"{line}\nA=2\n"}),
        ("edit", file | {"old_string": f"{line}\nA=2", "new_string": f"A=3\n{line}"}),
        env={"DEEPSEEK_API_KEY": KEY},
    )
    shown, read, rewritten, edited = run.results
    assert shown["value"]["stdout"] == f"{line}\nA=1\n" and read["value"]["lines"][0] == line
    assert not rewritten["is_error"]
    assert line in edited["value"]["diff"] and KEY not in run.stdout + run.stderr
    assert (dsh.cwd / ".env").read_text() == f"A=3\nKEY={KEY}\n"


def echo(harness, value):
    undo = add_tool(harness, lambda args, call: value)
    try:
        return harness.call("probe").value
    finally:
        undo()


def test_an_ordinary_word_is_hidden_only_where_it_follows_its_name(harness, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:postgres@db/postgres")
    mark = "[redacted: OPENAI_API_KEY]"
    for text, shown in {
        '<input placeholder="Search"> a placeholder': None,
        "OPENAI_API_KEY=placeholders": None,
        "OPENAI_API_KEY=placeholder\n": f"OPENAI_API_KEY={mark}\n",
        "{'OPENAI_API_KEY': 'placeholder'}": f"{{'OPENAI_API_KEY': '{mark}'}}",
        "postgres://app:postgres@db/postgres": "postgres://app:[redacted: password]@db/postgres",
    }.items():
        assert echo(harness, text) == (shown or text)
    assert echo(harness, {"OPENAI_API_KEY": "placeholder"}) == {"OPENAI_API_KEY": mark}


def test_a_secret_is_known_in_json_in_a_url_and_line_by_line(harness, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", 'p@ss"w0rd/9')
    monkeypatch.setenv("SIGNING_KEY", "MIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB")
    texts = [r"p@ss\"w0rd/9", "p%40ss%22w0rd%2F9", "2\tAQEFAASCBKcwggSjAgEAAoIB"]
    marks = {"[redacted: DB_PASSWORD]", "[redacted: DB_PASSWORD.2]", "2\t[redacted: SIGNING_KEY]"}
    assert set(echo(harness, texts)) == marks


def test_what_one_output_shows_to_be_a_secret_is_hidden_in_the_next(harness):
    assert echo(harness, "db:\n  password: Xk29fjs83Hq") == "db:\n  password: [redacted: password]"
    assert echo(harness, "login with Xk29fjs83Hq") == "login with [redacted: password]"


def test_a_password_that_the_model_made_up_is_not_kept_from_it(harness):
    add_tool(harness, lambda args, call: args["text"], parameters={"text": {"type": "string"}})
    text = 'login(password="Xk29fjs83Hq")'
    turn = play(harness, calls("probe", arguments=json.dumps({"text": text})), says("done"))
    assert turn.results[0]["value"] == text


def test_a_plugin_can_name_a_secret_of_its_own(harness):
    hide_secret("vault", "s3cond-thought")
    assert echo(harness, "a s3cond-thought") == "a [redacted: vault]"


def test_a_configs_secret_is_hidden_in_errors_warnings_and_a_plugins_events(harness, capsys):
    def apply(ctx, config):
        def fail(*args):
            raise ValueError(f"no login with {config['password']}")

        def log(args, call):
            call.session.append("mine/login", {"with": config["password"]})
            fail()

        add_tool(harness, log)
        ctx.on("session/event", fail)

    harness.mount(plugin(apply), {"password": "tr0ub4dor"})
    turn = harness.turn(calls=[("probe", {})])
    assert turn.results[0]["error"]["message"].endswith("no login with [redacted: password]")
    warnings = capsys.readouterr().err
    assert "no login with" in warnings
    assert "tr0ub4dor" not in warnings + turn.session.path.read_text()


def test_the_task_the_prompt_and_an_adapters_error_are_redacted(harness, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_TOKEN", KEY)
    harness.ctx.prompt.add("mine", f"deploy with {KEY}")
    model = serve(harness, says("ok"), [ValueError(KEY)])
    first = harness.turn(f"why does {KEY} fail?", model="canned/1")
    [request], mark = model.requests, "[redacted: GITHUB_TOKEN]"
    assert (request.system, request.messages[0].text) == (
        f"deploy with {mark}",
        f"why does {mark} fail?",
    )
    assert "the message holds a secret (GITHUB_TOKEN)" in capsys.readouterr().err
    assert harness.turn(model="canned/1", session=first.session).failure.message.endswith(mark)
    assert KEY not in first.session.path.read_text()


def bash(command):
    return "bash", {"command": command, "description": "test"}


def test_no_call_carries_a_mark_even_after_a_resume_but_other_marks_are_text(dsh):
    dsh.write("work/db.yml", "password: Xk29fjs83Hq\n")
    back = bash("cat > db.yml <<EOF\npassword: [redacted: password]\nEOF")
    escaped = bash(r"sed -i 's/\[redacted: password\]/x/' db.yml")
    about = ("write", {"file_path": "doc.md", "content": "a mark looks like [redacted: NAME]"})
    _, *refused, written = dsh.turn(bash("cat db.yml"), back, escaped, about).results
    refused += dsh.turn(back, args=["--continue"]).results
    assert [each["error"]["code"] for each in refused] == ["INVALID_ARGS"] * 3
    assert (dsh.cwd / "db.yml").read_text() == "password: Xk29fjs83Hq\n"
    assert written["value"]["created"]


def test_a_file_that_holds_a_secret_is_not_written_anew_without_it(dsh):
    dsh.write("work/.env", "DB_PASSWORD=Xk29fjs83Hq\nA=1\n")
    file = {"file_path": ".env"}
    _, write = dsh.turn(("read", file), ("write", file | {"content": "A=2\n"})).results
    assert "holds a secret" in write["error"]["message"]


@pytest.mark.parametrize("where", [".env", "services/api/.env.local", "../.env"])
def test_a_dot_env_value_is_redacted_without_its_name_and_a_test_still_gets_it(dsh, where):
    (dsh.cwd / where).parent.mkdir(parents=True, exist_ok=True)
    (dsh.cwd / where).write_bytes(b"\xef\xbb\xbfDB_PASSWORD=Xk29fjs83Hq\r\nPORT=5432\r\n")
    if where.startswith(".."):
        dsh("config", "set", "permissions", f"allowRead=[{dsh.cwd.parent / '.env'}]")
    values = f"cut -d= -f2 {where} | tr -d '\\r'"
    shown, used = dsh.turn(bash(values), bash(f"{values} | wc -c")).results
    assert shown["value"]["stdout"] == "[redacted: DB_PASSWORD]\n5432\n"
    assert used["value"]["stdout"].strip() == "17"


def test_a_cut_leaves_no_part_of_a_secret(dsh):
    secret = "Zq81xK29fjs83HqLm5Tt7Vw0"
    dsh.write("work/read", f"{'a ' * 990}{secret} end")
    dsh.write("work/grep", f"{secret} {'a ' * 44}needle {'a ' * 90}{secret}")
    dsh.write("work/bash", f"{'a ' * 4992}{secret} {'a ' * 9000}{secret} {'a ' * 9992}")
    steps = ("read", {"file_path": "read"}), ("grep", {"pattern": "needle"}), bash("cat bash")
    run = dsh.turn(*steps, env={"SOME_TOKEN": secret})
    assert all(" cut" in result["content"][0]["text"] for result in run.results)
    assert not any(secret[n : n + 6] in run.stdout for n in range(len(secret) - 5))
