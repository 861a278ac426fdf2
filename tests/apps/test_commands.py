"""Slash commands, in a real terminal."""

import json

from tests.apps.test_headless import reporter
from tests.builtin.skills.support import skill
from tests.support.packages import project, wheel

HELLO = """
inject = ["commands"]

def apply(ctx):
    ctx.commands.register("hello", lambda text, agent: f"WORD to {text}", help="Greet someone")
    ctx.commands.register("broken", lambda text, agent: 1 / 0)
"""


def ask(chat, line, answer):
    chat.prompt()
    chat.type(f"{line}\r")
    chat.see(answer)


def asked(dsh):
    [log] = dsh.home.glob("sessions/*.jsonl")
    events = map(json.loads, log.read_text().splitlines())
    return [x["data"]["content"][0]["text"] for x in events if x["type"] == "user/message"]


def test_help_tab_unknown_commands_paths_model_and_undo(dsh, terminal):
    dsh("plugin", "add", wheel(dsh.root, "a", code=HELLO))
    write = ("write", {"file_path": "f", "content": "x"})
    chat = terminal("chat", "--patch", dsh.script(write), *reporter(dsh)[:2])
    ask(chat, "/help", "Greet someone")
    assert all(f"\n/{name} " in chat.text for name in ("exit", "model", "undo", "reload"))
    chat.prompt()
    chat.type("/hell\t")
    chat.prompt("/hello")
    chat.type(" you\r")
    chat.see("WORD to you")
    ask(chat, "/helo", "there is no command /helo (did you mean '/hello'?)")
    ask(chat, "/broken", "/broken of row 'a' (a) failed: ZeroDivisionError")
    ask(chat, "/etc/hosts is wrong", "tokens:")
    assert (dsh.cwd / "f").exists()
    ask(chat, "/undo", "Undid turn 1")
    ask(chat, "/model nowhere/x", "no adapter serves")
    ask(chat, "/model reporter/other", "\nreporter/other")
    ask(chat, "who?", '["other"')
    ask(chat, "/exit", "Go on with")
    assert chat.status() == 0 and not (dsh.cwd / "f").exists()
    assert asked(dsh)[::2] == ["/etc/hosts is wrong", "who?"]


def test_reload_takes_up_changes_in_the_same_conversation_unless_they_would_not_boot(dsh, terminal):
    source = project(dsh.root / "source", "a", code=HELLO) / "src/a/__init__.py"
    dsh("plugin", "add", "-e", dsh.root / "source")
    chat = terminal(
        "chat", "--patch", dsh.script(final_text="answered"), "--permission", "read-only"
    )
    ask(chat, "first", "answered")
    source.write_text("import not_there")
    ask(chat, "/reload", "nothing was reloaded")
    assert "not_there" in chat.text.replace("\n", "")
    ask(chat, "/hello you", "WORD to you")
    source.write_text(HELLO.replace("WORD", "Ahoy"))
    dsh(
        "plugin",
        "add",
        wheel(dsh.root, "b", code=HELLO.replace("hello", "new").replace("broken", "x")),
    )
    ask(chat, "/reload", "Resumed")
    ask(chat, "/hello again", "Ahoy to again")
    ask(chat, "/new friends", "WORD to friends")
    chat.prompt()
    chat.type("second\r")
    chat.until(lambda: asked(dsh) == ["first", "second"])
    ask(chat, "/exit", "Go on with")
    assert chat.status() == 0


def test_a_skill_is_a_command_that_displaces_none_and_is_shown_as_text(dsh, terminal):
    skills = dsh.cwd / ".agents/skills"
    skill(skills, "exit", '"Not the exit \\e[2J\\e]0;title\\a' + " and so on" * 20 + ' END"')
    chat = terminal("chat", "--patch", dsh.script(final_text="Did it"))
    ask(chat, "/help", "/workspace:exit  Not the exit \\x1b[2J\\x1b]0;title\\x07 and so on")
    assert "END" not in chat.text and b"\x1b]0;" not in chat.raw
    ask(chat, "/help workspace:exit", "END")
    skill(skills, "greet", body="Greet $1 in $2: $ARGUMENTS")  # while the chat runs
    chat.prompt()
    chat.type("/workspace:g\t")
    chat.prompt("/workspace:greet")
    chat.type(" 'A B' French\r")
    chat.see("Did it")
    ask(chat, "/exit", "Go on with")
    [message] = asked(dsh)
    assert chat.status() == 0 and message.endswith("\n\nGreet A B in French: 'A B' French")


def test_files_new_sessions_and_the_reports(dsh, terminal):
    (dsh.cwd / "my notes.md").write_text("NOTED")
    chat = terminal("chat", "--patch", dsh.script(final_text="It is **done**"))
    chat.prompt()
    chat.type("first @not")
    chat.see("Tab my notes.md\n> first @not")
    # A terminal that narrows may wrap these rows again, which moves no row above the cursor.
    chat.until(lambda: chat.screen.display[chat.screen.cursor.y].startswith("Tab"))
    chat.type("\t\r")
    chat.see("● read my notes.md\nIt is done\n")
    assert "NOTED" in asked(dsh)[0] and asked(dsh)[1] == 'first @"my notes.md" '
    [first] = dsh.home.glob("sessions/*.jsonl")
    ask(chat, "/clear", f"/resume {first.stem} goes back")
    ask(chat, "/usage", "No tokens are used yet.")
    ask(chat, "/resume 7", "no session was listed as 7")
    ask(chat, "/resume", f" 1  {first.stem}")
    ask(chat, "/resume 1", f"Resumed {first.stem} after turn 1")
    ask(chat, "second\r/usage", "Session (2 turns)")
    ask(chat, "/plugins", "runs with all your rights")
    assert asked(dsh)[-1] == "second"  # and the empty session is gone
    ask(chat, "/clear\r/plan\r/clear", "This is a new session, still in plan mode")
    ask(chat, "/resume 1", "It is not in plan mode")
    ask(chat, "/exit", f"--resume {first.stem}")
    assert chat.status() == 0


def test_a_dumb_terminal_gets_no_escape_code(dsh, terminal):
    chat = terminal("chat", "--patch", dsh.script(final_text="# Done\n```sh\nls\n```"), TERM="dumb")
    ask(chat, "go", "> go\n# Done\n─── sh\nls\n───\n")
    ask(chat, "/exit", "Go on with")
    assert chat.status() == 0 and b"\x1b" not in chat.raw
