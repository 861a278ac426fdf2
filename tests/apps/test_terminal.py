"""`dsh chat` and one-shot progress, in a real pseudo-terminal."""

import json
import signal

import pytest

from tests.builtin.sandbox.support import need
from tests.core.helpers import assert_balanced

# The other thread is pytest-xdist's, and the child does nothing but exec.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
QUESTION = "Allow this call? [y/a/s/N]"
ECHO = """
    import asyncio
    import os
    import time
    import dsh

    inject = ["llm"]

    class Echo(dsh.LlmAdapter):
        failed = False

        async def stream(self, options):
            said = options.messages[-1].text
            if said == "flaky" and not self.failed:
                self.failed = True
                yield dsh.Finish("error", dsh.LlmFailure("BUSY", "server busy", True, 0.01))
            if said == "fail":
                raise ValueError("no luck")
            yield dsh.ReasoningDelta(0, "thinking")
            yield dsh.TextDelta(1, f"heard {said!r}")
            if said == "hang":
                await asyncio.sleep(120)
            while said == "wait" and not os.path.exists("go"):
                await asyncio.sleep(0.05)
            if said == "block":
                time.sleep(120)
            yield dsh.BlockEnd(1, dsh.TextBlock(f"heard {said!r} as {len(options.messages)}"))
            yield dsh.Usage(1200, 34, 1000)
            yield dsh.Finish("stop")

    def apply(ctx):
        ctx.llm.register_adapter(["echo"], Echo())
"""


@pytest.fixture
def echo(dsh):
    dsh.write("echo.py", ECHO)
    return ["--patch", dsh.write("echo.yml", "- {id: echo, name: ./echo.py}"), "--model", "echo/1"]


def events(dsh):
    [log] = dsh.home.glob("sessions/*.jsonl")
    return [json.loads(line) for line in log.read_text().splitlines()[1:]]


def say(chat, keys, answer):
    chat.prompt()
    chat.type(f"{keys}\r")
    chat.see(answer)


def leave(chat):
    chat.prompt()
    chat.type(CTRL_D)
    assert chat.status() == 0


def test_a_conversation_streams_is_edited_and_resumes_with_its_history(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, f"helo{LEFT}l", "thinking\nheard 'hello' as 1\ntokens: 1,200 in (1,000 cached), 34")
    assert b"\x1b[2mthinking" in chat.raw
    say(chat, "two\x1b\rlines", "heard 'two\\nlines' as 3")
    leave(chat)
    assert (dsh.home / "chat-history").stat().st_mode & 0o777 == 0o600

    chat = terminal("chat", *echo, "--resume", chat.text.split()[-1])
    chat.see("after turn 2:\n> two ↵ lines")
    say(chat, UP, "heard 'two\\nlines' as 5")
    leave(chat)


def test_ctrl_c_errors_and_retries_leave_the_chat_running(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, "hang", "heard 'hang'")
    chat.type(f"typed ahead{CTRL_C}")
    chat.see("heard 'hang'\nInterrupted.")
    chat.prompt("typed ahead")
    chat.type(CTRL_C)
    say(chat, "fail", "dsh: error: ValueError: no luck")
    say(chat, "flaky", "heard 'flaky'")
    assert "retry 1 in" in chat.text
    assert "server busy" in chat.text
    leave(chat)
    assert_balanced(events(dsh))
    endings = [e["data"]["reason"]["kind"] for e in events(dsh) if e["type"] == "turn/end"]
    assert endings == ["aborted", "error", "completed"]


def test_ctrl_c_reaches_a_plugin_that_blocks_the_event_loop(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, "block", "heard 'block'")
    chat.type(CTRL_C)
    chat.see("Interrupted.")
    say(chat, "again", "heard 'again' as 3")
    leave(chat)
    assert_balanced(events(dsh))


def test_sigterm_ends_the_program_and_restores_the_terminal(dsh, terminal, echo):
    chat = terminal("chat", *echo)
    say(chat, "hang", "heard 'hang'")
    assert not chat.child.getecho()
    chat.child.kill(signal.SIGTERM)
    assert (chat.status(), chat.child.getecho()) == (130, True)
    assert_balanced(events(dsh))


def test_a_chat_with_no_message_leaves_no_session(dsh, terminal, echo):
    leave(terminal("chat", *echo))
    assert not list(dsh.home.glob("sessions/*"))


def test_calls_diffs_and_output_are_shown_as_text(dsh, terminal):
    (dsh.cwd / "a.py").write_text("x = 1\n")
    script = dsh.script(
        ("read", {"file_path": "a.py"}),
        ("edit", {"file_path": "a.py", "old_string": "1", "new_string": "2"}),
        ("bash", {"command": r"printf '\033[2J\377\n'; exit 3", "description": "Clear"}),
        final_text="all \x1b]0;title\x07 done",
    )
    chat = terminal("chat", "--patch", script)
    say(chat, "go", r"all \x1b]0;title\x07 done")
    for line in ("● read a.py", "● edit a.py", "● bash printf", r"  \x1b[2J", "  exit 3"):
        assert f"\n{line}" in chat.text
    assert (chat.colour("-x = 1"), chat.colour("+x = 2")) == ("red", "green")


