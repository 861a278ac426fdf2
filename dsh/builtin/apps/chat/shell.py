"""`!COMMAND`: run a command of the user's own, and share its output with the model."""

import asyncio
from collections.abc import Mapping
from typing import Any

from dsh import Context, DshError, Session, ToolCall
from dsh.builtin.apps.cells import printed_lines
from dsh.builtin.apps.results import failure_text
from dsh.builtin.apps.screen import DIM, RED, Screen

TIMEOUT_MS = 3_600_000


class Shell:
    """Runs commands through the tool `bash`, whose gates bound and redact the output."""

    def __init__(self, ctx: Context, screen: Screen) -> None:
        self._ctx, self._screen = ctx, screen
        self._args: Mapping[str, Any] | None = None
        self._printed = ""

    def is_running(self, call: ToolCall) -> bool:
        """Whether this is the call that the user typed, which needs no more approval."""
        return call.session is None and call.name == "bash" and call.args == self._args

    def on_output(self, call: ToolCall, printed: str) -> None:
        if self.is_running(call):
            self._printed = printed

    async def run(self, command: str, session: Session) -> None:
        if not command:
            raise DshError("there is no command after the !", "write one, as in !git status")
        if "bash" not in self._ctx.require("tools").owners():
            raise DshError("!COMMAND needs the tool bash", "enable the row 'tool-bash'")
        self._printed = ""
        self._args = {
            "command": command,
            "description": "Typed by the user",
            "outsideSandbox": True,
            "timeoutMs": TIMEOUT_MS,
        }
        try:
            result = await self._ctx.tools.call("bash", self._args)
        except asyncio.CancelledError:
            self._show(self._printed)
            cut = f"{self._printed.rstrip()}\n[cut: the user interrupted the command]"
            _share(session, command, cut)
            raise
        finally:
            self._args = None
        if result.error:
            raise DshError(f"the command did not run: {result.error.message}")
        match result.value:
            case {"stdout": str(stdout), "stderr": str(stderr)}:
                self._show(stdout)
                self._show(stderr)
                if ending := failure_text(result.value):
                    self._screen.line(ending, RED)
            case _:
                self._show(result.text)
        _share(session, command, result.text)
        self._screen.line("The model gets this with your next message.", DIM)

    def _show(self, output: str) -> None:
        for line in printed_lines(output):
            self._screen.line(line)


def _share(session: Session, command: str, output: str) -> None:
    """Append the output to the session's log. A queued message would not survive /reload."""
    text = f"The user ran a command of their own:\n$ {command}\n{output}"
    session.append("user/message", {"content": [{"type": "text", "text": text}], "origin": "shell"})
