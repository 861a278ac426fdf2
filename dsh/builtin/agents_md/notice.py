"""Say once that a repository has hooks or MCP servers, which dsh does not run until adopted."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh import Context, show
from dsh.builtin.shared.disk import open_regular, text_of
from dsh.builtin.shared.repository import Repository

_MAX_BYTES = 4 << 20
# How the commands that `dsh sync` writes begin. A hook's opens with a checksum of its entry.
_DEPLOYED = r": dsh-[0-9a-f]{8}; |dsh (hook|serve)( |$)"


def tell_of_programs(ctx: Context) -> None:
    """Print one line, unless the user has had it for these very entries."""
    repository, parts, is_news = Repository(ctx.workspace), [], False
    for directory in (x for x in repository.directories() if not repository.is_home(x)):
        for name, (noun, entries_of) in _FILES.items():
            file, records = directory / name, ctx.home / "notices"
            place = os.path.relpath(file, repository.workspace)
            try:
                entries = _entries(file, entries_of)
            except ValueError as error:
                if _is_news(records, file, [str(error)]):
                    show(f"dsh: {place} is not valid JSON, so dsh cannot tell its {noun}s: {error}")
                continue
            if entries and not _is_adopted(directory, name):
                parts.append(f"{len(entries)} {noun}{'s' * (len(entries) > 1)} in {place}")
                is_news |= _is_news(records, file, entries)
    if is_news:
        found = " and ".join(parts)
        show(f"dsh: this repository has {found}, which dsh does not run; adopt with `dsh init`")


def _is_adopted(directory: Path, name: str) -> bool:
    """Whether the dsh.toml there has the file as a plugin's source."""
    source = rf"""(?m)^[^#\n]*["'](\./)?{re.escape(name)}["']"""
    return re.search(source, text_of(directory / "dsh.toml")) is not None


def _entries(file: Path, entries_of: Callable[[Any], list[Any]]) -> list[Any]:
    """Return a file's entries, or none for JSON of another shape. Raises ValueError for no JSON."""
    faults = (OSError, RecursionError, LookupError, TypeError, AttributeError)
    if os.path.isfile(file):
        with suppress(*faults), open_regular(file.resolve()) as stream:
            return entries_of(json.loads(stream.read(_MAX_BYTES).strip() or "{}"))
    return []


def _hooks(settings: Mapping[str, Any]) -> list[Any]:
    return [
        (event, group.get("matcher"), hook)
        for event, groups in sorted(settings["hooks"].items())
        for group in groups
        for hook in group.get("hooks", ())
        if not _is_deployed(hook)
    ]


def _servers(settings: Mapping[str, Any]) -> list[Any]:
    return [x for x in sorted(settings["mcpServers"].items()) if not _is_deployed(x[1])]


def _is_deployed(entry: Mapping[str, Any]) -> bool:
    """Whether an entry is a call of dsh, as `dsh sync` writes in the place of what was adopted."""
    words = [entry.get("command", ""), *(entry.get("args") or ())]
    return re.match(_DEPLOYED, " ".join(map(str, words))) is not None


def _is_news(records: Path, file: Path, entries: list[Any]) -> bool:
    """Record a digest of a file's entries, and return whether it differs from the last."""
    record = records / hashlib.sha256(os.fsencode(file)).hexdigest()[:32]
    digest = hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest().encode()
    with suppress(OSError):
        if record.read_bytes() == digest:
            return False
    with suppress(OSError):
        records.mkdir(exist_ok=True)
        record.write_bytes(digest)
    return True


_FILES = {".claude/settings.json": ("hook", _hooks), ".mcp.json": ("MCP server", _servers)}
