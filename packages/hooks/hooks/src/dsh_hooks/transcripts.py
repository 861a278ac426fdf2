"""Redacted copies of the sessions, each in the shape of the log that an agent keeps itself."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from dsh import Context, Event, Session, foreign_call
from dsh_hooks.inputs import timestamp

Record = dict[str, Any]

_ROLES = {"user/message": "user", "assistant/message": "assistant", "tool/result": "user"}


class Transcripts:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._unwritten: dict[str, dict[str, list[Event]]] = {}
        """By session and dialect. A file catches up only when a hook is about to run."""
        ctx.on("session/event", self._note)

    @cached_property
    def directory(self) -> Path:
        """Hooks may only read here, or one could make a transcript a link for dsh to follow."""
        return Path(tempfile.mkdtemp(prefix="dsh-transcripts-")).resolve()

    def remove(self) -> None:
        if "directory" in vars(self):
            shutil.rmtree(self.directory, ignore_errors=True)

    def path(self, dialect: str, session: Session | None) -> str:
        """Bring a transcript up to date, and return its path."""
        if session is None:
            return self.written(dialect, "none", list)
        return self.written(dialect, session.id, session.events)

    def written(self, dialect: str, name: str, read: Callable[[], Iterable[Event]]) -> str:
        path = self.directory / dialect / f"{name}.jsonl"
        unwritten = self._unwritten.setdefault(name, {})
        if dialect not in unwritten:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(encoded({"sessionId": name}) + b"\n" if dialect == "gemini" else b"")
            unwritten[dialect] = [x for x in read() if x.type in _ROLES]
        events, unwritten[dialect] = unwritten[dialect], []
        records = [x for event in events for x in self._records(dialect, name, event)]
        with open(path, "ab") as file:
            file.writelines(encoded(each) + b"\n" for each in records)
        return str(path)

    def _note(self, session: Session, event: Event) -> None:
        if event.type in _ROLES:
            for events in self._unwritten.get(session.id, {}).values():
                events.append(event)
        elif event.type == "turn/end" and session.parent:
            self._unwritten.pop(session.id, None)

    def _records(self, dialect: str, session: str, event: Event) -> Iterator[Record]:
        role, blocks = _ROLES[event.type], list(self._blocks(dialect, event))
        key, when = f"{session}-{event.seq}", timestamp(event.time)
        if dialect == "cursor":
            yield {"role": role, "message": {"content": blocks}}
        elif dialect == "codex":
            for block in blocks:
                yield {"timestamp": when, "type": "response_item", "payload": _item(role, block)}
        elif dialect == "copilot":
            yield {**_copilot_event(role, blocks), "id": key, "timestamp": when}
        elif dialect == "gemini":
            yield {"id": key, "timestamp": when, **_gemini_message(role, blocks)}
        else:
            content = _text(blocks) if event.type == "user/message" else blocks
            about: Record = {"uuid": key, "sessionId": session, "timestamp": when}
            about |= {"isMeta": True} if event.data.get("origin") else {}
            yield {"type": role, "message": {"role": role, "content": content}, **about}

    def _blocks(self, dialect: str, event: Event) -> Iterator[Record]:
        """Yield an event's text, calls and results as Claude Code's blocks, redacted."""
        data, redact = event.data, self._ctx.credentials.redact
        if event.type == "tool/result":
            outcome = {"content": redact(_text(data["content"])), "is_error": data["is_error"]}
            yield {"type": "tool_result", "tool_use_id": data["call_id"], **outcome}
            return
        for block in data["content"]:
            if block["type"] == "text":
                yield {"type": "text", "text": redact(block["text"])}
            elif block["type"] == "tool-call":
                args = redact(_arguments(block["arguments"]))
                name, given = foreign_call(dialect, block["name"], args, self._ctx.workspace)
                yield {"type": "tool_use", "id": block["id"], "name": name, "input": given}


def encoded(value: object) -> bytes:
    """Return compact JSON, since hooks search it for text such as `"role":"assistant"`."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _arguments(text: str) -> Mapping[str, Any]:
    try:
        args = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return args if isinstance(args, dict) else {}


def _text(blocks: list[Record]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _of_type(blocks: list[Record], kind: str) -> list[Record]:
    return [block for block in blocks if block["type"] == kind]


def _item(role: str, block: Record) -> Record:
    if block["type"] == "tool_use":
        call = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
        return {"type": "function_call", "call_id": block["id"], **call}
    if block["type"] == "tool_result":
        output = {"call_id": block["tool_use_id"], "output": block["content"]}
        return {"type": "function_call_output", **output}
    part = {"type": "input_text" if role == "user" else "output_text", "text": block["text"]}
    return {"type": "message", "role": role, "content": [part]}


def _copilot_event(role: str, blocks: list[Record]) -> Record:
    for block in _of_type(blocks, "tool_result"):
        data = {"toolCallId": block["tool_use_id"], "success": not block["is_error"]}
        data["result"] = {"content": block["content"]}
        return {"type": "tool.execution_complete", "data": data}
    calls = _of_type(blocks, "tool_use")
    requests = [{"toolCallId": x["id"], "name": x["name"], "arguments": x["input"]} for x in calls]
    return {"type": f"{role}.message", "data": {"content": _text(blocks), "toolRequests": requests}}


def _gemini_message(role: str, blocks: list[Record]) -> Record:
    for block in _of_type(blocks, "tool_result"):
        response = {"id": block["tool_use_id"], "response": {"output": block["content"]}}
        return {"type": "user", "content": [{"functionResponse": response}]}
    calls = [
        {"id": x["id"], "name": x["name"], "args": x["input"]} for x in _of_type(blocks, "tool_use")
    ]
    kind = "user" if role == "user" else "gemini"
    return {"type": kind, "content": _text(blocks)} | ({"toolCalls": calls} if calls else {})
