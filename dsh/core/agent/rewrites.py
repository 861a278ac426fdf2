"""Log what `llm/stream` listeners changed in a request, so that the log has what the model saw."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from dsh.core.errors import DshError
from dsh.core.llm.messages import Message, messages_from_json, to_json
from dsh.core.llm.routes import GenerateOptions
from dsh.core.session.log import Session


def log_rewrite(session: Session, made: GenerateOptions, passed: object) -> GenerateOptions:
    """Log how `passed` differs from `made`, and return the request as logged, so redacted."""
    if passed is made:
        return made
    if not isinstance(passed, GenerateOptions):
        raise DshError("an llm/stream listener must give next() nothing, or GenerateOptions")
    fields = ("provider", "model", "system", "tools")
    changed = {x: getattr(passed, x) for x in fields if getattr(passed, x) != getattr(made, x)}
    if passed.messages is not made.messages:
        changed |= _difference(list(made.messages), list(passed.messages))
    if not changed:
        return made
    logged = dict(session.append("request/rewritten", changed).data)
    if "messages" in logged:
        before, after = made.messages[: logged.pop("start")], made.messages[logged.pop("end") :]
        logged["messages"] = [*before, *messages_from_json(logged["messages"]), *after]
    return dataclasses.replace(made, **logged)


def _difference(old: Sequence[Message], new: Sequence[Message]) -> dict[str, Any]:
    """Return the single span of `old` that changed, and the messages that replace it."""
    start = _shared(old, new)
    if start == len(old) == len(new):
        return {}
    kept = _shared(old[start:][::-1], new[start:][::-1])
    return {
        "start": start,
        "end": len(old) - kept,
        "messages": to_json(new[start : len(new) - kept]),
    }


def _shared(old: Sequence[Message], new: Sequence[Message]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b and a != b)
    return next(differing, min(len(old), len(new)))
