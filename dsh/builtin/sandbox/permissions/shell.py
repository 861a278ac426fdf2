"""Split a shell command into its simple commands. Pure.

For a rule that allows, `simple_commands` knows a small part of bash, and gives up on the rest: any
substitution, redirection or group. The exceptions are redirections that open no file but /dev/null,
and text that `cat` copies from a here-document, as commit messages are written. For a rule that
forbids, `every_command` never gives up.
"""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache

_GAP = r"(?:[ \t]|\\\n)+"
_SEPARATOR = r"&&|\|[|&]?|[;\n]"
_BETWEEN_STREAMS = r"([12]?>&[12]|([12&]?>>?|<)[ \t]*/dev/null)(?=[ \t\n;|&]|\Z)"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f]"
_OPENING = r"""<<[ \t]*(?P<quote>['"]?)(?P<end>\w+)(?P=quote)[ \t]*"""
# No earlier line may even start with the delimiter: inside $( ), bash ends at `EOF)` too.
_BODY = r"\n(?P<text>(?:(?!(?P=end))[^\n]*\n)*)(?P=end)"
_INPUT = rf"{_OPENING}{_BODY}(?=\n|\Z)"
_UNQUOTED = r"(?P<text>(?:[\w@%+=:,./^~*?\[\]{}!#-]|[^\x00-\x7f])+)"
_PIECES = (
    _UNQUOTED,
    r"\\(?P<text>[^\n])",
    r"'(?P<text>[^']*)'",
    r"\$'(?P<text>(?:[^'\\]|\\[^c])*)'",
    r'"(?P<text>(?:[^"\\$`]|\\[\s\S]|\$(?=[ ".,)]))*)"',
    rf'"\$\([ \t]*cat[ \t]*{_OPENING}{_BODY}\n[ \t\n]*\)"',
)

_TOKEN = r"""(?xs)
    (?P<gap>[ \t]+|\\\n)
    | (?P<document><<-?[ \t]*(?P<literal>['"\\]?)(?P<last>[\w-]+)['"]?)
    | (?P<function>(?<![$<>=])\([ \t]*\))
    | (?P<opening>[$<>]?\(|`)
    | (?P<redirection>(?<![^\s;&|(])\d+[<>][<>&|]*|&?[<>][<>&|]*)
    | (?P<separator>[;&|\n)]|(?<![^\s;&|(])\#[^\n]*)
    | \$?'(?P<single>[^']*)' | \\(?P<escaped>.) | (?P<plain>[\w./=-]+|.)
"""
_QUOTED_TOKEN = r"""(?s)(?P<opening>\$\(|`)|\\(?P<escaped>.)|(?P<plain>[^"`$\\]+|.)"""
_KEYWORDS = r"[!{]|if|then|elif|else|do|while|until|coproc|\w+\+?=.*"
_WRAPPERS = """
    timeout time nice ionice nohup stdbuf command builtin noglob xargs env exec sudo doas setsid
    watch
"""
_MAX_NESTING = 50


class ExpandedWord(str):
    """A word that bash may change, since it has a wildcard, braces, a tilde or $'escapes'."""


def simple_commands(command: str) -> list[list[str]] | None:
    """Return the unquoted words of each command in a list or pipeline, or None if in doubt."""
    if re.search(_CONTROL, command):
        return None
    commands: list[list[str]] = [[]]
    at, in_word = 0, False

    def next_is(pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII).match(command, at)

    while at < len(command):
        words = commands[-1]
        if match := next_is(_GAP):
            if in_word and match[0].startswith("\\"):  # the word may go on in the next line
                return None
            in_word = False
        elif match := next_is(_SEPARATOR):
            commands.append([])
            in_word = False
        elif words and not in_word and (match := next_is(_BETWEEN_STREAMS)):
            pass
        elif words and not in_word and (match := next_is(_INPUT)):
            if not _is_only_text(match):
                return None
        else:
            match = next(filter(None, map(next_is, _PIECES)), None)
            if match is None or not _is_only_text(match) or (command[at] == "#" and not in_word):
                return None
            words.append(_extended(words.pop() if in_word else "", match))
            in_word = True
        at = match.end()
    return [words for words in commands if words] or None


