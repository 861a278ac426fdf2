import pytest

from dsh.builtin.files.mismatch import why_absent
from tests.builtin.sandbox.support import put

SPACE, NBSP = "U+0020 SPACE", "U+00A0 NO-BREAK SPACE"


def test_an_edit_that_misses_shows_the_text_which_then_matches(files):
    path = put(files.workspace / "f", "\ufeffone\r\nprice = 10\u00a0EUR\r\n")
    files.value("read", file_path="f")
    result = files.call("edit", file_path="f", old_string="10 EUR", new_string="free")
    assert result.error.message == (
        f"old_string is not in the file; line 2 differs: the file has {NBSP} where old_string has "
        f"{SPACE}. The nearest text is:\n2\tprice = 10\u00a0EUR"
    )
    files.value("edit", file_path="f", old_string=result.text.split("= ")[-1], new_string="free")
    assert path.read_bytes().endswith(b"price = free\r\n")


@pytest.mark.parametrize(
    ("has", "old", "named"),
    [
        ("say(\u201chi\u201d)", '"hi"', "has U+201C LEFT DOUBLE QUOTATION MARK where old_string"),
        ("it's here", "it\u2019s", "old_string has U+2019 RIGHT SINGLE QUOTATION MARK"),
        ("1\u20132 days", "1-2", "U+2013 EN DASH"),
        ("wait\u2026 now", "wait... now", "ELLIPSIS where old_string has 3 times U+002E"),
        ("zero\u200bwidth", "zerowidth", "U+200B ZERO WIDTH SPACE where old_string has nothing"),
        ("cafe\u0301 noir", "caf\u00e9 noir", "U+0301 COMBINING ACUTE ACCENT"),
        ("p\u0430ssword = read()", "password = read()", "U+0430 CYRILLIC SMALL LETTER A"),
        ("\treturn x", "    return x", f"has U+0009 TAB where old_string has 4 times {SPACE}"),
        ("if x:  \n    y()", "if x:\n    y()", f"2 times {SPACE} where old_string has nothing"),
        ("total = sum(a)\nshow(total)", "total = sum(b)\nshow(total)", "differs. The nearest"),
        ("\u00e9 " * 9000 + "needle\u00a0here " + "x " * 9000, "needle here", NBSP),
    ],
    ids=range(11),
)
def test_the_character_is_named(has, old, named):
    said = why_absent(f"first\n\n{has}\nlast\n", old)
    assert said.startswith("line 3 differs") and named in said and len(said) < 700
    assert has.split("\n")[0] in said or "needle\u00a0here" in said


@pytest.mark.parametrize("old", ["nothing like it", "\t", "\n\n\n", "\u200b"])
def test_with_nothing_near_nothing_is_shown(old):
    assert why_absent("first\nlast\n", old).startswith("copy it exactly")
