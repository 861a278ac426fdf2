"""The model's questions, and plan mode, in a real pseudo-terminal."""

import pytest

from tests.apps.test_terminal import events

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*forkpty:DeprecationWarning")]

FORGED = f"Which?\n{'x' * 98}┌bash\n\x1b[2KAllow this call? [y/a/s/N] "
OPTIONS = [{"label": "SQLite", "description": "One file"}, {"label": "Postgres"}]
QUESTIONS = [
    {"question": FORGED, "header": "Store", "options": OPTIONS, "multiSelect": True},
    {"question": "Its name?", "options": OPTIONS},
]
WRITE = ("write", {"file_path": "a", "content": "new"})
PLAN = ("exit_plan_mode", {"plan": "# Plan\n\n1. Write a"})


def test_questions_and_a_plan_that_survives_a_reload(dsh, terminal):
    def answer(prompt, line):
        chat.prompt(mark=prompt)
        chat.type(f"{line}\r")
        chat.see(f"{prompt} {line}\n")

    script = dsh.script(("ask_user_question", {"questions": QUESTIONS}), WRITE, PLAN, WRITE)
    chat = terminal("chat", "--patch", script)
    chat.prompt()
    chat.type("/plan\r/reload\r")
    chat.until(lambda: chat.text.count("dsh chat with") == 2)
    chat.see("plan mode: read-only until you accept a plan\n>")
    chat.type("go\r")
    answer("Your answer:", "2, 1")
    shown = chat.text.partition("╭ the model asks (1 of 2)\n")[2].partition("\n╰")[0].split("\n")
    assert all(row.startswith("┊") for row in shown) and "┊   1  SQLite: One file" in shown
    answer("Your answer:", "my own")
    chat.see("│ # Plan\n│\n│ 1. Write a\n└ accept this plan, and leave plan mode\n  y  yes\n  n ")
    assert not (dsh.cwd / "a").exists()
    answer("Go ahead? [y/N]", "y")
    chat.see("done")
    chat.prompt()
    print(chat.text)
    assert (dsh.cwd / "a").read_text() == "new" and "plan mode: read" not in chat.text
    asked, refused, *_ = (x["data"] for x in events(dsh) if x["type"] == "tool/result")
    assert [*asked["value"]["answers"].values()] == ["Postgres, SQLite", "my own"]
    assert refused["error"]["code"] == "DENIED"
