"""Edit JSON that may have comments and trailing commas, and leave all other text as it is.

Taking out what was added gives back the same text. A mistake raises `json.JSONDecodeError`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_STRING, _COMMENT = r'"(?:[^"\\\n]|\\.)*"', r"//[^\r\n]*|/\*(?s:.*?)\*/"

_TOKEN = re.compile(rf"{_COMMENT}|({_STRING}|[\[\]{{}},:]|[\w.+-]+)")

_Tokens = Iterator[re.Match[str]]


class _Node(NamedTuple):
    key: str | int
    start: int
    """Of its key, if it has one."""
    opening: int
    end: int
    children: list["_Node"]
    comma: int = 0
    """Where the comma after it is, if there is one."""


def loads(text: str) -> Any:
    def blanked(found: re.Match[str]) -> str:  # so that an error has the right line and column
        return found[0] if found[0][0] == '"' else re.sub(".", " ", found[0])

    bare = re.sub(rf"{_STRING}|{_COMMENT}|\A\ufeff", blanked, text)
    return json.loads(re.sub(rf"{_STRING}|,(?=\s*[]}}])", blanked, bare))


def added(text: str, path: Sequence[str], value: Any, key: str | None = None) -> str:
    """Put `value` last in the list at `path`, or under `key` in the object there."""
    root = _parse(text)
    node = _find(root, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    label = "" if key is None else f"{json.dumps(key)}: "
    end = len(text[: node.end - 1].rstrip())  # after any comment on the last member
    last = node.children[-1] if node.children else None
    is_flat = "\n" not in text[last.end if last else node.opening : node.end]
    if last and is_flat:
        new = f" {label}{json.dumps(value)}"
    else:
        step = (root.children and _indent(text, root.children[0].start)) or "  "
        outer = _indent(text, node.opening)
        inner = _indent(text, last.start) if last else outer + step
        new = f"\n{label}{json.dumps(value, indent=step)}".replace("\n", newline + inner)
        new += newline + outer if is_flat else ""
    if last is None:
        return text[:end] + new + text[end:]
    if last.comma:
        return f"{text[:end]}{new},{text[end:]}"
    return f"{text[: last.end]},{text[last.end : end]}{new}{text[end:]}"


def without(text: str, path: Sequence[str | int]) -> str:
    """Take out the member or item at `path`. Comments around it stay."""
    parent = _find(_parse(text), path[:-1])
    node = _find(parent, path[-1:])
    before = text[: node.start]
    after = text[node.end : node.comma] + text[node.comma + 1 :] if node.comma else text[node.end :]
    if not node.comma and len(parent.children) > 1:
        comma = parent.children[-2].comma
        before = before[:comma] + before[comma + 1 :]
    if before.rstrip()[-1] + after.lstrip()[0] in ("{}", "[]") and (
        len(before.rstrip()) == parent.opening + 1
    ):
        return before.rstrip() + after.lstrip()
    # If more follows on its line, the line break stays: it may end a comment.
    if "\n" in before[len(before.rstrip()) :] and after.partition("\n")[0].strip():
        return before + after.lstrip(" ")
    return before.rstrip() + after


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _find(node: _Node, path: Sequence[str | int]) -> _Node:
    for key in path:  # of two members with one key, the last counts
        node = next(each for each in reversed(node.children) if each.key == key)
    return node


def _parse(text: str) -> _Node:
    """Find where each value lies, in text that `loads` accepts."""
    tokens = (each for each in _TOKEN.finditer(text) if each[1])
    first = next(tokens)
    return _value("", first.start(), first, tokens)


def _value(key: str | int, start: int, first: re.Match[str], tokens: _Tokens) -> _Node:
    children: list[_Node] = []
    token = first
    while first[0] in ("{", "[") and (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            children[-1:] = [each._replace(comma=token.start()) for each in children[-1:]]
        elif first[0] == "[":
            children.append(_value(len(children), token.start(), token, tokens))
        else:
            next(tokens)  # the colon
            children.append(_value(json.loads(token[0]), token.start(), next(tokens), tokens))
    return _Node(key, start, first.start(), token.end(), children)
