"""Read a skill or a command: Markdown below YAML front matter, as people really write it.

It is in the core because the plugin manager and the `skills` plugin must agree on every file.
"""

import os
import re
import stat
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from dsh.core.errors import DshError

MAX_BYTES = 1024 * 1024
MAX_FRONT_MATTER = 32 * 1024
MAX_NAME = 64

_MAX_DEPTH = 32  # the parser slows down with each level
_OPENING = re.compile(rb"\s*---[ \t]*\n")
_CLOSING = re.compile(rb"\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_KEY = re.compile(r"^([\w-]+)[ \t]*:", re.MULTILINE)
_NOT_IN_A_NAME = re.compile(r"[^\w-]+")
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_EXAMPLE = "start it with the lines `---`, `name: NAME`, `description: WHEN TO USE IT` and `---`"
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)
_SUFFIX = re.compile(r"(\.(agent|prompt|instructions|chatmode))?\.\w+\Z")


class SkillFile(NamedTuple):
    name: str
    """Usable as a slash command: lower case, with no space or colon."""
    description: str
    """On one line."""
    fields: Mapping[str, str]
    """Each key of the front matter. A list or a mapping is given as it was written."""
    body: str

    def listed(self, key: str) -> list[str]:
        """Return the items of a YAML list, or of a line with commas. A comma in braces is kept."""
        text = re.sub(r"(?s)^\[(.*)\]$", r"\1", self.fields.get(key, ""))
        items = re.findall(r"(?:\{[^{}\n]*\}|[^,\n])+", re.sub(r"(?m)^\s*- +|(^|\s)#.*", "", text))
        words = (each.strip(" \t\"'") for each in items)
        return [each for each in words if each not in ("", "null", "~")]

    def flag(self, key: str, default: bool = False) -> bool:
        return _FLAGS.get(self.fields.get(key, "").lower(), default)


def read_skill(
    path: str | Path, *, body: bool = True, agent: str = "", content: bytes | None = None
) -> SkillFile:
    """Read a SKILL.md, or any other file as a command: Markdown, or TOML with a `prompt`.

    Pass `body=False` when listing many skills: decoding the body is most of the work. Only
    for the `agent` Claude Code may a SKILL.md have no front matter. With `content`, the
    file is not opened.
    """
    data = _normalised(_bytes(path) if content is None else content, path)
    file_name = str(path).rpartition("/")[2].lower()
    if file_name.endswith(".toml"):
        fields = _toml_fields(data, path)
        text = fields.pop("prompt").strip()
    else:
        head, rest = _split_front_matter(data, path)
        fields = _fields(_decoded(head, path)) if head else {}
        text = _decoded(rest, path).strip() if body or not fields.get("description") else ""
    if file_name == "skill.md":
        if not fields and agent != "claude-code":
            raise DshError(f"{path} has no front matter", _EXAMPLE)
        name = _usable(fields.get("name", "")) or _usable(Path(path).absolute().parent.name)
        opening = _first_paragraph(text) if not fields.get("description") else ""
    else:
        name = _usable(_SUFFIX.sub("", file_name))
        opening = text.partition("\n")[0].lstrip("#")
    if not (description := fields.get("description") or opening):
        raise DshError(f"{path} is empty", "write its text in it, or delete it")
    if not name:
        raise DshError(f"{path} has no name with a letter or a digit in it", "rename it")
    return SkillFile(name, " ".join(description.split()), fields, text)


def _first_paragraph(text: str) -> str:
    """Return the first paragraph, after its heading if it has one: a title alone says little."""
    found = re.match(r"(?:#+ *(.*)\s*)?((?:.+\n?)*)", text)
    return ": ".join(filter(None, found.groups())) if found else ""


def _toml_fields(data: bytes, path: str | Path) -> dict[str, str]:
    import tomllib

    try:
        table = tomllib.loads(_decoded(data, path))
    except (ValueError, RecursionError) as error:
        raise DshError(f"{path} is not valid TOML: {error}", "correct it") from None
    if not isinstance(table.get("prompt"), str):
        raise DshError(f"{path} has no `prompt`", 'give its text as prompt = "..."')
    return {key: value for key, value in table.items() if isinstance(value, str)}


def _split_front_matter(data: bytes, path: str | Path) -> tuple[bytes, bytes]:
    """Split a file into its front matter and its body."""
    if not (opening := _OPENING.match(data)):
        return b"", data
    if not (closing := _CLOSING.search(data, opening.end() - 1)):
        raise DshError(f"the front matter of {path} has no end", "close it with a line `---`")
    if closing.start() > MAX_FRONT_MATTER:
        message = f"the front matter of {path} is larger than {MAX_FRONT_MATTER >> 10} KiB"
        raise DshError(message, "move the long text below it")
    return data[opening.end() : closing.start()], data[closing.end() :]


def _usable(name: str) -> str:
    return _NOT_IN_A_NAME.sub("-", name.lower()).strip("-_")[:MAX_NAME]


def _bytes(path: str | Path) -> bytes:
    try:
        # Without O_NONBLOCK, a pipe by this name would hold dsh for ever.
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise DshError(f"{path} is not a regular file", "put a text file in its place")
            return os.read(file, min(status.st_size, MAX_BYTES + 1))
        finally:
            os.close(file)
    except OSError as error:
        raise DshError(f"cannot read {path}: {error.strerror}", "check the file") from error


def _normalised(data: bytes, path: str | Path) -> bytes:
    if len(data) > MAX_BYTES:
        hint = "move the details to other files, and name those in it"
        raise DshError(f"{path} is larger than 1 MiB", hint)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removeprefix(BOM_UTF8)


def _decoded(data: bytes, path: str | Path) -> str:
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    raise DshError(f"{path} is not UTF-8 text", "save it as UTF-8")


def _fields(text: str) -> dict[str, str]:
    """Parse front matter, which is often invalid YAML, mostly for a colon in a sentence.

    In that case each key is parsed alone, and a value that is still invalid is taken as plain text.
    """
    if (fields := _as_yaml(text)) is not None:
        return fields
    fields, parts = {}, _KEY.split(text)
    for key, value in zip(parts[1::2], parts[2::2], strict=True):
        fields |= _as_yaml(f"{key}: {value}") or {key: value.strip()}
    return fields


def _as_yaml(text: str) -> dict[str, str] | None:
    """Parse a mapping from YAML events, so no tag runs, no alias expands and nothing recurses."""
    items: list[str] = []
    depth = start = 0
    try:
        for event in yaml.parse(text, _PARSER):
            if isinstance(event, yaml.CollectionStartEvent):
                is_list = isinstance(event, yaml.SequenceStartEvent)
                if depth == _MAX_DEPTH or (depth == 0 and is_list):
                    return None
                depth += 1
                start = event.start_mark.index if depth == 2 and event.start_mark else start
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
                if depth == 1 and event.end_mark:
                    items.append(text[start : event.end_mark.index].strip())
            elif isinstance(event, yaml.NodeEvent) and depth <= 1:
                if depth == 0 or not isinstance(event, yaml.ScalarEvent):
                    return None
                items.append(event.value.strip())
    except yaml.YAMLError:
        return None
    return dict(zip(items[::2], items[1::2], strict=True))
