"""An open session: the single writer of one log."""

from __future__ import annotations

import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.frozen import freeze
from dsh.core.llm.messages import Message, ToolCallBlock, to_json
from dsh.core.redaction import redact
from dsh.core.session.format import SINCE_VERSION_2, Reader, to_line
from dsh.core.session.format import Event as Event
from dsh.core.session.history import History, Prefix, check_replacement
from dsh.core.session.results import ToolResult
from dsh.core.storage import fsync_path, lock

_UNKNOWN = "outcome unknown: dsh stopped while this call ran, and has not run it again"
_NOT_RUN = "not run: the turn ended first"
# Events that need no redaction: they hold only numbers and the model's own words, or were redacted
# at a tool's last gate.
_CLEAN = ("step/", "assistant/", "tool/", "turn/start")


class Session:
    def __init__(
        self,
        path: Path,
        workspace: Path,
        notify: Callable[[Session, Event], None],
        on_loop: Callable[[Callable[[], None]], None],
        parent: Session | None = None,
    ) -> None:
        """Open or create the log at `path`, and close whatever a crash left open in it."""
        self.id, self.path = path.stem, path
        self.history = History()
        self.began_in, self.parent = workspace, parent
        self.after_close: Callable[[], object] = lambda: None
        self._version = 1
        self._notify, self._on_loop = notify, on_loop
        self._writing = threading.RLock()
        self._unnotified: deque[Event] = deque()
        self._is_notifying = False
        self._seq = self._size = 0
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            if not lock(self._descriptor):
                raise DshError(
                    f"the session {self.id} is open in another dsh process",
                    "wait for that process to end, or start a new session",
                )
            self._replay(workspace)
            self.inherited = self.messages
            """The messages that an earlier process logged."""
            self.end_turn({"kind": "interrupted"})
        except BaseException:
            self.close()
            raise

    def _replay(self, workspace: Path) -> None:
        with open(self.path, "rb") as file:
            reader = Reader(file, self.path)
            for line, event in enumerate(reader, start=2):
                try:
                    self.history.apply(event.type, event.data)
                    self._seq = event.seq + 1
                except (AttributeError, KeyError, TypeError, DshError):
                    raise reader.damaged(line) from None
        self._cut(reader.whole_bytes)
        if reader.header is None:
            header = {"type": "session", "version": 1, "id": self.id, "time": _now()}
            header |= {"parent": self.parent.id} if self.parent else {}
            self._write(to_line({**header, "workspace": str(workspace)}))
            fsync_path(self.path.parent)
        else:
            self.began_in = Path(str(reader.header.get("workspace")))
            self._version = reader.header["version"]

    @property
    def messages(self) -> Sequence[Message]:
        """What a model sees of this session."""
        return Prefix(self.history.messages, self.history.has_had_images)

    def lineage(self) -> list[Session]:
        """Return this session and its ancestors, nearest first."""
        return [self, *(self.parent.lineage() if self.parent else [])]

    @property
    def root(self) -> Session:
        """The top-level session, which the user began."""
        return self.lineage()[-1]

    def latest(self, type: str) -> Mapping[str, Any] | None:
        """Return the data of the last event of this type, without reading the file."""
        return self.history.latest.get(type)

    def events(self) -> Iterator[Event]:
        """Yield every event so far, read back from the file."""
        with open(self.path, "rb") as file:
            yield from Reader(file, self.path)

    def append(self, type: str, data: Mapping[str, Any]) -> Event:
        """Log an event, then tell the observers. `data` is JSON, and is copied. Thread-safe."""
        if not isinstance(type, str) or not isinstance(data, dict):
            raise DshError("session.append takes an event type and a dict")
        frozen = freeze(data)
        if not type.startswith(_CLEAN):
            frozen = freeze(redact(frozen))
        with self._writing:
            event, before = Event(self._seq, _now(), type, frozen), self._size
            if self._version < 2 and _needs_version_2(type, frozen):
                self._raise_version()
            self._write(event.to_json())
            try:
                self.history.apply(type, event.data)
            except (AttributeError, KeyError, TypeError, DshError):
                self._cut(before)  # with this line in it, the log would never open again
                raise DshError(f"the data does not fit dsh's own event {type}") from None
            self._seq += 1
            self._unnotified.append(event)
        self._on_loop(self._notify_observers)
        return event

    def replace(self, start: int, end: int, messages: Sequence[Message]) -> None:
        """Swap `self.messages[start:end]` for `messages`. The originals stay in the log."""
        with self._writing:
            new = list(messages)
            check_replacement(self.history.messages, start, end, new, set(self.history.unanswered))
            self.append("session/replace", {"start": start, "end": end, "messages": to_json(new)})

    def _raise_version(self) -> None:
        """Change the header's version in place, so that an older dsh refuses the log."""
        with open(self.path, "r+b", buffering=0) as file:
            version = re.search(rb'"version": ?1', file.readline())
            assert version is not None  # the reader has checked it
            os.pwrite(file.fileno(), b"2", version.end() - 1)
            os.fsync(file.fileno())
        self._version = 2

    def _notify_observers(self) -> None:
        if self._is_notifying:  # an observer is appending, and its event waits its turn
            return
        self._is_notifying = True
        try:
            while self._unnotified:
                self._notify(self, self._unnotified.popleft())
        finally:
            self._is_notifying = False

    def record_call(self, call: ToolCallBlock) -> None:
        self.append(
            "tool/call", {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        )

    def end_step(self) -> None:
        """End the open step, if any, giving every call of it a result."""
        history = self.history
        for call in list(history.unanswered.values()):
            started = call.id in history.started
            if not started:
                self.record_call(call)
            code, message = ("OUTCOME_UNKNOWN", _UNKNOWN) if started else ("ABORTED", _NOT_RUN)
            result = ToolResult.failed(call.id, call.name, code, message)
            self.append("tool/result", result.event_data())
        if history.in_step:
            self.append("step/end", {"turn": history.turns, "step": history.steps})

    def end_turn(self, reason: Mapping[str, Any], text: str = "") -> None:
        """End the open turn, if any, and make it durable."""
        history = self.history
        if history.in_turn:
            self.end_step()
            summary = {"session": self.id, "text": text, "denied": history.denied}
            if self.parent:  # count a subagent's denials: scripts read only the last turn/end
                self.parent.history.denied += history.denied
            self.append("turn/end", {"turn": history.turns, "reason": reason, **summary})
            self.sync()

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def discard_if_empty(self) -> None:
        """Delete a log that has no event, so that no list of sessions shows it."""
        if self._seq == 0:
            self.path.unlink(missing_ok=True)
            self.close()

    def close(self) -> None:
        with self._writing:
            if self._descriptor >= 0:
                os.close(self._descriptor)
                self._descriptor = -1
                self.after_close()

    def _cut(self, size: int) -> None:
        self._size = size
        if os.fstat(self._descriptor).st_size > size:  # an unneeded truncate would change its mtime
            os.ftruncate(self._descriptor, size)

    def _write(self, line: str) -> None:
        if self._descriptor < 0:
            raise DshError(f"the session {self.id} is closed")
        data, written = f"{line}\n".encode(), 0
        try:
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError as error:
            self._cut(self._size)  # half a line would spoil the next one
            raise DshError(
                f"cannot write the session log {self.path}: {error.strerror}",
                f"free some space, then go on with `dsh --resume {self.id} TASK`",
            ) from error
        self._size += written


def _needs_version_2(type: str, data: Mapping[str, Any]) -> bool:
    has_blocks = type in ("user/message", "assistant/message", "tool/result")
    content = data.get("content") if has_blocks else None
    blocks = content if isinstance(content, list) else []
    return type in SINCE_VERSION_2 or any(
        isinstance(x, dict) and (x.get("type") == "image" or "provider_data" in x) for x in blocks
    )


def _now() -> int:
    return time.time_ns() // 1_000_000
