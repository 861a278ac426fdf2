"""Read YAML as version 1.2 has it, with line numbers, `!env`, and limits on size."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dsh.core.errors import DshError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
NULL = r"~|null|Null|NULL|"
BOOLEAN = r"true|True|TRUE|false|False|FALSE"
INTEGER = r"[-+]?[0-9]{1,4000}|0o[0-7]+|0x[0-9a-fA-F]+"
FLOAT = r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
_NOT_FINITE = r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
_CORE = "tag:yaml.org,2002:"
_SMALLER = "keep large data in a file of its own, and name that file in the config"
_SLIPS = (
    (rb"[ -]*\t", "the line is indented with a tab", "YAML indents with spaces only"),
    (rb"```", "this is a Markdown code fence", "delete the lines that start with ```"),
    (rb"[\w :-]*\xc2\xa0", "the line has a no-break space", "retype its spaces"),
)


class Env(NamedTuple):
    """`!env NAME`, `!env [NAME, default]` or `!key NAME`, not yet read."""

    name: str
    default: tuple[Any, ...]
    where: str
    tag: str = "!env"
    withheld: bool = False
    """It is in the patch of an isolated plugin that lacks the grant, so it reads as unset."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Env) and (*self[:2], self.tag) == (*other[:2], other.tag)

    def variable(self) -> str | None:
        value = None if self.withheld else os.environ.get(self.name)
        return value if self.tag == "!env" else (value or "").strip() or None

    def read(self) -> Any:
        if (value := self.variable()) is not None:
            return value
        if self.withheld and not self.default:
            raise Withheld(self)
        if self.tag == "!key":
            message = f"there is no key {self.name}, and {self.where} needs it"
            raise DshError(message, f"run `dsh keys set {self.name}`, or export {self.name}")
        if not self.default:
            raise DshError(
                f"the variable {self.name} is not set, and {self.where} needs it",
                f"set it, or give a default: !env [{self.name}, VALUE]",
            )
        return resolve_env(self.default[0])


class Withheld(DshError):
    def __init__(self, value: Env) -> None:
        super().__init__(f"it is isolated and may not have {value.name}, which {value.where} reads")
        self.grant = f"key={value.name}"


def resolve_env(value: Any) -> Any:
    """Return a plain copy of `value` with each `!env` and `!key` read."""
    if isinstance(value, Env):
        return value.read()
    if isinstance(value, dict):
        return {key: resolve_env(each) for key, each in value.items()}
    return [resolve_env(each) for each in value] if isinstance(value, list) else value


class Map(dict[str, Any]):
    """A mapping that knows its line, and each key's."""

    line: int
    lines: dict[str, int]


class Seq(list[Any]):
    """A sequence that knows each item's line."""

    lines: list[int]


_TAGS = {
    "!": object,
    "!!str": str,
    "!!int": int,
    "!!float": float,
    "!!bool": bool,
    "!!null": type(None),
    "!!seq": Seq,
    "!!map": Map,
}


