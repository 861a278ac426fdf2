import errno
import os
import random
import subprocess

import pytest

from dsh import BlockEnd, Finish, ToolCallBlock
from dsh.builtin.shared.diffs import unified_diff
from tests.builtin.sandbox.support import put
from tests.core.helpers import play, says

READ = ("read", {"file_path": "f"})


def known(files, content):
    path = put(files.workspace / "f", content)
    files.value("read", file_path="f")
    return path


def edit(files, old, new, **args):
    return files.call("edit", file_path="f", old_string=old, new_string=new, **args)


def test_write_creates_directories_and_shows_a_diff(files):
    value = files.value("write", file_path="a/b/f", content="one\r\n")
    assert (files.workspace / "a/b/f").read_bytes() == b"one\r\n"
    assert value["diff"] == "--- /dev/null\n+++ a/b/f\n@@ -0,0 +1 @@\n+one\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\nb\nc\n", "a\nB\nX\nc\n"),
        ("a\r\nb\r\nc\r\n", "a\r\nB\r\nX\r\nc\r\n"),
        ("a\rb\rc\r", "a\rB\rX\rc\r"),
        ("\ufeffa\r\nb\r\nc\r\n", "\ufeffa\r\nB\r\nX\r\nc\r\n"),
        ("a\r\nb\r\nc\n", "a\r\nB\r\nX\r\nc\n"),
    ],
    ids=ascii,
)
def test_mode_line_ends_and_byte_order_mark_are_kept(files, before, after):
    for call in (
        lambda: edit(files, "a\nb", "a\nB\nX"),
        lambda: files.call("write", file_path="f", content="a\nB\nX\nc\n"),
    ):
        path = known(files, before)
        path.chmod(0o751)
        assert not call().is_error
        assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (after, 0o751)


def test_a_link_stays_a_link(files):
    real = put(files.workspace / "real")
    (files.workspace / "f").symlink_to("real")
    files.value("read", file_path="real")
    assert not edit(files, "original", "new").is_error
    assert (files.workspace / "f").is_symlink() and real.read_text() == "new"


def test_a_file_that_was_not_read_or_has_changed_is_refused(files):
    path = put(files.workspace / "f", "aaa")

    def codes():
        results = edit(files, "a", "b"), files.call("write", file_path="f", content="")
        return {each.error.code for each in results}

    assert codes() == {"NOT_READ"}
    files.value("read", file_path="f")
    stamp = path.stat()
    path.write_text("axx")
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert codes() == {"STALE_READ"} and path.read_text() == "axx"


def test_ones_own_changes_and_a_touch_need_no_new_read(files):
    files.value("write", file_path="f", content="a")
    (files.workspace / "f").touch()
    assert not edit(files, "a", "b").is_error and not edit(files, "b", "c").is_error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x", "y", "lines 1 and 3"),
        ("aa", "b", "ambiguous"),
        ("q", "r", "not in"),
        ("x", "x", "same"),
    ],
)
def test_an_unclear_edit_is_refused(files, old, new, message):
    path = known(files, "x\naaa\nx\n")
    assert message in edit(files, old, new).error.message
    assert path.read_text() == "x\naaa\nx\n"


def test_replace_all_takes_text_literally(files):
    path = known(files, "a.\r\nab\r\na.\r\n")
    assert edit(files, "a.\n", r"\1", replace_all=True).value["replacements"] == 2
    assert path.read_bytes() == b"\\1ab\r\n\\1"


def test_a_file_that_is_not_utf8_is_never_garbled(files):
    path = known(files, b"caf\xe9 = 1\n")
    assert not edit(files, "1", "2").is_error
    for new in ("é", r"\xe9"):
        assert "not UTF-8" in edit(files, "2", new).error.message
    assert "not UTF-8" in files.call("write", file_path="f", content="x").error.message
    assert path.read_bytes() == b"caf\xe9 = 2\n"


def test_a_line_that_read_cut_is_never_written_back_short(files):
    long = "z" * 5000
    path = known(files, f"a\n{long}\n")
    shown = files.value("read", file_path="f")["lines"][1]
    for line in (shown, shown.partition("[")[0]):
        assert "lose its end" in files.call("write", file_path="f", content=f"b\n{line}\n").text
    assert path.read_text() == f"a\n{long}\n"
    assert not files.call("write", file_path="f", content=f"b\n{long}!\n").is_error


