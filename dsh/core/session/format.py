"""The log on disk: a header line, then one JSON event a line."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import check_version

VERSION = 2
# A log stays at version 1, which an older dsh can read, until it holds one of these events or an
# image.
SINCE_VERSION_2 = ("session/replace", "request/rewritten")


class Event(NamedTuple):
    seq: int
    time: int
    """Milliseconds since the Unix epoch."""
    type: str
    data: Mapping[str, Any]

    def to_json(self, session: str | None = None) -> str:
        """Serialise the event as the log does. A stream that mixes sessions adds `session`."""
        return to_line(self._asdict() | ({"session": session} if session else {}))


def to_line(document: Mapping[str, Any]) -> str:
    return json.dumps(document, separators=(",", ":"))


class Reader:
    """Reads a log in one pass. A last line with no newline was cut short, and is no event."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.header: dict[str, Any] | None = None
        self.whole_bytes = 0
        line = file.readline()
        if line.endswith(b"\n"):
            try:
                self.header = json.loads(line)
            except ValueError:
                raise self.damaged(1) from None
            check_version(self.header, VERSION, path)
            self.whole_bytes = len(line)

    def __iter__(self) -> Iterator[Event]:
        for number, line in enumerate(self._file, start=2):
            if not line.endswith(b"\n"):
                return
            try:
                event = Event(**json.loads(line))
            except (ValueError, TypeError):
                raise self.damaged(number) from None
            self.whole_bytes += len(line)
            yield event

    def damaged(self, line: int) -> DshError:
        return DshError(
            f"{self._path}:{line}: this line of the session log is damaged",
            "mend the line, or cut the file before it; the file was left as it is",
        )
