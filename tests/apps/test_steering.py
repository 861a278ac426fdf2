"""What is typed while a turn runs, and `!COMMAND`, in a real pseudo-terminal."""

import pytest

from dsh import Always, Deny
from dsh.builtin.apps.chat.input_queue import is_message
from dsh.builtin.apps.chat.questions import answer_in
from tests.apps.test_terminal import CTRL_C, QUESTION, UP, echo, events, leave, say
from tests.core.helpers import assert_balanced

__all__ = ["echo"]
pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")

WAIT = "echo one; echo two >&2; until [ -e go ]; do sleep 0.05; done"
WAITING = ("bash", {"command": WAIT, "description": "Wait"})


def messages(dsh):
    """Who said what, in order."""
    kinds = ("user/message", "assistant/message", "tool/result")
    said = [(x["type"], x["data"]) for x in events(dsh) if x["type"] in kinds]
    return [
        (
            data.get("origin", kind.split("/")[0]),
            "".join(x["text"] for x in data["content"] if x["type"] == "text"),
        )
        for kind, data in said
    ]


def test_typing_is_shown_and_reaches_the_next_step_and_commands_wait(dsh, terminal):
    chat = terminal("chat", "--patch", dsh.script(WAITING, ("glob", {"pattern": "go"})))
    say(chat, "start", "\n  one\n  two\n")
    chat.type("/model\ruse tabs\r\x1b[200~pasted\rblock\x1b[201~\rhalf a li")
    chat.see("step: use tabs\nat the next step: pasted ↵ block\nafterwards: /model\n» half a li")
    (dsh.cwd / "go").touch()
    chat.see("> /model\nlab-scripted/")
    chat.prompt("half a li")
    assert "  two\n» use tabs\n» pasted\n  block\n● glob go\n" in chat.text
    assert "next step" not in chat.text and chat.text.count("  one\n") == 1
    said = messages(dsh)
    assert said[3:5] == [("user", "use tabs"), ("user", "pasted\nblock")]
    assert [who for who, _ in said[5:]] == ["assistant", "tool", "assistant"]
    assert_balanced(events(dsh))


def test_ctrl_c_gives_back_what_was_typed_and_keeps_what_was_seen(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, "hang", "heard 'hang'")
    chat.type(f"not that\r!touch ran\rbut{CTRL_C}")
    chat.prompt("not that\n  but")
    assert "Not run (Up brings it back): !touch ran" in chat.text
    chat.type("\r")
    chat.see("heard 'not that\\nbut' as 3")
    chat.type(UP * 3)
    chat.prompt("!touch ran")
    chat.type(CTRL_C)
    leave(chat)
    cut = "heard 'hang'\n\n[cut: the user interrupted this answer here]"
    assert messages(dsh)[1] == ("assistant", cut) and not (dsh.cwd / "ran").exists()
    assert "as 5" in dsh("run", *echo, "--continue", "more").stdout


def test_a_message_typed_during_the_last_answer_gets_a_step_of_its_own(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, "wait", "heard 'wait'")
    chat.type("and this\r")
    chat.see("at the next step: and this")
    (dsh.cwd / "go").touch()
    chat.see("heard 'wait' as 1\n» and this\nthinking\nheard 'and this' as 3\ntokens: 2,400")


def test_neither_an_entered_yes_nor_the_end_of_a_sentence_answers_a_question(dsh, terminal):
    write = ("write", {"file_path": "a.txt", "content": "new\n"})
    chat = terminal("chat", "--permission", "read-only", "--patch", dsh.script(WAITING, write))
    say(chat, "start", "\n  two\n")
    chat.type("yes\rkeep it sh")
    chat.prompt("keep it sh", "»")
    (dsh.cwd / "go").touch()
    chat.see(f"your line is kept: keep it sh\n{QUESTION}")
    chat.type("ort\r")
    chat.prompt("keep it short", "»")
    chat.see(f"your line is kept: keep it short\n{QUESTION}")
    chat.type("\r")
    chat.prompt("keep it short", "»")
    chat.type("\r")
    chat.until(lambda: chat.text.endswith(f"step: keep it short\n{QUESTION}"))
    chat.type("is it\ry\r")
    chat.until(lambda: chat.text.endswith(f"step: y\n{QUESTION}"))
    chat.type("n use b.txt\r")
    chat.prompt()
    said = messages(dsh)
    assert said[3] == ("user", "yes") and said[5][1].endswith("The user says: use b.txt")
    assert [text for _, text in said[6:9]] == ["keep it short", "is it", "y"]
    assert not (dsh.cwd / "a.txt").exists()


def test_the_users_own_command_is_shared_without_secrets_and_bounded(dsh, terminal, echo):
    (dsh.cwd / ".env").write_text("DB_PASSWORD=hunter2-Xq81-zzTop\n")
    chat = terminal("chat", "--permission", "read-only", *echo)
    say(chat, "!cat .env; touch made; exit 3", "DB_PASSWORD=[redacted: DB_PASSWORD]\nexit 3")
    say(chat, "!printf 'x%.0s' {1..500000} | fold -w 9000 | tr x '\\r'; echo end", "\nend\n")
    say(chat, "!echo begun; sleep 100", "\n  begun\n")
    chat.type(CTRL_C)
    chat.see("\nbegun\nInterrupted.")
    say(chat, "!", "there is no command after the !")
    say(chat, "why?", "heard 'why?' as 4")
    (_, first), (_, long), cut, *_ = messages(dsh)
    assert first.endswith("exit 3\nDB_PASSWORD=[redacted: DB_PASSWORD]\n[exit code 3]")
    assert len(long) < 40_000 and (dsh.cwd / "made").exists()
    assert cut[0] == "shell" and cut[1].endswith("begun\n[cut: the user interrupted the command]")


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        (" Y ", True),
        ("always", Always()),
        ("s", Always(saved=True)),
        ("save the tests for later", None),
        ("", False),
        ("No", False),
        ("n, use rebase", Deny("use rebase")),
        ("no need to push", Deny("no need to push")),
        ("yes, but not the tests", None),
        ("a test is missing", None),
        ("now run it", None),
    ],
)
def test_only_a_whole_answer_approves(line, answer):
    assert answer_in(line) == answer


def test_pasted_text_that_starts_with_a_bang_is_not_run():
    pasted = ["![logo](a.png)", "!!! note", "!= is wrong", "!pip install x\nimport x", " !ls"]
    assert all(map(is_message, pasted))
    assert not any(map(is_message, ["!ls", "! ls\n", "/undo"]))