def test_a_failed_write_leaves_the_old_file_and_no_draft(files, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = known(files, "old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in edit(files, "old", "new").error.message
    assert path.read_text() == "old" and os.listdir(files.workspace) == ["f"]


def test_a_huge_file_or_result_is_refused(files):
    known(files, "a\n" * 6_000_000)
    assert "10 MiB" in edit(files, "a", "b").error.message
    known(files, "a" * 100_001)
    assert "at most" in edit(files, "a", "b", replace_all=True).error.message
    known(files, "a" * 100_000)
    assert "10 MiB" in edit(files, "a", "b" * 100_000, replace_all=True).error.message


def test_diffs_apply(tmp_path):
    rng = random.Random(1)
    for _ in range(60):
        old = [f"{rng.randrange(4)}\n" for _ in range(rng.randrange(30))]
        new, at = list(old), rng.randint(0, len(old))
        new[at : at + rng.randrange(4)] = ["new\n"] * rng.randint(1, 3)
        before, after = "".join(old), "".join(new).removesuffix(rng.choice(["", "\n"]))
        path, diff = put(tmp_path / "f", before), unified_diff("f", before, after)
        subprocess.run(["git", "apply", "-p0"], input=diff.encode(), cwd=tmp_path, check=True)
        assert path.read_text() == after


def test_a_diff_is_numbered_from_the_files_start_and_capped():
    before = "".join(f"{n}\n" for n in range(1, 100_000))
    assert "@@ -49997,7 +49997,7 @@" in unified_diff("f", before, before.replace("50000", "x"))
    diff = unified_diff("f", before, before.replace("\n", "x\n"))
    assert len(diff) < 21_000 and diff.endswith("[diff cut]\n")


def test_reads_last_across_a_resume_but_not_into_another_session(dsh):
    path = put(dsh.cwd / "f", "a")

    def outcome(old, new, *args):
        call = ("edit", {"file_path": "f", "old_string": old, "new_string": new})
        return dsh.turn(call, args=args).results[-1].get("error", {}).get("code")

    dsh.turn(READ)
    assert outcome("a", "b", "--continue") is None
    path.write_text("b, and the user's work")
    assert outcome("b", "c", "--continue") == "STALE_READ"
    assert outcome("b", "c") == "NOT_READ"


def test_an_edited_line_keeps_its_own_end_in_a_mixed_file(files):
    path = known(files, "a\nb\r\nc\nd\n")
    assert not edit(files, "b\nc", "B\nc").is_error
    assert path.read_bytes() == b"a\nB\r\nc\nd\n"


def test_a_file_is_written_anew_only_once_all_of_it_was_seen(files):
    path = put(files.workspace / "f", "".join(f"line {n} {'x' * 40}\n" for n in range(1537)))

    def refusal():
        return files.call("write", file_path="f", content="short").error

    following = files.value("read", file_path="f")["nextOffset"]
    assert refusal().code == "NOT_READ" and f"offset {following} " in refusal().message
    files.value("read", file_path="f", offset=following + 1)
    assert f"offset {following} " in refusal().message
    assert not edit(files, "line 1536 ", "last ").is_error and refusal().code == "NOT_READ"
    assert len(path.read_text().splitlines()) == 1537
    files.value("read", file_path="f", offset=800)
    files.value("read", file_path="f", limit=799)
    assert not edit(files, "line 0 ", "first ").is_error
    assert refusal() is None and path.read_text() == "short"


def test_a_read_does_not_count_for_a_write_that_was_sent_along_with_it(files):
    path = put(files.workspace / "f")
    read = ToolCallBlock("r", "read", '{"file_path": "f"}')
    write = ToolCallBlock("w", "write", '{"file_path": "f", "content": "new"}')
    both = [BlockEnd(0, read), BlockEnd(1, write), Finish("tool-calls")]
    turn = play(files.harness, both, [BlockEnd(0, write), Finish("tool-calls")], says("done"))
    assert [result["is_error"] for result in turn.results] == [False, True, False]
    assert path.read_text() == "new"


def test_a_resumed_session_knows_which_lines_it_has_seen(dsh):
    dsh.write("work/f", "a\nb\n")
    write = ("write", {"file_path": "f", "content": "new"})
    dsh.turn(("read", {"file_path": "f", "limit": 1}))
    assert dsh.turn(write, args=["--continue"]).results[0]["error"]["code"] == "NOT_READ"
    dsh.turn(("read", {"file_path": "f", "offset": 2}), args=["--continue"])
    assert dsh.value(*write, args=["--continue"])["diff"]