def read_yaml(path: Path, label: str | None = None) -> Any:
    """Return the file's one document, or None. `label` names the file in messages."""
    label = label or str(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DshError(f"cannot read {label}: {error.strerror}", "check the path") from error
    if len(data) > MAX_BYTES:
        raise DshError(f"{label} is larger than 1 MiB", _SMALLER)
    return _parse(data, label)


def parse_value(text: str, label: str) -> Any:
    """Parse a value that comes from no file. Messages name it by `label`, with no line number."""
    return _parse(text.encode(), label, numbered=False)


@cache  # a change composes two generations, which have most of their patches in common
def _parse(data: bytes, label: str, numbered: bool = True) -> Any:
    try:
        events = yaml.parse(data, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return _Builder(events, label, numbered).document()
    except yaml.MarkedYAMLError as error:
        raise _explained(error, data.splitlines(), label) from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        message = f"{label}:{line}: this is not valid text ({error.reason})"
        raise DshError(message, "save the file as UTF-8") from error


def _explained(error: yaml.MarkedYAMLError, lines: list[bytes], label: str) -> DshError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    for number in (line, line - 1):  # the parser may notice a typo one line late
        for pattern, problem, hint in _SLIPS:
            if 0 < number <= len(lines) and re.match(pattern, lines[number - 1]):
                return DshError(f"{label}:{number}: invalid YAML: {problem}", hint)
    mark = error.context and error.context_mark
    context = f" ({error.context} from line {mark.line + 1})" if mark else ""
    hint = "check the indentation, and quote text that holds ': ' or '#'"
    return DshError(f"{label}:{line}: invalid YAML: {error.problem}{context}", hint)


class _Builder:
    def __init__(self, events: Iterator[Any], label: str, numbered: bool) -> None:
        self._events, self._label, self._numbered = events, label, numbered
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0  # of the document with its aliases written out
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, 0)
                if found is not None and value is not None:
                    raise self._error(event, "a second document starts here", "remove the `---`")
                found = found if value is None else value
        return found

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "define the anchor above it, or quote text that starts with *"
                raise self._error(event, f"the alias *{event.anchor} names no anchor", hint)
            value, size, height = self._anchors[event.anchor]
            self._grow(event, size, depth + height)
            return value
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._grow(event, len(getattr(event, "value", "")) or 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            as_text = event.tag in ("!", "!env", "!key", f"{_CORE}str") or (
                event.style and not event.tag
            )
            value = event.value if as_text else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth + 1)
        else:
            value = self._mapping(event, depth + 1)
        value = self._tagged(event, value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        if self._size > MAX_BYTES:
            raise self._error(event, "aliases expand the file past 1 MiB", _SMALLER)
        if depth > MAX_DEPTH:
            raise self._error(event, f"this is nested more than {MAX_DEPTH} deep", _SMALLER)

    def _sequence(self, depth: int) -> Seq:
        items = Seq()
        items.lines = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines.append(_line(event))
            items.append(self._node(event, depth))
        return items

    def _mapping(self, start: Any, depth: int) -> Map:
        mapping = Map()
        mapping.line, mapping.lines = _line(start), {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text", "quote it")
            if event.tag not in (None, "!", f"{_CORE}str"):
                raise self._error(event, "a key is text, and takes no tag", "remove the tag")
            key = event.value
            if key in mapping.lines:
                problem = f"the key {key!r} is given twice (first on line {mapping.lines[key]})"
                raise self._error(event, problem, "keep one, or begin a new row with '- '")
            self._grow(event, len(key), depth)
            value = self._node(next(self._events), depth)
            if key == "<<" and not event.style:
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._error(event, "<< merges mappings only", "write `<<: *anchor`")
                    mapping.update({k: v for k, v in merged.items() if k not in mapping})
            else:
                mapping[key], mapping.lines[key] = value, _line(event)
        return mapping

    def _tagged(self, event: Any, value: Any) -> Any:
        usage = "`!env NAME` or `!env [NAME, default]`"
        if event.tag == "!key":
            if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_]\w*", value):
                hint = (
                    "write `!key NAME`, with the key's name, and store it with `dsh keys set NAME`"
                )
                raise self._error(event, "this !key is malformed", hint)
            return Env(value, (), self._where(event), "!key")
        if event.tag == "!env":
            name, *default = value if isinstance(value, list) and value else [value]
            if not isinstance(name, str) or not re.fullmatch(r"\w+", name) or len(default) > 1:
                raise self._error(event, "this !env is malformed", f"write {usage}")
            return Env(name, tuple(default), self._where(event))
        tag = (event.tag or "!").replace(_CORE, "!!")
        if tag not in _TAGS:
            hint = f"a patch runs no code; to read a variable, write {usage}"
            raise self._error(event, f"the tag {tag} is not supported", hint)
        if tag == "!!float" and type(value) is int and value.bit_length() < 1024:
            return float(value)
        if tag != "!" and type(value) is not _TAGS[tag]:
            raise self._error(event, f"this value is no {tag}", "correct it, or remove the tag")
        return value

    def _error(self, event: Any, problem: str, hint: str) -> DshError:
        return DshError(f"{self._where(event)}: {problem}", hint)

    def _where(self, event: Any) -> str:
        return f"{self._label}:{_line(event)}" if self._numbered else self._label


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(text: str) -> Any:
    if text[:1].isalpha() and len(text) > len("false"):
        return text
    if re.fullmatch(NULL, text):
        return None
    if re.fullmatch(BOOLEAN, text):
        return text.lower() == "true"
    if text[0] not in "0123456789+-.":
        return text
    if re.fullmatch(INTEGER, text):
        return int(text, 0 if text[:2] in ("0o", "0x") else 10)
    if re.fullmatch(_NOT_FINITE, text):
        return float(text.replace(".", ""))
    return float(text) if re.fullmatch(FLOAT, text) else text
