"""Format tool calls and their results for the terminal."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dsh.builtin.apps.cells import clip_output, printed_lines, wrap
from dsh.builtin.apps.screen import BOLD, DIM, GREEN, RED, YELLOW

OUTPUT_LINES = 5
DIFF_LINES = 200
# The argument that says most about a call, in the names that the in-box tools use.
_SUBJECTS = ("command", "pattern", "file_path", "job_id", "url")
_TODO_MARKS = {"completed": ("[x]", DIM), "in_progress": ("[>]", BOLD)}

Line = tuple[str, str]
"""Text, and its style."""


def subject(arguments: str) -> str:
    try:
        args = json.loads(arguments)
        if isinstance(args, dict) and [*args] in (["questions"], ["plan"]):
            return ""  # the question that follows shows them
        return next((str(args[key]) for key in _SUBJECTS if key in args), arguments if args else "")
    except (ValueError, TypeError, RecursionError):
        return arguments


def result_lines(result: Mapping[str, Any], columns: int) -> Iterator[Line]:
    match result:
        case {"error": {"code": "ABORTED"}}:
            pass  # reported once, at the end of the turn
        case {"error": {"code": "DENIED", "message": why}} if why.startswith("the user declined"):
            yield f"{result['name']} was declined", YELLOW  # the question is just above
        case {"error": {"code": code, "message": message}}:
            for line in f"{result['name']} failed ({code}): {message[:1000]}".split("\n"):
                yield from ((row, RED) for row in wrap(line, columns))
        case {"value": {"diff": str(diff)}}:
            lines = diff_lines(diff)
            yield from ((text[:1000], style) for text, style in lines[:DIFF_LINES])
            if len(lines) > DIFF_LINES:
                yield f"… {len(lines) - DIFF_LINES} more lines", DIM
        case {"value": {"stdout": str(stdout), "stderr": str(stderr)} as value}:
            yield from last_lines(printed_lines(stdout) + printed_lines(stderr), columns)
            if value.get("status") == "running":
                yield f"goes on as job {value['jobId']}", DIM
            elif ending := failure_text(value):
                yield ending, RED
        case {"value": {"jobId": _, "output": str(output)}}:
            yield from last_lines(printed_lines(output), columns)


def last_lines(lines: Sequence[str], columns: int) -> Iterator[Line]:
    if len(lines) > OUTPUT_LINES:
        yield f"… {len(lines) - OUTPUT_LINES} earlier lines", DIM
    yield from ((clip_output(line, columns), DIM) for line in lines[-OUTPUT_LINES:])


def diff_lines(diff: str) -> list[Line]:
    lines = diff.removesuffix("\n").split("\n") if diff else []
    styles = {"+": GREEN, "-": RED, "@": DIM}
    return [(line.removesuffix("\r"), styles.get(line[:1], "")) for line in lines]


def todo_lines(todos: Sequence[Mapping[str, str]]) -> Iterator[Line]:
    for todo in todos:
        mark, style = _TODO_MARKS.get(todo["status"], ("[ ]", ""))
        yield f"{mark} {todo['content']}", style


def failure_text(value: Mapping[str, Any]) -> str | None:
    if value.get("timedOut"):
        return "timed out"
    if value.get("signal"):
        return f"ended by {value['signal']}"
    return f"exit {value['exitCode']}" if value.get("exitCode") else None
