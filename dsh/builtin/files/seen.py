"""Which content of each file a conversation has seen, so that no write destroys what it has not."""

import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dsh import Context, Session, ToolCall

MAX_CHANGED_BYTES = 10 * 2**20


class Span(NamedTuple):
    """Lines that the model was shown."""

    first: int
    after: float
    position: int
    """How many messages the conversation had by then."""


class Seen:
    def __init__(self) -> None:
        self.versions: dict[Path, str | None] = {}
        self._spans: dict[Path, list[Span]] = {}
        self._lock = threading.Lock()  # reads run side by side

    def note(self, tool: str, value: Mapping[str, Any], session: Session | None) -> None:
        """Take a result of `read`, `write` or `edit` into account."""
        path, spans = Path(value["path"]), [Span(1, math.inf, 0)]
        with self._lock:
            if tool == "read":
                same = self.versions.get(path) == value["version"]
                first, after = value.get("offset", 1), value.get("nextOffset") or math.inf
                read = Span(first, after, len(session.messages) if session else 0)
                spans = [read, *(self._spans.get(path, []) if same else [])]
            elif tool == "edit" and self.first_unseen(path, session) is not None:
                spans = []  # the edit has moved the lines that were seen
            self.versions[path], self._spans[path] = value["version"], spans

    def first_unseen(self, path: Path, session: Session | None) -> int | None:
        """A read counts once the model has answered it, and so not for calls made along with it."""
        messages = session.messages if session else ()
        answers = (n for n in reversed(range(len(messages))) if messages[n].role == "assistant")
        answered = next(answers, math.inf)
        line: float = 1
        for first, after, position in sorted(self._spans.get(path, [])):
            if first <= line and position <= answered:
                line = max(line, after)
        return None if math.isinf(line) else int(line)


# Weak, so that it ends with its session. Here, because three separate plugins share it.
_SEEN: WeakKeyDictionary[object, Seen] = WeakKeyDictionary()


def version(data: bytes) -> str:
    """By content: time stamps both miss quick changes and report ones that are none."""
    import hashlib

    return hashlib.sha256(data).hexdigest()[:16]


def seen(ctx: Context, call: ToolCall) -> Seen:
    """A resumed model remembers its reads, so the log is read, once."""
    owner = call.session or ctx.get("permissions")
    if owner not in _SEEN:
        logged = Seen()
        for event in call.session.events() if call.session else ():
            name, value = event.data.get("name"), event.data.get("value")
            ours = event.type == "tool/result" and name in ("read", "write", "edit")
            if ours and isinstance(value, dict) and value.keys() >= {"path", "version"}:
                logged.note(str(name), value, None)
        _SEEN.setdefault(owner, logged)  # reads run side by side; the first record must stand
    return _SEEN[owner]