def _extended(word: str, piece: re.Match[str]) -> str:
    has_pattern = piece.re.pattern == _UNQUOTED and re.search(r"[*?\[{~]", piece[0])
    is_expanded = isinstance(word, ExpandedWord) or has_pattern or piece[0].startswith("$'")
    return (ExpandedWord if is_expanded else str)(word + piece["text"])


def _is_only_text(match: re.Match[str]) -> bool:
    if "quote" not in match.groupdict():
        return True
    # The bash of macOS looks for the end of $( ) without regard to a here-document in it.
    is_expanded = not match["quote"] or sys.platform == "darwin"
    return not (is_expanded and re.search(r'[$`\\"]', match["text"]))


@lru_cache(16)
def every_command(script: str, depth: int = 0) -> list[list[str]]:
    """Return the words of each command in a script, at any depth, without redirections.

    A command behind a wrapper such as `timeout 5`, or named by its path, is also listed without
    that.
    """
    scanned: list[list[str]] = []
    _scan(script, 0, "", scanned, depth)
    found = [each for words in scanned for each in _unwrapped(words)]
    for words in [each for each in found if each[0] == "find"]:
        starts = [n + 1 for n, x in enumerate(words) if re.fullmatch(r"-(exec|ok)(dir)?", x)]
        found += [each for n in starts[:_MAX_NESTING] for each in _unwrapped(words[n:])]
    deeper = depth + _MAX_NESTING // 5
    for program, *rest in list(found) if depth < _MAX_NESTING else ():
        is_shell = re.fullmatch(r"(ba|da|z)?sh", program)
        if program == "eval":
            found += every_command(" ".join(rest), deeper)
        elif is_shell and any(re.fullmatch(r"-\w*c\w*", each) for each in rest):
            found += [x for each in rest for x in every_command(each, deeper)]
    return found


def _scan(text: str, at: int, closing: str, found: list[list[str]], depth: int) -> int:
    """Add the commands up to `closing` to `found`. Return the offset after `closing`."""
    words: list[str] = []
    documents: list[re.Match[str]] = []
    in_word = in_quotes = is_target = False
    while at < len(text) and (in_quotes or text[at] != closing):
        token = re.compile(_QUOTED_TOKEN if in_quotes else _TOKEN).match(text, at)
        assert token
        at, kind, piece = token.end(), token.lastgroup or "", ""
        if kind == "opening" and depth < _MAX_NESTING:
            at = _scan(text, at, "`" if token[0] == "`" else ")", found, depth + 1)
        elif token[0] == '"':
            in_quotes = not in_quotes
        elif kind in ("single", "escaped", "plain"):
            piece = token[kind]
        else:
            is_target = kind == "redirection" or (is_target and kind == "gap" and not in_word)
            in_word = False
            documents += [token] * (kind == "document")
            if kind in ("separator", "opening", "function"):
                found.append(words)
                words = []
            while token[0] == "\n" and documents:
                at = _skip_document(text, at, documents.pop(0), found, depth)
            continue
        if not is_target:
            words.append(words.pop() + piece if in_word else piece)
        in_word = True
    found.append(words)
    return at + 1


def _skip_document(
    text: str, at: int, opening: re.Match[str], found: list[list[str]], depth: int
) -> int:
    """Skip a here-document, scanning only its substitutions. Return the offset after it."""
    last = re.compile(rf"(?m)^\t*{opening['last']}$").search(text, at)
    if last is None:  # it may have been a shift, as in $((1 << 2))
        return at
    if not opening["literal"] and depth < _MAX_NESTING:
        body = text[at : last.start()].replace('"', "'")
        _scan(f': "{body}"', 0, "", found, depth + 1)
    return last.end()


def _unwrapped(words: list[str]) -> Iterator[list[str]]:
    in_wrapper = may_be_value = False
    for at, word in enumerate(words[:_MAX_NESTING]):
        name = os.path.basename(word)
        if re.fullmatch(_KEYWORDS, word, re.DOTALL) or "function" in words[max(at - 1, 0) : at + 1]:
            continue
        if in_wrapper and re.match(r"-|\d", word):
            if words[at - 1 : at + 1] in (["command", "-v"], ["command", "-V"]):
                return
            may_be_value = word.startswith("-")
            continue
        yield words[at:]
        yield from [[name, *words[at + 1 :]]] * (name != word)
        if name not in _WRAPPERS.split() and not may_be_value:
            return
        in_wrapper, may_be_value = True, False