# A title, a bell, a C1 CSI, a backspace, and two that Python takes for the end of a line.
CONTROLS = "\x1b]0;t\x07\x9b2J\x08\x0b\x1c"
AS_TEXT = r"\x1b]0;t\x07\x9b2J\x08\x0b\x1c"
NAMING = f"""
    import dsh

    inject = ["commands", "tools"]

    def apply(ctx):
        ctx.commands.register("name", lambda text, agent: "it is " + {CONTROLS!r})
        odd = [dsh.PromptCommand([f"odd{{n}}" + {CONTROLS!r}], lambda t, a: "") for n in "12"]
        ctx.commands.offer(lambda: odd)
        ask = dsh.Ask("why" + {CONTROLS!r}, always=("this\\nFORGED",))
        ctx.tools.guard(lambda call: ask if call.name == "write" else None)
"""


def has_controls(raw):
    return any(each.encode() in raw for each in ("\x1b]", "\x07", "\x9b", "J\x08", "\x0b", "\x1c"))


def test_control_bytes_are_shown_as_text_wherever_they_come_from(dsh, terminal):
    name = f"a{CONTROLS}.txt"
    dsh.write("naming.py", NAMING)
    job = {"command": f"sleep 600 # {CONTROLS}", "description": "x", "run_in_background": True}
    script = dsh.script(
        ("read", {"file_path": name}),
        ("write", {"file_path": name, "content": CONTROLS}),
        ("bash", {"command": "ls; cat a*", "description": CONTROLS}),
        ("bash", job),
        ("todo_write", {"todos": [{"content": CONTROLS, "status": "pending"}]}),
        (CONTROLS, {CONTROLS: 1}),
    )
    script.write_text(json.dumps(json.loads(script.read_text())))  # YAML takes them only escaped
    options = [
        "--patch",
        script,
        "--patch",
        dsh.write("naming.yml", "- {id: n, name: ./naming.py}"),
    ]
    chat = terminal("chat", *options)
    say(chat, "go", QUESTION)
    assert f"file_path: a{AS_TEXT}.txt" in chat.text and "\nFORGED" not in chat.text
    chat.type("y\r")
    chat.see("\ndone\n")
    chat.see("job 1 is running")
    say(chat, "/jobs", "1  running  sleep 600")
    say(chat, "/name", "it is")
    chat.see(f"it is {AS_TEXT}")
    say(chat, "/help", "/odd2")
    chat.type("/od\t\t\t\x15")
    say(chat, "!ls", "The model gets this")
    leave(chat)
    assert not has_controls(chat.raw)

    (dsh.cwd / name).unlink()
    watched = terminal("run", *options, "go")
    assert watched.status() == 0 and not has_controls(watched.raw)
    piped = dsh("run", *options, "go").stderr  # as into `tee`, or the log of a CI job
    assert AS_TEXT in piped and not has_controls(piped.encode())


@pytest.mark.parametrize("keys", ["y\r", "\r", CTRL_D, CTRL_C])
def test_approval_shows_the_whole_call_and_ignores_type_ahead(dsh, terminal, keys):
    content = "x" * 150 + "end\n\x1b[1A\rhidden"
    script = dsh.script(("write", {"file_path": "a.txt", "content": content}))
    chat = terminal("chat", "--permission", "read-only", "--patch", script)
    say(chat, "go\ry", "needs your approval")
    chat.see(QUESTION)
    assert chat.text.endswith(QUESTION)
    assert "xend\n│ +\\x1b[1A\n│ +hidden" in chat.text
    assert "\n» y\n" in chat.text
    chat.type(keys)
    chat.prompt()
    [result] = [event["data"] for event in events(dsh) if event["type"] == "tool/result"]
    assert result.get("error", {}).get("code") == (None if keys == "y\r" else "DENIED")
    assert (dsh.cwd / "a.txt").exists() == (keys == "y\r")
    assert ("Interrupted." in chat.text) == (keys == CTRL_C)


def test_chat_without_a_terminal_is_refused(dsh):
    assert "needs a terminal" in dsh("chat", code=1).stderr


def test_a_one_shot_run_shows_progress_and_its_answer_once(terminal, echo):
    run = terminal("run", *echo, "hi", NO_COLOR="1")
    assert run.status() == 0
    assert run.text == "thinking\nheard 'hi' as 1\ntokens: 1,200 in (1,000 cached), 34 out"
    assert b"\x1b" not in run.raw


def test_progress_stays_out_of_a_redirected_stdout(dsh, terminal, echo):
    run = terminal("run", *echo, "hi", shell='exec "$@" > answer')
    assert (run.status(), (dsh.cwd / "answer").read_text()) == (0, "heard 'hi' as 1\n")
    assert run.text.startswith("thinking\n")


def test_a_connection_asks_at_once_and_the_question_ends_with_its_command(dsh, terminal):
    need("bubblewrap")
    fetch = {"command": "curl -s first.test", "description": "x"}
    hurried = {"command": "curl -s -m 2 second.test", "description": "x"}
    chat = terminal("chat", "--patch", dsh.script(("bash", fetch), ("bash", hurried)))
    say(chat, "go", QUESTION)
    assert "the command is connecting to first.test" in chat.text
    chat.type("n\r")
    chat.see("the command is connecting to second.test")
    chat.see("\ndone\n")
    leave(chat)
    first, second = (x["data"]["value"]["note"] for x in events(dsh) if x["type"] == "tool/result")
    assert "the user declined" in first and 'hosts: ["second.test"]' in second
