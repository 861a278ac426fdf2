"""Which session was last used in each workspace. No clock is asked, since clocks can be wrong."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path

VERSION = 1


def note(directory: Path, workspace: Path, session_id: str) -> None:
    """Note the session last used in a workspace, without a clock, since clocks can be wrong.

    There is no fsync, and errors are ignored: without the note, the logs' own times decide.
    """
    path = _path(directory, workspace)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        document = {"version": VERSION, "workspace": str(workspace), "session": session_id}
        path.write_text(json.dumps(document))


def noted(directory: Path, workspace: Path) -> Path | None:
    """Return the log of the session last used in a workspace, if the log still exists."""
    with suppress(OSError, ValueError):
        match json.loads(_path(directory, workspace).read_bytes()):
            case {"version": 1, "workspace": str(place), "session": str(session_id)}:
                log = directory / f"{session_id}.jsonl"
                return log if place == str(workspace) and log.is_file() else None
    return None


def _path(directory: Path, workspace: Path) -> Path:
    return directory / "last-used" / f"{zlib.crc32(os.fsencode(workspace)):08x}.json"
