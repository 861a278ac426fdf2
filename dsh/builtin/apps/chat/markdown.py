"""Split a streaming answer into the blocks of Markdown that are finished, and those that are not.

Finished rows scroll away and cannot be drawn again, so a block is finished only once a whole line
of the next block has come. Each line of code counts as a block.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markdown_it.token import Token

from dsh import printable
from dsh.builtin.apps.cells import rows
from dsh.builtin.apps.chat.markup import PARSER, Markup
from dsh.builtin.apps.screen import BOLD, CYAN, DIM

# The unfinished block is parsed again for each frame. A longer one shows only its last line.
_MAX_PREVIEW = 20_000
# Code is coloured from its start for each new line, so a long listing is taken in parts.
_COLOURED_LINES = 400


class _Block(NamedTuple):
    token: Token
    inside: Sequence[Token] = ()
    lead: str = ""
    """The bullets and the bars of quotes before its first row."""
    margin: str = ""
    """What goes before its other rows."""
    line: int = -1
    """For code, which line. -1 is the rule above, and one past the last is the rule below."""


class Answer:
    def __init__(self, has_styles: bool) -> None:
        self._markup = Markup(has_styles)
        self._text = ""
        """The text since the start of the last block at the top level."""
        self._done = 0
        """How many blocks of that text have been taken."""
        self._has_new_line = self._has_begun = False

    def add(self, text: str) -> None:
        self._text += text
        self._has_new_line |= "\n" in text

    def take(self, columns: int, is_over: bool = False) -> list[str]:
        """Return the styled rows that have been finished since the last call."""
        if not (self._has_new_line or is_over):
            return []
        self._has_new_line = False
        source = printable(self._text if is_over else self._text[: self._text.rfind("\n") + 1])
        tokens = _parse(source)
        blocks = list(_blocks(tokens))
        finished = len(blocks) if is_over else max(len(blocks) - 1, self._done)
        taken = self._rows(blocks[self._done : finished], source, columns, is_preview=False)
        self._has_begun |= bool(taken)
        self._done = finished
        self._forget_finished(tokens)
        return taken

    def preview(self, columns: int) -> list[str]:
        """Return the styled rows of the rest. Each fits the width."""
        if len(self._text) > _MAX_PREVIEW:
            return list(rows(self._text[-1000:].rstrip().rpartition("\n")[2], columns))
        source = printable(self._text)
        return self._rows(list(_blocks(_parse(source)))[self._done :], source, columns, True)

    def _forget_finished(self, tokens: list[Token]) -> None:
        starts = [n for n, each in enumerate(tokens) if each.level == 0 and each.map]
        if len(starts) > 1:
            self._done -= sum(1 for _ in _blocks(tokens[: starts[-1]]))
            lines, first = self._text.split("\n"), _first_line(tokens[starts[-1]])
            self._text = "\n" * _follows_gap(lines, first) + "\n".join(lines[first:])

    def _rows(self, blocks: list[_Block], source: str, columns: int, is_preview: bool) -> list[str]:
        markup, lines = self._markup, source.split("\n")
        drawn: list[str] = []
        coloured: dict[tuple[int, int], list[str]] = {}
        for token, inside, lead, margin, line in blocks:
            first = _first_line(token)
            if line < 0 and _follows_gap(lines, first) and (drawn or self._has_begun):
                drawn.append(markup.paint("│" * (">" in lines[first - 1] and "│" in lead), DIM))
            if token.type not in ("fence", "code_block"):
                room = max(columns - len(lead), 10)
                body = self._body(token, inside, lines, room, is_preview)
                drawn += (markup.paint(margin if n else lead, DIM) + x for n, x in enumerate(body))
                continue
            # Code has no margin and is not wrapped, so that it can be copied as it is.
            code, (part, offset) = _code_lines(token), divmod(line, _COLOURED_LINES)
            if not 0 <= line < len(code):
                opening = f"{lead * (lead != margin)}─── {token.info.strip()}".rstrip()
                drawn.append(markup.paint(opening if line < 0 else "───", DIM))
            elif is_preview:
                drawn += rows(code[line], columns)
            else:
                if (first, part) not in coloured:
                    some = code[line - offset :][:_COLOURED_LINES]
                    coloured[first, part] = markup.code(some, token.info)
                drawn.append(coloured[first, part][offset])
        return drawn

    def _body(
        self, token: Token, inside: Sequence[Token], lines: list[str], room: int, cuts: bool
    ) -> list[str]:
        markup, texts = self._markup, [x.content for x in inside if x.type == "inline"]
        match token.type:
            case "hr":
                return [markup.paint("─" * min(room, 40), DIM)]
            case "heading_open":
                marks = "" if markup.has_styles else f"{'#' * int(token.tag[1])} "
                style = f"{BOLD};{CYAN}" if token.tag in ("h1", "h2") else BOLD
                return markup.prose(marks + texts[0], room, cuts, style)
            case "table_open":
                aligns = [str(x.attrGet("style")) for x in inside if x.type == "th_open"]
                written = lines[slice(*token.map or ())]
                # The parser drops the cells that the header lacks, as after a | in a span of code.
                if max(map(_count_cells, written[2:]), default=0) > _count_cells(written[0]):
                    return markup.prose("\n".join(written), room, cuts)
                return markup.table(texts, aligns, room, cuts)
        return markup.prose("".join(texts), room, cuts)


def _parse(source: str) -> list[Token]:
    """Find only the blocks. The text in each is parsed when it is drawn."""
    tokens: list[Token] = []
    PARSER.block.parse(source, PARSER, {}, tokens)
    return tokens


def _blocks(tokens: list[Token]) -> Iterator[_Block]:
    leads: list[str] = []  # one for each open quote or item
    numbers: list[int | None] = []  # for each open list, the number of its next item

    def block(token: Token, inside: Sequence[Token] = ()) -> _Block:
        lead = "".join(leads)
        leads[:] = (re.sub(r"[^│]", " ", each) for each in leads)
        return _Block(token, inside, lead, "".join(leads))

    for index, token in enumerate(tokens):
        match token.type:
            case "bullet_list_open":
                numbers.append(None)
            case "ordered_list_open":
                numbers.append(int(token.attrs.get("start", 1)))
            case "bullet_list_close" | "ordered_list_close":
                numbers.pop()
            case "blockquote_open" | "list_item_open":
                if token.type == "blockquote_open":
                    leads.append("│ ")
                elif (number := numbers[-1]) is None:
                    leads.append("• ")
                else:
                    leads.append(f"{max(number, int(token.info))}{token.markup} ")
                    numbers[-1] = number + 1
                if tokens[index + 1].nesting < 0:  # it is empty, like the answer "42."
                    yield block(token)
            case "blockquote_close" | "list_item_close":
                leads.pop()
            case "fence" | "code_block":
                code = block(token)
                yield from (code._replace(line=n) for n in range(-1, len(_code_lines(token)) + 1))
            case "hr":
                yield block(token)
            case "paragraph_open" | "heading_open" | "table_open":
                ends = (n for n in range(index + 1, len(tokens)) if tokens[n].level == token.level)
                yield block(token, tokens[index : next(ends)])


def _first_line(token: Token) -> int:
    return token.map[0] if token.map else 0


def _follows_gap(lines: list[str], index: int) -> bool:
    return index > 0 and not lines[index - 1].strip("> \t\r")


def _code_lines(token: Token) -> list[str]:
    if "lines" not in token.meta:
        token.meta["lines"] = token.content.removesuffix("\n").split("\n") if token.content else []
    lines: list[str] = token.meta["lines"]
    return lines


def _count_cells(row: str) -> int:
    return len(re.split(r"(?<!\\)\|", row.strip("> \t").removeprefix("|").removesuffix("|")))
