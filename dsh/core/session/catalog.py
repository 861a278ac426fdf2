"""Find stored sessions, without opening any for writing."""

import json
import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.session.format import Reader
from dsh.core.terminal import warn

_TAIL_BYTES = 16 * 1024
_NOTE_VERSION = 1


class SessionSummary(NamedTuple):
    id: str
    updated: float
    workspace: str
    task: str
    parent: str | None = None
    """For a subagent's session, the id of its parent."""


def newest_first(directory: Path) -> list[Path]:
    logs = directory.glob("*.jsonl")
    return sorted(logs, key=lambda p: (_last_written(p), p.stat().st_mtime_ns, p), reverse=True)


def _last_written(path: Path) -> float:
    """Return the time of the log's last event, else the file's time, which copying changes."""
    facts = path.stat()
    try:
        with open(path, "rb") as file:
            tail = os.pread(file.fileno(), _TAIL_BYTES, max(facts.st_size - _TAIL_BYTES, 0))
    except OSError:
        tail = b""
    times = re.findall(rb'\n\{"seq":\d+,"time":(\d{1,15}),', tail)
    return int(times[-1]) / 1000 if times else min(facts.st_mtime, time.time())


def summarize(path: Path) -> SessionSummary:
    with open(path, "rb") as file:
        reader = Reader(file, path)
        first = next(
            (
                event
                for event in reader
                if event.type == "user/message" and "origin" not in event.data
            ),
            None,
        )
    task = "".join(block.get("text", "") for block in first.data["content"]) if first else ""
    header = reader.header or {}
    workspace, parent = header.get("workspace", ""), header.get("parent")
    return SessionSummary(path.stem, _last_written(path), workspace, task, parent)


def summaries(directory: Path) -> list[SessionSummary]:
    found = []
    for path in newest_first(directory):
        try:
            found.append(summarize(path))
        except DshError as error:
            warn(error.message, error.hint)
    return found


def find(directory: Path, session_id: str) -> Path:
    """Return the log with this id, or the only log whose id starts with it."""
    if session_id.isalnum() and os.path.isfile(log := directory / f"{session_id}.jsonl"):
        return log
    logs = {path.stem: path for path in directory.glob("*.jsonl")}
    matches = [session_id] if session_id in logs else [x for x in logs if x.startswith(session_id)]
    if len(matches) == 1 and session_id:
        return logs[matches[0]]
    hint = "`dsh session list` shows the ids"
    if matches:
        raise DshError(f"{len(matches)} sessions have an id that starts with {session_id!r}", hint)
    raise DshError(f"there is no session {session_id!r}{did_you_mean(session_id, logs)}", hint)


def latest(directory: Path, workspace: Path) -> Path:
    """Return the log that last had a turn in this workspace, ignoring subagents."""
    if noted := _last_used(directory, workspace):
        return noted
    for path in newest_first(directory):
        try:
            with open(path, "rb") as file:
                header = Reader(file, path).header
                is_empty = not file.read(1)  # such as a chat that awaits its first message
        except DshError:
            continue  # an unreadable header belongs to no workspace
        if (
            header
            and header.get("workspace") == str(workspace)
            and not (is_empty or "parent" in header)
        ):
            return path
    raise DshError(
        f"there is no session to continue in {workspace}",
        "leave out --continue, or name one from `dsh session list` with --resume ID",
    )


def note_last_used(directory: Path, workspace: Path, session_id: str) -> None:
    """Note the session last used in a workspace, without a clock, since clocks can be wrong.

    There is no fsync, and errors are ignored: without the note, the logs' own times decide.
    """
    path = _note_path(directory, workspace)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        document = {"version": _NOTE_VERSION, "workspace": str(workspace), "session": session_id}
        path.write_text(json.dumps(document))


def _last_used(directory: Path, workspace: Path) -> Path | None:
    """Return the log of the session last used in a workspace, if the log still exists."""
    with suppress(OSError, ValueError):
        match json.loads(_note_path(directory, workspace).read_bytes()):
            case {"version": 1, "workspace": str(place), "session": str(session_id)}:
                log = directory / f"{session_id}.jsonl"
                return log if place == str(workspace) and log.is_file() else None
    return None


def _note_path(directory: Path, workspace: Path) -> Path:
    return directory / "last-used" / f"{zlib.crc32(os.fsencode(workspace)):08x}.json"
