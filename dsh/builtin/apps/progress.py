"""A turn as it happens, drawn from the session's events alone."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dsh import Event, Session
from dsh.builtin.apps.screen import CYAN, DIM, GREEN, RED, YELLOW, Screen

OUTPUT_LINES = 5
DIFF_LINES = 200
# The argument that says most about a call, in the names that the in-box tools use.
_SUBJECTS = ("command", "pattern", "file_path")


class Progress:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._streamed: dict[int, list[str]] = {}
        self._index: int | None = None
        self._tokens: Counter[str] = Counter()

    def __call__(self, session: Session, event: Event) -> None:
        screen, data = self._screen, event.data
        if session.parent and event.type in ("assistant/chunk", "turn/end"):
            # Of an agent's agent, the calls and the cost show. Its words are for its parent.
            if data.get("type") == "usage":
                self._chunk(data)
            return
        match event.type:
            case "assistant/chunk":
                self._chunk(data)
            case "request/retry":
                cause = data["failure"]["message"]
                screen.line(f"retry {data['attempt']} in {data['delay']:.1f} s: {cause}", YELLOW)
            case "tool/call":
                screen.clipped(f"● {data['name']} {_subject(data['arguments'])}", CYAN)
            case "tool/result":
                self._result(data)
            case "turn/end":
                self._ending(data["reason"]["kind"])

    def _chunk(self, chunk: Mapping[str, Any]) -> None:
        match chunk:
            case {"type": "text-delta" | "reasoning-delta" as kind, "index": index, "text": text}:
                self._streamed.setdefault(index, []).append(text)
                self._text(index, kind, text)
            case {"type": "block-end", "index": index, "block": {"type": kind, "text": whole}}:
                # The block is what counts, and an adapter need not have sent it as deltas.
                shown = "".join(self._streamed.pop(index, ()))
                if not whole.startswith(shown):
                    self._screen.end_line()
                self._text(index, kind, whole.removeprefix(shown))
            case {"type": "usage"}:
                self._tokens.update({key: n for key, n in chunk.items() if key != "type"})
            case {"type": "finish"}:
                self._streamed.clear()
                self._screen.end_line()

    def _text(self, index: int, kind: str, text: str) -> None:
        if text and index != self._index:
            self._screen.end_line()
            self._index = index
        self._screen.write(text, DIM if kind.startswith("reasoning") else "")

    def _result(self, result: Mapping[str, Any]) -> None:
        screen = self._screen
        match result:
            case {"error": {"code": code, "message": message}}:
                screen.line(f"  {result['name']} failed ({code}): {message[:1000]}", RED)
            case {"value": {"diff": str(diff)}}:
                lines = diff.removesuffix("\n").split("\n") if diff else []
                for line in lines[:DIFF_LINES]:
                    style = {"+": GREEN, "-": RED, "@": DIM}.get(line[:1], "")
                    screen.line(f"  {line[:1000]}".removesuffix("\r"), style)
                if len(lines) > DIFF_LINES:
                    screen.line(f"  … {len(lines) - DIFF_LINES} more lines", DIM)
            case {"value": {"stdout": str(stdout), "stderr": str(stderr)} as value}:
                lines = stdout.splitlines() + stderr.splitlines()
                if len(lines) > OUTPUT_LINES:
                    screen.line(f"  … {len(lines) - OUTPUT_LINES} earlier lines", DIM)
                for line in lines[-OUTPUT_LINES:]:
                    screen.clipped(f"  {line}", DIM)
                if trouble := _trouble(value):
                    screen.line(f"  {trouble}", RED)

    def _ending(self, kind: str) -> None:
        self._streamed.clear()
        self._screen.end_line()
        if kind == "aborted":
            self._screen.line("Interrupted.", YELLOW)
        tokens, self._tokens = self._tokens, Counter()
        if tokens:
            cached = f" ({tokens['cached_tokens']:,} cached)" if tokens["cached_tokens"] else ""
            read, written = tokens["input_tokens"], tokens["output_tokens"]
            self._screen.line(f"tokens: {read:,} in{cached}, {written:,} out", DIM)


def _subject(arguments: str) -> str:
    try:
        args = json.loads(arguments)
        return next((str(args[key]) for key in _SUBJECTS if key in args), arguments if args else "")
    except (ValueError, TypeError, RecursionError):
        return arguments


def _trouble(value: Mapping[str, Any]) -> str | None:
    if value.get("timedOut"):
        return "timed out"
    if value.get("signal"):
        return f"ended by {value['signal']}"
    return f"exit {value['exitCode']}" if value.get("exitCode") else None
