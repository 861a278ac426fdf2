"""Turn a session's events, live or replayed, into the protocol's updates."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acp import schema

from dsh import Event
from dsh_acp.editor import calls

Update = Any
"""Any of the SDK's update types, whose union has no name."""


class Updates:
    def __init__(self, workspace: Path) -> None:
        self.root = ""
        """The id of the editor's session. Other sessions are its subagents'."""
        self._workspace = workspace
        self._streamed: dict[int, list[str]] = {}
        self._open: dict[tuple[str, str], str] = {}
        self._subagents: dict[str, str] = {}
        self._compacting = ""
        self._answer = ""
        """The id of the streaming message. Editors merge adjacent messages that have no id."""

    def call_id(self, session: str, call: str) -> str | None:
        """Return the editor's id for a call that has no result yet."""
        return self._open.get((session, call))

    def of(self, session: str, event: Event) -> Iterator[Update]:
        data = event.data
        # A model may use one id for several calls, and the editor needs each to have its own.
        unique = f"{session}-{event.seq}"
        match event.type:
            case "tool/call" | "inner/call":
                yield from self._call(session, unique, data)
            case "tool/result" | "inner/result":
                yield from self._result(session, unique, data)
            case "subagent/start":
                self._subagents[data["session"]] = data["description"]
            case "notice":
                yield notice(data["text"])
            case _ if session != self.root:
                pass  # a subagent's words are for its parent
            case "assistant/chunk":
                self._answer = self._answer or unique
                yield from self._chunk(data)
            case "assistant/message":
                for block in data["content"]:
                    yield from _said(block["type"], block.get("text", ""), unique)
            case "user/message" if data.get("origin") in (None, "user", "shell"):
                for block in data["content"]:
                    yield schema.UserMessageChunk(content=calls.block_of(block), message_id=unique)
            case "todo/write":
                entries = [schema.PlanEntry(**each, priority="medium") for each in data["todos"]]
                yield schema.AgentPlanUpdate(entries=entries)
            case "request/retry" if data["failure"]["code"] != "CONTEXT_OVERFLOW":
                retry = f"retry {data['attempt']} in {data['delay']:.1f} s"
                yield notice(f"{retry}: {data['failure']['message']}")
            case "compaction/start":
                self._compacting, title = unique, "compact the conversation"
                yield schema.ToolCallStart(
                    tool_call_id=unique, title=title, kind="think", status="in_progress"
                )
            case "compaction/end":
                yield _compacted(self._compacting, data)

    def new_turn(self) -> None:
        self._end_answer()  # an interrupted answer has no finish
        self._subagents.clear()

    def _end_answer(self) -> None:
        self._streamed.clear()
        self._answer = ""

    def _chunk(self, chunk: Mapping[str, Any]) -> Iterator[Update]:
        match chunk:
            case {"type": "text-delta" | "reasoning-delta" as kind, "index": index, "text": text}:
                self._streamed.setdefault(index, []).append(text)
                yield from _said(kind.removesuffix("-delta"), text, self._answer)
            case {"type": "block-end", "index": index, "block": {"type": kind, "text": whole}}:
                # The block is what counts, and an adapter need not have sent it as deltas.
                sent = "".join(self._streamed.pop(index, ()))
                rest = whole[len(sent) :] if whole.startswith(sent) else f"\n\n{whole}"
                yield from _said(kind, rest, self._answer)
            case {"type": "finish"}:
                self._end_answer()

    def _call(self, session: str, unique: str, call: Mapping[str, Any]) -> Iterator[Update]:
        if call["name"] == "todo_write":  # it is shown as a plan instead
            return
        self._open[session, call["call_id"]] = unique
        args = calls.parse_arguments(call["arguments"])
        fields = calls.described(call["name"], args, self._workspace)
        if session != self.root:
            fields["title"] = f"[{self._subagents.get(session, 'subagent')}] {fields['title']}"
        yield schema.ToolCallStart(tool_call_id=unique, status="pending", **fields)

    def _result(self, session: str, unique: str, result: Mapping[str, Any]) -> Iterator[Update]:
        if known := self._open.pop((session, result["call_id"]), None):
            yield schema.ToolCallProgress(tool_call_id=known, **calls.outcome(result))
        elif result["is_error"]:
            fields = calls.outcome(result)
            yield schema.ToolCallStart(tool_call_id=unique, title=result["name"], **fields)


def notice(text: str) -> Update:
    """Return a message from dsh itself, fenced to set it apart from the model's text."""
    block = schema.TextContentBlock(text=f"\n\n{calls.fenced(text)}\n\n")
    return schema.AgentMessageChunk(content=block)


def _said(kind: str, text: str, message_id: str) -> Iterator[Update]:
    block = schema.TextContentBlock(text=text)
    if text and kind == "text":
        yield schema.AgentMessageChunk(content=block, message_id=message_id)
    elif text and kind == "reasoning":
        yield schema.AgentThoughtChunk(content=block, message_id=message_id)


def _compacted(call_id: str, data: Mapping[str, Any]) -> Update:
    failure = data.get("failure")
    return schema.ToolCallProgress(
        tool_call_id=call_id,
        status="failed" if failure else "completed",
        content=[calls.verbatim(failure or f"from {data['before']:,} to {data['after']:,} tokens")],
    )
