"""A file that is shared: between two dsh processes, or between two names."""

import fcntl
import json
import os

import pytest

from dsh.builtin.shared import disk
from tests.builtin.files.test_change import edit, known
from tests.builtin.sandbox.support import put, repository
from tests.support.cli import Dsh
from tests.support.homes import start_from

# Each flush waits until the other process has got as far, or has had time to, so the two overlap.
MEETING = """
    import os, pathlib, time

    def apply(ctx):
        fsync, here = os.fsync, pathlib.Path(__file__).parent

        def meet(descriptor):
            if ".dsh-" in os.readlink(f"/proc/self/fd/{descriptor}"):
                (here / f"flushed-{os.getpid()}").touch()
                wait("flushed-*", 1)
            fsync(descriptor)

        def wait(pattern, seconds):
            deadline = time.monotonic() + seconds
            while len(list(here.glob(pattern))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)

        async def together(call, next):
            if call.name != "read":
                (here / f"ready-{os.getpid()}").touch()
                wait("ready-*", 60)
            return await next()

        os.fsync = meet
        ctx.on("tools/execute", together)
"""


@pytest.mark.parametrize("tool", ["edit", "write"])
def test_of_two_changes_from_two_homes_one_lands_and_one_is_refused(dsh, default_home, tool):
    (dsh.root / "second").mkdir()
    start_from(second := Dsh(dsh.root / "second", dsh.cache), default_home)
    dsh.write("meeting.py", MEETING)
    meeting = dsh.write("meeting.yml", "- {id: meeting, name: ./meeting.py}")
    path = put(dsh.cwd / "d/f", "a b") if tool == "edit" else dsh.cwd / "d/f"
    running = []
    for each, word in ((dsh, "a"), (second, "b")):
        texts = {"old_string": word, "new_string": word.upper()}
        args = {"file_path": "d/f", **(texts if tool == "edit" else {"content": word.upper()})}
        script = dsh.script(("read", {"file_path": "d/f"}), (tool, args))
        words = "run", "--json", "--patch", script, "--patch", meeting, "go"
        running.append(each.start(*words, cwd=dsh.cwd))

    outputs = [process.communicate(timeout=180)[0] for process in running]
    for word, output in zip("AB", outputs, strict=True):
        events = map(json.loads, output.splitlines())
        *_, result = (event["data"] for event in events if event["type"] == "tool/result")
        assert result["is_error"] == (word not in path.read_text()), result
        assert not result["is_error"] or "; read it " in result["content"][0]["text"]
    assert path.read_text() in ("A b", "a B", "A", "B") and os.listdir(path.parent) == ["f"]


def test_a_lock_that_another_program_keeps_is_named(files, monkeypatch):
    monkeypatch.setattr(disk, "LOCK_SECONDS", 0.05)
    with known(files, "old").open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        assert "another program keeps it locked" in edit(files, "old", "new").error.message
    assert not edit(files, "old", "new").is_error


def test_hard_links_in_the_workspace_change_together_and_stay_joined(files):
    path, others = known(files, "old"), [files.workspace / x for x in ("b.md", "docs/c.md")]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.hardlink_to(path)
    assert edit(files, "old", "new").value["note"].endswith("with it: b.md, docs/c.md")
    written = files.call("write", file_path=str(path), content="newer")
    for result in (written, edit(files, "newer", "new")):
        assert result.text.endswith("\nIts hard links changed with it: b.md, docs/c.md")
    assert path.read_text() == "new" and path.stat().st_nlink == 3
    assert all(map(path.samefile, others))


@pytest.mark.parametrize("name", ["outside/f", "work/.git/hooks/pre-commit"])
def test_a_link_to_what_may_not_be_written_is_split_and_the_result_says_so(files, name):
    repository(files.workspace)
    path, others = known(files, "old"), [files.root / name, files.workspace / "twin"]
    for other in others:
        other.hardlink_to(path)
    assert "the other names keep the old content" in edit(files, "old", "new").value["note"]
    assert [each.read_text() for each in (path, *others)] == ["new", "old", "old"]
