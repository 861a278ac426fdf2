"""Which content of each file a conversation has seen, so that no write destroys what it has not."""

from pathlib import Path
from weakref import WeakKeyDictionary

from dsh import Context, ToolCall

MAX_CHANGED_BYTES = 10 * 2**20

# Weak, so that it ends with its session. Here, because three separate plugins share it.
_SEEN: WeakKeyDictionary[object, dict[Path, str | None]] = WeakKeyDictionary()


def version(data: bytes) -> str:
    """By content: time stamps both miss quick changes and report ones that are none."""
    import hashlib

    return hashlib.sha256(data).hexdigest()[:16]


def seen(ctx: Context, call: ToolCall) -> dict[Path, str | None]:
    """Each path's version. A resumed model remembers its reads, so the log is read, once."""
    owner = call.session or ctx.get("permissions")
    if owner not in _SEEN:
        events = call.session.events() if call.session else ()
        values = (
            event.data.get("value")
            for event in events
            if event.type == "tool/result" and event.data["name"] in ("read", "write", "edit")
        )
        logged = {
            Path(value["path"]): value["version"]
            for value in values
            if isinstance(value, dict) and value.keys() >= {"path", "version"}
        }
        _SEEN.setdefault(owner, logged)  # reads run side by side; the first record must stand
    return _SEEN[owner]
