"""A day's work in the chat, in a real pseudo-terminal: jobs, approvals, subagents, compaction."""

import json
import sys

import pytest

from tests.apps.test_steering import messages
from tests.apps.test_terminal import CTRL_C, QUESTION, leave, say
from tests.builtin.sandbox.support import git, need
from tests.support.namespaces import RIGHTS, available

pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")

# Each message that names a script starts it. A step is a text, or calls that are made together.
PLAYER = """
    import asyncio, itertools, json, os
    import dsh

    inject = ["llm"]

    class Player(dsh.LlmAdapter):
        context_window = 16000

        def __init__(self, scripts):
            self.scripts, self.playing, self.ids = scripts, {}, itertools.count()

        async def stream(self, options):
            said = [x.text for x in options.messages if x.role == "user"]
            if said[-1].startswith("Summarise") or "</transcript>" in said[-1]:
                while not os.path.exists("summarise"):
                    await asyncio.sleep(0.05)
                step = "In short, much was read."
            else:
                name = next(x for x in reversed(said) if x in self.scripts)
                step = next(self.playing.setdefault(name, iter(self.scripts[name])))
            if isinstance(step, str):
                yield dsh.TextDelta(0, step.format(said=said[-1]))
            for n, (tool, args) in enumerate([] if isinstance(step, str) else step):
                call = dsh.ToolCallBlock(f"c{next(self.ids)}", tool, json.dumps(args))
                yield dsh.BlockEnd(n, call)
            yield dsh.Finish("stop" if isinstance(step, str) else "tool-calls")

    def apply(ctx):
        with open(os.path.join(os.path.dirname(__file__), "scripts.json")) as file:
            ctx.llm.register_adapter(["player"], Player(json.load(file)))
"""


def playing(dsh, **scripts):
    dsh.write("player.py", PLAYER)
    dsh.write("scripts.json", json.dumps(scripts))
    return ["--patch", dsh.write("p.yml", "- {id: p, name: ./player.py}"), "--model", "player/1"]


def bash(command, **more):
    return [("bash", {"command": command, "description": "Run it", **more})]


def todos(*statuses):
    listed = [{"content": f"part {n}", "status": x} for n, x in enumerate(statuses, start=1)]
    return [("todo_write", {"todos": listed})]


def test_a_server_steering_one_approval_for_two_commits_undo_and_reload(dsh, terminal):
    need("bubblewrap")
    page = dsh.cwd / "page.txt"
    page.write_text("first page\n")
    git(dsh.cwd, "init", "-q")
    git(dsh.cwd, "config", "user.name", "A")
    git(dsh.cwd, "config", "user.email", "a@example.com")
    git(dsh.cwd, "add", ".")
    git(dsh.cwd, "commit", "-qm", "zero")
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/page.txt').read())"
    query = f'until {sys.executable} -c "{fetch}" 2>/dev/null; do sleep 0.1; done'
    model = playing(
        dsh,
        serve=[
            bash(f"{sys.executable} -m http.server -b 127.0.0.1 8123", run_in_background=True),
            bash(f"{query}; until [ -e {dsh.cwd}/.git/go ]; do sleep 0.05; done"),
            "You said: {said}",
        ],
        commit=[
            bash("echo second page > page.txt"),
            bash("git commit -qam one", gitWrite=True),
            bash("git commit -q --allow-empty -m two", gitWrite=True),
            bash(query),
            "Committed",
        ],
        again=[bash("git commit -qam three", gitWrite=True), "Committed again"],
    )
    chat = terminal("chat", *model)
    say(chat, "serve", "  b'first page\\n'\njob 1 is running")
    chat.type("be brief\r")
    chat.see("at the next step: be brief")
    (dsh.cwd / ".git/go").touch()
    chat.see("You said: be brief")

    say(chat, "commit", QUESTION)
    assert "a  always in this session: `git commit" in chat.text
    chat.type("a\r")
    chat.see("  b'second page\\n'\nCommitted")
    say(chat, "/undo", "Undid turn 2")
    assert page.read_text() == "first page\n"

    say(chat, "/reload", "Resumed")
    assert "Stopping job 1" in chat.text
    say(chat, "again", "Committed again")
    leave(chat)
    assert chat.raw.count(b"needs your approval") == 1
    assert git(dsh.cwd, "log", "--format=%s").split() == ["three", "two", "one", "zero"]
    assert ("user", "be brief") in messages(dsh)
    assert sum("which ended these jobs: 1 (" in text for _, text in messages(dsh)) == 1


