"""Draw Markdown's text, tables and code as styled rows. The only control codes are the styles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dsh import printable
from dsh.builtin.apps.cells import rows, total_width, wrap
from dsh.builtin.apps.screen import BOLD, CYAN, DIM, GREEN, RED, YELLOW, styled

# A run of brackets takes time in proportion to this limit.
_PARSER = MarkdownIt("js-default", {"maxNesting": 8})

_ITALIC, _UNDERLINED, _STRUCK, _BLUE, _MAGENTA = "3", "4", "9", "34", "35"
_EMPHASIS = {"strong": BOLD, "em": _ITALIC, "s": _STRUCK, "a": _UNDERLINED}
# The terminal's own colours, which suit its background. The first prefix that fits decides.
_CODE = {
    "Token.Comment.Preproc": _MAGENTA,
    "Token.Comment": DIM,
    "Token.Keyword.Type": CYAN,
    "Token.Keyword": _MAGENTA,
    "Token.Operator.Word": _MAGENTA,
    "Token.Literal.String": GREEN,
    "Token.Literal.Number": YELLOW,
    "Token.Name.Builtin": CYAN,
    "Token.Name.Decorator": YELLOW,
    "Token.Name.Class": _BLUE,
    "Token.Name.Function": _BLUE,
    "Token.Name.Tag": _BLUE,
    "Token.Generic.Inserted": GREEN,
    "Token.Generic.Deleted": RED,
    "Token.Generic.Subheading": DIM,
}
_MAX_COLOURED_LINE = 1000  # some lexers take quadratic time
# Marks that later text may close, or turn into a table.
_OPEN_MARK = re.compile(r"[*`\[~|]|(?<![^\W_])_")
_BAR = " │ "

Text = list[tuple[str, str]]
"""Each character, with its style."""


class Markup:
    def __init__(self, has_styles: bool) -> None:
        self.has_styles = has_styles

    def paint(self, text: str, style: str) -> str:
        return styled(text, style if self.has_styles else "")

    def prose(
        self, source: str, columns: int, cuts: bool, style: str = "", skip: int = 0
    ) -> list[str]:
        """Wrap text between words. A word that is longer than a row is broken only if `cuts`."""
        text = self._text(source, style)
        if skip and skip >= len(text):
            return []
        return [self._painted(row) for row in _wrapped(text[skip:], columns, cuts)]

    def settled(self, source: str, columns: int, skip: int) -> tuple[list[str], int]:
        """Return the rows after `skip` that more text cannot change, and the `skip` of the rest."""
        text = self._text(source, "")
        outside_code = "".join("x" if style.endswith(CYAN) else each for each, style in text)
        mark = _OPEN_MARK.search(outside_code, skip)
        spans = list(_row_spans(_plain(text), skip, columns, False))
        fixed = [each for each in spans[:-1] if not mark or each.stop <= mark.start()]
        return [self._painted(text[each]) for each in fixed], spans[len(fixed)].start

    def table(self, sources: list[str], aligns: list[str], columns: int, cuts: bool) -> list[str]:
        """Draw cells in columns or, if their words do not fit, as a list of fields for each row."""
        count = len(aligns)
        cells = [self._text(each, BOLD * (n < count)) for n, each in enumerate(sources)]
        head, *body = (cells[start : start + count] for start in range(0, len(cells), count))
        plain = [list(map(_plain, cells[column::count])) for column in range(count)]
        if not (widths := _fitted(plain, columns - len(_BAR) * (count - 1))):
            records = [self._record(head, row, columns, cuts) for row in body or [[[]] * count]]
            return [line for record in records for line in ("", *record)][1:]
        rule = self.paint("─┼─".join("─" * width for width in widths), DIM)
        drawn = [self._table_row(row, widths, aligns) for row in body]
        between = [rule] if any(len(each) > 1 for each in drawn) else []
        lines = [line for each in drawn for line in (*between, *each)][len(between) :]
        return [*self._table_row(head, widths, aligns), rule, *lines]

    def code(self, lines: list[str], info: str) -> list[str]:
        """Colour lines of code, by the language that a fence names."""
        if not (self.has_styles and info.strip()) or max(map(len, lines)) > _MAX_COLOURED_LINE:
            return lines
        from pygments.lexers import get_lexer_by_name
        from pygments.util import ClassNotFound

        try:
            lexer = get_lexer_by_name(info.split()[0], stripnl=False)
        except ClassNotFound:
            return lines
        tokens = list(lexer.get_tokens(source := "\n".join([*lines, ""])))
        if "".join(text for _, text in tokens) != source:  # a few lexers drop or add text
            return lines
        painted = ""
        for kind, text in tokens:
            style = next((_CODE[each] for each in _CODE if str(kind).startswith(each)), "")
            painted += "\n".join(styled(part, style) for part in text.split("\n"))
        return painted.split("\n")

    def _record(self, head: list[Text], row: list[Text], columns: int, cuts: bool) -> list[str]:
        fields = (name + _styled(": ", "") + cell for name, cell in zip(head, row, strict=True))
        return [self._painted(line) for each in fields for line in _wrapped(each, columns, cuts)]

    def _table_row(self, row: list[Text], widths: list[int], aligns: list[str]) -> list[str]:
        def padded(text: Text, width: int, align: str) -> str:
            gap = width - total_width(_plain(text))
            left = gap if align.endswith("right") else gap // 2 * align.endswith("center")
            return f"{' ' * left}{self._painted(text)}{' ' * (gap - left)}"

        cells = (_wrapped(cell, width, False) for cell, width in zip(row, widths, strict=True))
        lines: Iterable[tuple[Text, ...]] = zip_longest(*cells, fillvalue=[])
        return [self.paint(_BAR, DIM).join(map(padded, x, widths, aligns)).rstrip() for x in lines]

    def _text(self, source: str, style: str) -> Text:
        spans = self._spans(_PARSER.parseInline(source)[0].children or [], [style])
        # An entity, such as &#x202e;, may stand for a control character.
        return [x for text, look in spans for x in _styled(printable(text).expandtabs(4), look)]

    def _spans(self, tokens: Sequence[Token], styles: list[str]) -> Iterator[tuple[str, str]]:
        target = ""
        for index, token in enumerate(tokens):
            style = ";".join(filter(None, styles))
            if token.markup == "__":  # far more often __init__.py than bold text
                yield token.markup, style
            elif token.nesting:
                styles = [*styles, _EMPHASIS[token.tag]] if token.nesting > 0 else styles[:-1]
                if token.tag == "s" and not self.has_styles:
                    yield token.markup, style
                elif token.type == "link_open":
                    href, after = str(token.attrs["href"]), tokens[index + 1 : index + 3]
                    is_shown = after[0].content == href and after[-1].type == "link_close"
                    target = "" if is_shown else f" ({href})"
                elif token.type == "link_close":
                    yield target, DIM
            elif token.type == "code_inline":
                marks = "" if self.has_styles else token.markup
                yield f"{marks}{token.content}{marks}", f"{style};{CYAN}".lstrip(";")
            elif token.type == "image":
                yield from ((token.content or "image", style), (f" ({token.attrs['src']})", DIM))
            else:
                yield "\n" if token.type.endswith("break") else token.content, style

    def _painted(self, text: Text) -> str:
        runs = groupby(text, key=lambda each: each[1])
        return "".join(self.paint(_plain(run), style) for style, run in runs)


def _styled(text: str, style: str) -> Text:
    return [(character, style) for character in text]


def _plain(text: Iterable[tuple[str, str]]) -> str:
    return "".join(character for character, _ in text)


def _wrapped(text: Text, columns: int, cuts: bool) -> Iterator[Text]:
    return (text[each] for each in _row_spans(_plain(text), 0, columns, cuts))


def _row_spans(plain: str, start: int, columns: int, cuts: bool) -> Iterator[slice]:
    for line in plain[start:].split("\n"):
        end = start + len(line) + 1
        for piece in wrap(line, columns):
            for row in rows(piece, columns) if cuts else [piece]:
                start = plain.index(row, start)
                yield slice(start, start := start + len(row))
        start = end


def _fitted(columns: list[list[str]], room: int) -> list[int] | None:
    """Return each column's width, narrowing the widest. None if a word would have to be broken."""
    widths = [max(1, *map(total_width, cells)) for cells in columns]
    least = [max(map(total_width, " ".join([*cells, "."]).split(" "))) for cells in columns]
    if sum(least) > room:
        return None
    widths = [min(width, room) for width in widths]
    while sum(widths) > room:
        spare = (n for n, width in enumerate(widths) if width > least[n])
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths
