"""`@PATH` in the chat, without a terminal."""

import pytest

from dsh import ImageBlock
from dsh.builtin.apps.chat.files import Paths, attach
from tests.builtin.sandbox.support import machine, put, repository

__all__ = ["machine"]


@pytest.mark.parametrize("in_git", [True, False])
def test_completion_leaves_out_ignored_files_and_quotes_spaces(tmp_path, in_git):
    if in_git:
        repository(tmp_path)
    put(tmp_path / ".gitignore", "build/\n")
    for name in ("lib/calc.py", "lib/recalc.py", "build/calc.o", "my docs/a b.md", "bad\x1bcalc"):
        put(tmp_path / name)
    paths = Paths(tmp_path, lambda: None)
    assert paths.completion("see @calc") == (5, "@lib/calc.py ")
    assert paths.suggestions("see @calc") == ["lib/calc.py", "lib/recalc.py"]
    assert paths.completion("@lbrc")[1] == "@lib/recalc.py "
    assert paths.completion("@my")[1] == '@"my docs/'
    assert paths.completion('@"my docs/')[1] == '@"my docs/a b.md" '
    assert paths.completion("@./build/")[1] == "@./build/calc.o "
    assert paths.completion("me@lib") is None
    put(tmp_path / "later")
    assert paths.completion("@later")[1] == "@later "


def test_a_message_attaches_files_as_the_model_would_read_them(machine):
    for name in ("a b.txt", "c d.txt", "dir/inner", "quoted", "example.com"):
        put(machine.workspace / name, f"TEXT of {name}")
    put(machine.workspace / ".env", "API_TOKEN=tok-0123456789abcdef\n")
    put(machine.workspace / "shot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    outside = put(machine.root / "user/.ssh/config", "PRIVATE")
    harness = machine.boot().harness

    async def submit(agent, text, next):
        await attach(agent, text, machine.workspace)

    harness.ctx.on("agent/submit", submit)
    text = rf'@"a b.txt", (@c\ d.txt) @dir @.env @shot.png @{outside} @dataclass me@example.com'
    turn = harness.turn(text := f"{text} `@quoted`\n```\n@quoted\n```")
    one, two, listing, secrets, image, denied, task, _ = turn.session.messages
    assert one.text.endswith("The file a b.txt:\n1\tTEXT of a b.txt") and "TEXT of c d" in two.text
    assert listing.text.endswith("dir/inner") and task.text == text
    assert "API_TOKEN" in secrets.text and "tok-0123" not in secrets.text
    assert isinstance(image.content[1], ImageBlock) and "PRIVATE" not in denied.text
    assert turn.data("inner/result")[-1]["error"]["code"] == "DENIED"
