"""Finding stored sessions, without opening any for writing."""

from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.session.format import Reader


class Summary(NamedTuple):
    id: str
    updated: float
    workspace: str
    task: str


def newest_first(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.jsonl"), key=lambda p: (p.stat().st_mtime_ns, p), reverse=True)


def summarize(path: Path) -> Summary:
    with open(path, "rb") as file:
        reader = Reader(file, path)
        first = next((event for event in reader if event.type == "user/message"), None)
    task = "".join(block["text"] for block in first.data["content"]) if first else ""
    return Summary(
        path.stem, path.stat().st_mtime, (reader.header or {}).get("workspace", ""), task
    )


def find(directory: Path, session_id: str) -> Path:
    """The log with this id, or the only one whose id starts with it."""
    logs = {path.stem: path for path in directory.glob("*.jsonl")}
    matches = [session_id] if session_id in logs else [x for x in logs if x.startswith(session_id)]
    if len(matches) == 1 and session_id:
        return logs[matches[0]]
    hint = "`dsh session list` shows the ids"
    if matches:
        raise DshError(f"{len(matches)} sessions have an id that starts with {session_id!r}", hint)
    raise DshError(f"there is no session {session_id!r}{did_you_mean(session_id, logs)}", hint)


def latest(directory: Path, workspace: Path) -> Path:
    """The log that was last written to from this workspace."""
    for path in newest_first(directory):
        try:
            with open(path, "rb") as file:
                header = Reader(file, path).header
        except DshError:
            continue  # an unreadable header belongs to no workspace
        if header and header.get("workspace") == str(workspace):
            return path
    raise DshError(
        f"there is no session to continue in {workspace}",
        "leave out --continue, or name one from `dsh session list` with --resume ID",
    )
