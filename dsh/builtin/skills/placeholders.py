"""Fill in a text's placeholders, in one pass, so that inserted text is never expanded."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

Variables = dict[str, Callable[[], object]]

Style = Literal["from 0", "declared", "undeclared", "braces"]
"""How a text takes its arguments.

- "from 0": as Claude Code does now, where `$1` is the second.
- "declared": as it once did, where `$1` is the first. A text that has `$0` counts from 0.
- "undeclared": likewise, in a skill that may take none. A `$1` in its code is then the shell's.
- "braces": as Gemini's commands do, with `{{args}}` alone.
"""

PLACEHOLDER = re.compile(
    r"""(?P<escape>(?<!\\)\\)?
        \$(?: ARGUMENTS\[(?P<index>\d{1,3})\]
            | (?P<number>\d+(?:[.,]\d+)*)  # with more than one digit, it is a price
            | \{(?P<braced>\w+|/|user_config\.[\w-]+)\}
            | (?P<bare>[A-Za-z_]\w*) )
        | \{\{args\}\}""",
    re.VERBOSE | re.ASCII,
)
_CODE = re.compile(r"```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z)|`[^`\n]*`", re.DOTALL)
# Not shlex: people type sentences, in which an apostrophe opens nothing and a backslash is itself.
_WORD = re.compile(r"""([\w-]+=)? (?: "([^"]*)" | '([^']*)' )(?!\S) | (\S+)""", re.VERBOSE)


class Value(NamedTuple):
    """What a placeholder stands for."""

    text: str
    words: Sequence[str]
    """The text as a command's arguments."""


class Template:
    def __init__(
        self,
        text: str,
        variables: Variables,
        arguments: str = "",
        names: Sequence[str] = (),
        style: Style = "undeclared",
    ) -> None:
        """`names` are the arguments' names, in order."""
        self.text, self.style = text, style
        self._variables, self._arguments, self._names = variables, arguments, names
        self._words = ["".join(groups) for groups in _WORD.findall(arguments)]
        self._code_edges = [edge for each in _CODE.finditer(text) for edge in each.span()]
        self._has_all = False
        used = {x["number"] for x in PLACEHOLDER.finditer(text) if self._may_count(x)}
        self._digits = "0123456789" if style == "from 0" or "0" in used else "123456789"
        # If no arguments are expected, a `$5` with no `$4` is five dollars.
        is_unsure = style == "undeclared"
        self._counted = {*takewhile(lambda digit: digit in used or not is_unsure, self._digits)}

    def is_code(self, position: int) -> bool:
        return bisect(self._code_edges, position) % 2 == 1

    def filled(self, start: int = 0, end: int | None = None) -> str:
        """Return a part of the text, with its placeholders filled in."""
        parts, end = [], len(self.text) if end is None else end
        for match in PLACEHOLDER.finditer(self.text, start, end):
            value = self.value(match)
            parts += [self.text[start : match.start()], value.text if value else self.kept(match)]
            start = match.end()
        return "".join([*parts, self.text[start:end]])

    def ending(self) -> str:
        """Return the arguments, unless a placeholder that was filled has held them all."""
        return f"\n\nARGUMENTS: {self._arguments}" if self._arguments and not self._has_all else ""

    def value(self, match: re.Match[str], in_command: bool = False) -> Value | None:
        """Return a placeholder's value, or None if it is no placeholder here."""
        name, escape = match["braced"] or match["bare"], match["escape"] or ""
        if name in self._variables:  # as in Claude Code, a backslash does not stop these
            return _word(f"{escape}{self._variables[name]()}")
        is_braces = match[0] == "{{args}}"
        if escape or is_braces != (self.style == "braces"):
            return None
        if is_braces or name == "ARGUMENTS":
            self._has_all = True
            return Value(self._arguments, [self._arguments] if is_braces else self._words)
        position = self._position(match, in_command)
        if position is not None and position < len(self._words):
            return _word(self._words[position])
        return Value("", []) if name in self._names and self.style == "from 0" else None

    def kept(self, match: re.Match[str]) -> str:
        """Return what has no value as it is written, less a backslash that escaped an argument."""
        name = match["braced"] or match["bare"]
        is_argument = name in (None, "ARGUMENTS", *self._names) and self.style != "braces"
        is_the_shells = self.style == "undeclared" and self.is_code(match.start())
        return match[0].removeprefix("\\") if is_argument and not is_the_shells else match[0]

    def _position(self, match: re.Match[str], in_command: bool) -> int | None:
        if match["index"]:
            return int(match["index"])
        if (name := match["braced"] or match["bare"]) in self._names:
            return self._names.index(name)
        digit = match["number"]
        if in_command and not _is_awks(match):
            return self._digits.index(digit) if digit in {*self._digits} else None
        is_counted = digit in self._counted and self._may_count(match)
        return self._digits.index(digit) if is_counted else None

    def _may_count(self, match: re.Match[str]) -> bool:
        if not match["number"] or match["escape"] or _is_awks(match):
            return False
        return self.style != "undeclared" or not self.is_code(match.start())


def _word(text: str) -> Value:
    return Value(text, [text])


def _is_awks(match: re.Match[str]) -> bool:
    return match.string.endswith("{print ", 0, match.start())
