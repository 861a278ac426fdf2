"""A call, and the decisions that a policy can make about it."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.session.log import Session


class ToolError(DshError):
    """Raise this from `execute` to give the model an error that it can act on."""

    def __init__(self, message: str, code: str = "TOOL_ERROR") -> None:
        super().__init__(message)
        self.code = code


class Printed:
    text = ""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    args: Mapping[str, Any]
    workspace: Path
    session: Session | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set on a time-out or an interrupt. A sync tool cannot be stopped, so it watches this."""
    writes: bool = True
    """False if the tool has promised to leave the workspace as it is."""
    printed: Printed = field(default_factory=Printed, compare=False)
    """The call's output so far. If the call is interrupted, the model gets this much."""
    original: ToolCall | None = field(default=None, compare=False)
    """The call as it was made, if a guard has rewritten its arguments."""


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Deny:
    reason: str


@dataclass(frozen=True)
class Ask:
    reason: str
    always: tuple[str, ...] = ()
    """What "always" allows, as phrases for the user.

    Once all its phrases are allowed, a call needs no question. The default covers any call of this
    tool that asks for the same reason. An isolated plugin's phrases start with its name.
    """

    def __post_init__(self) -> None:
        if isinstance(self.always, str):  # or each of its letters would be remembered
            raise DshError('`always` is a tuple of phrases, such as ("deploying to staging",)')


@dataclass(frozen=True)
class Rewrite:
    """A guard's answer: give the call these arguments, and pass it through every gate again."""

    args: Mapping[str, Any]
    by: str
    """Who changed them, in words for the model and the log."""


Decision = Allow | Deny | Ask
