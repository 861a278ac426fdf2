"""Split a streaming answer into the blocks of Markdown that are finished, and those that are not.

Finished rows scroll away and cannot be drawn again, so a block is finished only once the next has
begun for certain. Each line of code counts as a block, and a paragraph finishes row by row.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dsh import printable
from dsh.builtin.apps.cells import rows
from dsh.builtin.apps.chat.markup import Markup
from dsh.builtin.apps.screen import BOLD, CYAN, DIM

# HTML and the definitions of links would vanish from the screen, so they stay plain text.
# A line of dashes cannot make a heading of the rows above, which may have scrolled away.
_PARSER = MarkdownIt("js-default").disable(["reference", "lheading"])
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
        """The text since the start of the last block, or item of a list, at the top level."""
        self._done = 0
        """How many blocks of that text have been taken."""
        self._skip = 0
        """How many characters of the next block have been taken, as they are drawn."""
        self._has_news = self._has_begun = False

    def add(self, text: str) -> None:
        self._text += text
        self._has_news |= "\n" in text or len(self._text) <= _MAX_PREVIEW

    def take(self, columns: int, is_over: bool = False) -> list[str]:
        """Return the styled rows that have been finished since the last call."""
        if not (self._has_news or is_over):
            return []
        self._has_news = False
        source = printable(self._text if is_over else self._certain())
        tokens = _parse(source)
        blocks = list(_blocks(tokens))
        finished = len(blocks) if is_over else max(len(blocks) - 1, self._done)
        taken = self._rows(blocks[self._done : finished], source, columns, is_preview=False)
        if finished > self._done:
            self._done, self._skip = finished, 0
        self._has_begun |= bool(taken)
        if finished < len(blocks) and blocks[-1].token.type == "paragraph_open":
            taken += self._settled_rows(blocks[-1], source.split("\n"), columns)
        self._forget_finished(tokens)
        return taken

    def _certain(self) -> str:
        """Return the whole lines, and the whole words of the last line if it is a paragraph's."""
        lines = self._text[: self._text.rfind("\n") + 1]
        words = self._text[len(lines) :].rpartition(" ")[0]
        # With a letter, it cannot turn into a rule or the dashes of a table.
        if any(map(str.isalpha, words)) and len(self._text) <= _MAX_PREVIEW:
            blocks = list(_blocks(_parse(printable(lines + words))))
            if blocks and blocks[-1].token.type == "paragraph_open":
                return lines + words
        return lines

    def _settled_rows(self, block: _Block, lines: list[str], columns: int) -> list[str]:
        source, room = block.inside[1].content, _room(block, columns)
        body, skip = self._markup.settled(source, room, self._skip)
        if not body:
            return []
        drawn = [] if self._skip else self._gap(block, lines, self._has_begun)
        drawn += self._indented(body, block.margin if self._skip else block.lead, block.margin)
        self._skip, self._has_begun = skip, True
        return drawn

    def preview(self, columns: int) -> list[str]:
        """Return the styled rows of the rest. Each fits the width."""
        if len(self._text) > _MAX_PREVIEW:
            return list(rows(self._text[-1000:].rstrip().rpartition("\n")[2], columns))
        source = printable(self._text)
        return self._rows(list(_blocks(_parse(source)))[self._done :], source, columns, True)

    def _forget_finished(self, tokens: list[Token]) -> None:
        starts = [n for n, x in enumerate(tokens) if x.map and x.level == int(x.tag == "li")]
        if len(starts) > 1:
            self._done -= sum(1 for _ in _blocks(tokens[: starts[-1]]))
            lines, first = self._text.split("\n"), _first_line(tokens[starts[-1]])
            self._text = "\n" * _follows_gap(lines, first) + "\n".join(lines[first:])

    def _rows(self, blocks: list[_Block], source: str, columns: int, is_preview: bool) -> list[str]:
        markup, lines = self._markup, source.split("\n")
        drawn: list[str] = []
        coloured: dict[tuple[int, int], list[str]] = {}
        for index, block in enumerate(blocks):
            token, _, lead, margin, line = block
            first, skip = _first_line(token), 0 if index else self._skip
            if line < 0 and not skip:
                drawn += self._gap(block, lines, bool(drawn) or self._has_begun)
            if token.type not in ("fence", "code_block"):
                body = self._body(block, lines, _room(block, columns), is_preview, skip)
                drawn += self._indented(body, margin if skip else lead, margin)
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

    def _gap(self, block: _Block, lines: list[str], has_begun: bool) -> list[str]:
        if not (has_begun and _follows_gap(lines, first := _first_line(block.token))):
            return []
        return [self._markup.paint("│" * (">" in lines[first - 1] and "│" in block.lead), DIM)]

    def _indented(self, body: list[str], lead: str, margin: str) -> list[str]:
        return [self._markup.paint(margin if n else lead, DIM) + x for n, x in enumerate(body)]

    def _body(self, block: _Block, lines: list[str], room: int, cuts: bool, skip: int) -> list[str]:
        token, inside = block.token, block.inside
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
        return markup.prose("".join(texts), room, cuts, skip=skip)


def _parse(source: str) -> list[Token]:
    """Find only the blocks. The text in each is parsed when it is drawn."""
    tokens: list[Token] = []
    _PARSER.block.parse(source, _PARSER, {}, tokens)
    return tokens


def _blocks(tokens: list[Token]) -> Iterator[_Block]:
    leads: list[str] = []  # one for each open quote or item

    def block(token: Token, inside: Sequence[Token] = ()) -> _Block:
        lead = "".join(leads)
        leads[:] = (re.sub(r"[^│]", " ", each) for each in leads)
        return _Block(token, inside, lead, "".join(leads))

    for index, token in enumerate(tokens):
        match token.type:
            case "blockquote_open" | "list_item_open":
                bullet = f"{token.info}{token.markup} " if token.info else "• "
                leads.append("│ " if token.type == "blockquote_open" else bullet)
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


def _room(block: _Block, columns: int) -> int:
    return max(columns - len(block.lead), 10)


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