def test_subagents_ask_one_at_a_time_by_name_and_ctrl_c_ends_them_all(dsh, terminal):
    def child(name):
        write = ("write", {"file_path": name, "content": f"by {name}\n"})
        return [[write], bash(f"echo {name} waits; sleep 100")]

    both = [("subagent", {"description": f"Look {x}", "prompt": x}) for x in ("left", "right")]
    model = playing(dsh, split=[both], left=child("left"), right=child("right"))
    chat = terminal("chat", "--permission", "read-only", *model)
    say(chat, "split", QUESTION)
    assert chat.text.count("needs your approval") == 1
    assert "│ for subagent [1] Look left\n" in chat.text and chat.colour("+by left") == "green"
    chat.type("y\r")
    chat.until(lambda: "[2] Look right\n│" in chat.text and chat.text.endswith(QUESTION))
    chat.type("n not there\r")
    for row in ("[1] left waits", "[2] right waits", "[2] 2 calls so far: Look right"):
        chat.see(row)
    chat.type(CTRL_C)
    chat.prompt()
    assert all(f"[{n}] interrupted after 2 steps" in chat.text for n in (1, 2))
    assert "so far" not in chat.text
    assert [x.name for x in dsh.cwd.iterdir()] == ["left"]


def test_todos_and_a_compaction_are_shown_in_a_narrow_terminal(dsh, terminal):
    for name in "abcdefgh":
        (dsh.cwd / name).write_text("some words to fill the window with\n" * 200)
    reads = [[("read", {"file_path": name})] for name in "abcdefgh"]
    answer = "It is done, and 日本語 fits into the rows.\n```\n" + "x = 1; " * 7 + "\n```"
    script = [todos("completed", "in_progress"), *reads, todos("completed", "completed"), answer]
    chat = terminal("chat", *playing(dsh, go=script))
    chat.prompt()
    chat.resize(40)
    say(chat, "go", "s · compacting · context: ")
    assert "● todo\n  [x] part 1\n  [>] part 2\n● read a" in chat.text
    (dsh.cwd / "summarise").touch()
    chat.see("% of 16,000\n\n>")
    assert "● compacting the conversation\n  from 1" in chat.text
    assert "fits into the\nrows.\n───\n" + ("x = 1; " * 7)[:40] in chat.text


@pytest.mark.skipif(not available("no namespaces"), reason="needs bubblewrap")
def test_the_chat_says_once_that_bubblewrap_does_not_work(dsh, terminal):
    model = playing(dsh, go=["Gone"])
    chat = terminal("chat", *model, shell=f'exec {" ".join(RIGHTS["no namespaces"])} "$@"')
    say(chat, "go", "Gone")
    say(chat, "/reload", "Resumed")
    say(chat, "/jobs", "(no jobs)")
    assert chat.text.count("dsh: warning: bubblewrap") == 1 and "\nhint: " in chat.text


def test_a_users_own_todo_write_is_shown_as_any_tool_is(dsh, terminal):
    model = playing(dsh, go=[[("todo_write", {"item": "milk"})], bash("sleep 0.3"), "Noted"])
    mine = """
        import dsh
        inject = ["tools"]

        @dsh.tool
        def todo_write(item: str, call: dsh.ToolCall) -> None:
            "Note an item."
            call.session.append("todo/write", {"todos": [item]})

        def apply(ctx):
            ctx.tools.register(todo_write)
    """
    dsh.write("todo.py", mine)
    chat = terminal("chat", *model, "--patch", dsh.write("q.yml", "- {id: todo, name: ./todo.py}"))
    say(chat, "go", "Noted")
    assert '● todo_write {"item": "milk"}' in chat.text and b"Error" not in chat.raw
