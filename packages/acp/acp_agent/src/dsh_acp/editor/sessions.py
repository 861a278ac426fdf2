"""The stored sessions, a page at a time."""

import asyncio
import json
import subprocess
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from acp import schema

from dsh import Relaunch
from dsh_acp.editor.errors import INTERNAL, INVALID, error

PAGE = 100
_TITLE_CHARS = 80


async def stored_sessions(dsh: Relaunch) -> list[dict[str, Any]]:
    """List the sessions with `dsh session list`, which boots no plugin."""
    done = await asyncio.to_thread(
        subprocess.run,
        [*dsh.program, "session", "list", "--json"],
        env=dsh.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise error(INTERNAL, done.stderr.decode(errors="replace").strip())
    return list(json.loads(done.stdout))


def page_of(
    stored: Sequence[Mapping[str, Any]], workspace: Path | None, cursor: str | None
) -> schema.ListSessionsResponse:
    """Return one page of sessions. A cursor is the id of the page's first session."""
    real = workspace and str(workspace.resolve())
    own = (each for each in stored if each["workspace"] and not each["parent"])
    listed = [each for each in own if real in (None, each["workspace"])]
    ids = [each["id"] for each in listed]
    if cursor is not None and cursor not in ids:
        raise error(INVALID, f"the cursor {cursor!r} is of no page", "list from the start")
    start = 0 if cursor is None else ids.index(cursor)
    sessions = [
        schema.SessionInfo(
            session_id=each["id"],
            cwd=str(workspace or each["workspace"]),  # as the editor spells it
            title=title_of(each["task"]),
            updated_at=datetime.fromisoformat(each["updated"]).isoformat(),
        )
        for each in listed[start : start + PAGE]
    ]
    following = next(iter(ids[start + PAGE :]), None)
    return schema.ListSessionsResponse(sessions=sessions, next_cursor=following)


def title_of(task: str) -> str | None:
    line = task.strip().partition("\n")[0].strip()[:_TITLE_CHARS]
    return line.encode(errors="replace").decode() or None
