"""Redacted copies of a host's transcript. A hook of the host's own gets the records as they are,
and any other gets what the user and the model said, in its own agent's layout."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from dsh import Context, Event
from dsh_hooks.hosted.request import Host
from dsh_hooks.transcripts import Transcripts, encoded

# Each run redacts its copy anew, and one for a call keeps the host waiting at every step.
_MOST_BYTES, _MOST_BYTES_FOR_A_CALL = 8 * 2**20, 128 * 2**10
_ROLES = {"user": "user", "assistant": "assistant", "gemini": "assistant"}


class Copies:
    def __init__(self, ctx: Context, transcripts: Transcripts, host: Host) -> None:
        self._ctx, self._transcripts = ctx, transcripts
        most = _MOST_BYTES_FOR_A_CALL if "ToolUse" in host.kind else _MOST_BYTES
        self._read = cache(lambda source: _records(source, most))

    def path(self, dialect: str, is_native: bool, name: str, source: object) -> str:
        if not is_native:
            return self._transcripts.written(dialect, name, lambda: self._events(source))
        copy = self._transcripts.directory / f"{name}{os.path.splitext(str(source))[1]}"
        if not copy.exists():
            records = self._ctx.credentials.redact(self._read(str(source)))
            copy.write_bytes(b"".join(encoded(each) + b"\n" for each in records))
        return str(copy)

    def last_answer(self, source: object) -> str:
        answers = [x for x in self._events(source) if x.type == "assistant/message"]
        return str(answers[-1].data["content"][0]["text"]) if answers else ""

    def _events(self, source: object) -> Iterator[Event]:
        records = self._read(str(source))
        match records:
            case [{"messages": list(messages)}]:  # Gemini's whole log is one document
                records = messages
        for number, record in enumerate(x for x in records if isinstance(x, dict)):
            inner = record.get("message") or record.get("payload")
            said = {**record, **inner} if isinstance(inner, dict) else record
            role = _ROLES.get(str(said.get("role") or said.get("type")))
            if role and (text := _text(said.get("content"))):
                content = [{"type": "text", "text": text}]
                yield Event(number, 0, f"{role}/message", {"content": content})


def _records(source: str, most: int) -> list[Any]:
    """Return the whole records among the last `most` bytes of a log. None if it cannot be read."""
    if not os.path.isfile(source):
        return []
    records = []
    with suppress(OSError), open(source, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - most))
        data = file.read(most)
        for text in [data] if source.endswith(".json") else data.split(b"\n"):
            with suppress(ValueError, RecursionError):
                records.append(json.loads(text))
    return [each for each in records if isinstance(each, dict)]


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(each.get("text")) for each in content if isinstance(each, dict))
    return content if isinstance(content, str) else ""
