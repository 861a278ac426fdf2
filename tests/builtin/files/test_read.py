import os

import pytest

from dsh import ImageBlock
from tests.builtin.sandbox.support import put


@pytest.mark.parametrize(
    "content", ["a\né\n", "a\r\né\r\n", "a\ré\r", "\ufeffa\né", "a\r\né\n"], ids=ascii
)
def test_lines_are_numbered_whatever_ends_them(files, content):
    put(files.workspace / "f", content)
    assert files.call("read", file_path="f").text == "1\ta\n2\té"


def test_a_window_says_where_to_go_on(files):
    put(files.workspace / "f", "a\nb\nc\nd\n")
    text = files.call("read", file_path="f", offset=2, limit=2).text
    assert text.startswith("2\tb\n3\tc\n[output cut") and "offset 4" in text
    assert not files.value("read", file_path="f", offset=3, limit=2)["truncated"]
    assert "has 4 lines" in files.call("read", file_path="f", offset=5).error.message


def test_capped_windows_add_up_to_the_file(files):
    lines = [f"{n} {'x' * 100}" for n in range(1500)]
    put(files.workspace / "f", "\n".join(lines))
    seen, offset = [], 1
    while offset:
        result = files.call("read", file_path="f", offset=offset, limit=10**6)
        assert len(result.text) < 51_000
        seen, offset = seen + result.value["lines"], result.value["nextOffset"]
    assert seen == lines


def test_only_a_line_past_the_limit_is_cut(files):
    put(files.workspace / "f", f"{'a' * 2000}\n{'b' * 4000}\nc")
    whole, cut, last = files.value("read", file_path="f")["lines"]
    assert (whole, last) == ("a" * 2000, "c")
    assert cut == "b" * 2000 + "[line cut at 2000 characters]"


def test_bytes_that_are_not_utf8_are_spelled_out(files):
    put(files.workspace / "f", b"caf\xe9")
    assert files.value("read", file_path="f")["lines"] == ["caf\\xe9"]


def test_what_is_not_a_text_file_is_named(files):
    os.mkfifo(files.workspace / "pipe")
    put(files.workspace / "wide", "text".encode("utf-16"))
    put(files.workspace / "empty", "")
    for path, cause in {
        "pipe": "not a regular file",
        "wide": "UTF-16",
        ".": "a directory",
        "/usr": "a directory",
        "missing": "No such file",
    }.items():
        assert cause in files.call("read", file_path=path).error.message
    assert files.call("read", file_path="empty").text == "(the file is empty)"


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("png", b"\x89PNG\r\n\x1a\n"),
        ("jpeg", b"\xff\xd8\xff\xe0"),
        ("gif", b"GIF89a\x01\x00\x01\x00"),
        ("webp", b"RIFF\n\0\0\0WEBP"),
    ],
)
def test_an_image_is_given_as_one_whatever_it_is_called(files, kind, start):
    put(files.workspace / "f.txt", start + bytes(100))
    result = files.call("read", file_path="f.txt")
    assert result.content[1] == ImageBlock(f"image/{kind}", start + bytes(100))
    assert files.call("write", file_path="f.txt", content="").is_error
    put(files.workspace / "f.txt", start + bytes(5 << 20))
    assert "over 5 MiB" in files.call("read", file_path="f.txt").error.message


def test_a_text_that_is_named_or_starts_like_an_image_is_text(files):
    put(files.workspace / "f.gif", "GIF89a is a format")
    assert files.value("read", file_path="f.gif")["lines"] == ["GIF89a is a format"]
