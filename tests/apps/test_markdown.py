"""The chat's Markdown, without a terminal."""

import random
import re

from dsh.builtin.apps.cells import total_width
from dsh.builtin.apps.chat.markdown import Answer

CODE = ["def f(x):", '\treturn "**a**"  # ' + "long " * 12, "", "    pass"]
TEXT = """# Title

Some **bold**, *slanted* and `code` in __init__.py, with [docs](https://a.example/x) <b>.

1. one is long enough to be wrapped in forty columns
   - inner
2. two

   ```python
{}
   ```

> quoted
>
> twice

| Name | Count |
|---|--:|
| 日本 | 7 |

[1]: https://b.example
""".format("\n".join(f"   {line}" for line in CODE))


def drawn(text, columns=40, has_styles=True):
    answer = Answer(has_styles)
    answer.add(text)
    return answer.take(columns, is_over=True)


def plain(rows):
    return [re.sub(r"\x1b\[[\d;]*m", "", row) for row in rows]


def test_each_kind_of_block_and_code_that_can_be_copied():
    assert plain(rows := drawn(TEXT)) == [
        *("Title", "", "Some bold, slanted and code in", "__init__.py, with docs"),
        *("(https://a.example/x) <b>.", "", "1. one is long enough to be wrapped in"),
        *("   forty columns", "   • inner", "2. two", "", "─── python", *CODE, "───", ""),
        *("│ quoted", "│", "│ twice", "", "Name │ Count", "─────┼──────", "日本 │     7", ""),
        "[1]: https://b.example",
    ]
    assert "\x1b[1mbold\x1b[0m" in rows[2] and rows[12].startswith("\x1b[35mdef")
    unstyled = "\n".join(drawn(TEXT, has_styles=False))
    assert "\x1b" not in unstyled and "# Title" in unstyled and "`code`" in unstyled


def test_no_text_is_lost_and_no_control_character_passes():
    assert plain(drawn("42.")) == ["42. "]
    assert "c" in plain(drawn("| x | y |\n|-|-|\n| `a|b` | c |"))[-1]
    narrow = plain(drawn("| key | value |\n|-|-|\n| a | unbreakable |", 12))
    assert narrow == ["key: a", "value:", "unbreakable"]
    hostile = "\x1b[2J &#27;[2J &#x202e; [a](<\x1b]8;;x>)\n```\x1b[2J\n\x9b2J\r\n```"
    assert all(row.isprintable() for row in plain(drawn(hostile)))
    disguised = drawn("[https://good.example](https://evil.example)", 80)
    assert plain(disguised) == ["https://good.example (https://evil.example)"]


def test_a_paragraph_scrolls_away_row_by_row_up_to_a_mark_that_is_open():
    answer = Answer(True)
    answer.add("one two three four five six **seven eight nine ten eleven ")
    assert answer.take(14) == ["one two three", "four five six"]
    answer.add("twelve** end")
    assert plain(answer.take(30, is_over=True)) == ["seven eight nine ten eleven", "twelve end"]


def test_the_rows_do_not_depend_on_how_the_text_arrives():
    rng = random.Random(0)
    parts = [*TEXT.splitlines(True), "-", "#", "```\n", "\n", "    x\n", "---\n", "> ", "[](", "|"]
    parts += ["some more words " * 4, "**", "`", "_", " ", "\n", "- "]
    for text in [TEXT, *("".join(rng.choices(parts, k=12)) for _ in range(100))]:
        answer, rows, start = Answer(True), [], 0
        while start < len(text):
            answer.add(text[start : (start := start + rng.randint(1, 30))])
            rows += answer.take(40)
            assert all(total_width(row) <= 40 for row in plain(answer.preview(40))), text
        assert plain([*rows, *answer.take(40, is_over=True)]) == plain(drawn(text)), text
