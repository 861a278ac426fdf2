"""Track what the model has seen of each file, so that no write destroys unseen content."""

import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dsh import Context, Session, ToolCall, ToolResultBlock

MAX_CHANGED_BYTES = 10 * 2**20


class Moment(NamedTuple):
    """A point in a session: how many answers and history replacements it has had."""

    answers: int
    replacements: int


class Span(NamedTuple):
    """Lines that the model was shown."""

    first: int
    after: float
    moment: Moment

    def lasts_until(self, moment: Moment) -> bool:
        return self.moment.replacements == moment.replacements


def now(session: Session | None) -> Moment:
    if session is None:  # each direct call is answered before the next
        return Moment(time.monotonic_ns(), 0)
    return Moment(session.history.answers, session.history.replacements)


class ReadLog:
    def __init__(self) -> None:
        self.versions: dict[Path, str | None] = {}
        self._spans: dict[Path, list[Span]] = {}
        self._lock = threading.Lock()  # reads run side by side

    def note(self, tool: str, value: Mapping[str, Any], moment: Moment) -> None:
        """Record a result of `read`, `write` or `edit`."""
        # The model knows what it wrote at once, without first answering the result.
        path, spans = Path(value["path"]), [Span(1, math.inf, moment._replace(answers=-1))]
        with self._lock:
            if tool == "read":
                same = self.versions.get(path) == value["version"]
                read = Span(value.get("offset", 1), value.get("nextOffset") or math.inf, moment)
                spans = [x for x in self._spans.get(path, []) if same and x.lasts_until(moment)]
                spans += [] if any(x[:2] == read[:2] for x in spans) else [read]
            elif tool == "edit" and self.first_unseen(path, moment) is not None:
                spans = []  # the edit has moved the lines that were seen
            self.versions[path], self._spans[path] = value["version"], spans

    def first_unseen(self, path: Path, moment: Moment) -> int | None:
        """Return the first line that the model has not seen, or None.

        A read counts once the model has answered it, and until the history is shortened.
        """
        line: float = 1
        for span in sorted(self._spans.get(path, [])):
            counts = span.moment.answers < moment.answers and span.lasts_until(moment)
            if counts and span.first <= line:
                line = max(line, span.after)
        return None if math.isinf(line) else int(line)


# Weak, so that a log ends with its session. Global, because three separate plugins share it.
_READ_LOGS: WeakKeyDictionary[object, ReadLog] = WeakKeyDictionary()


def version(data: bytes) -> str:
    """Return a hash of the content. Timestamps miss quick changes, and report false changes."""
    import hashlib

    return hashlib.sha256(data).hexdigest()[:16]


def read_log(ctx: Context, call: ToolCall) -> ReadLog:
    """Return a session's read log. It is rebuilt once from the events, for a resumed session."""
    owner = call.session or ctx.get("permissions")
    if owner not in _READ_LOGS:  # reads run side by side; the first record must stand
        _READ_LOGS.setdefault(owner, _from_log(call.session) if call.session else ReadLog())
    return _READ_LOGS[owner]


def first_unseen(ctx: Context, call: ToolCall, path: Path) -> int | None:
    """Return the first line of a file that is not in the model's context, if any."""
    moment = now(call.session)
    line = read_log(ctx, call).first_unseen(path, moment)
    if line is None or call.session is None or not moment.replacements:
        return line
    # A long read often triggers a compaction and survives it, so it must still count. Reading again
    # would only trigger the next compaction.
    return _from_log(call.session).first_unseen(path, moment)


def _from_log(session: Session) -> ReadLog:
    """Rebuild a read log. A result that is still in the history verbatim counts as current."""
    kept: dict[str, list[str]] = {}
    for block in (block for message in session.messages for block in message.content):
        if isinstance(block, ToolResultBlock):
            kept.setdefault(block.call_id, []).append("".join(x.text for x in block.content))
    logged, answers = ReadLog(), 0
    for event in session.events():
        answers += event.type == "assistant/message"
        name, value = event.data.get("name"), event.data.get("value")
        ours = event.type == "tool/result" and name in ("read", "write", "edit")
        if ours and isinstance(value, dict) and value.keys() >= {"path", "version"}:
            text = "".join(block.get("text", "") for block in event.data["content"])
            is_kept = text in kept.get(event.data["call_id"], ())
            replacements = session.history.replacements if is_kept else -1
            logged.note(str(name), value, Moment(answers, replacements))
    return logged
