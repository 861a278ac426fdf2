"""Decide whether a command or a file tool's call may run, must ask, or is refused."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dsh import Ask, Context, ToolCall, ToolError
from dsh.builtin.sandbox.git_writes import forecast
from dsh.builtin.sandbox.permissions.command_rules import question
from dsh.builtin.sandbox.permissions.config import Config
from dsh.builtin.shared.paths import path_leads_into, within

if TYPE_CHECKING:
    from dsh.builtin.sandbox.permissions import Permissions

PATH_PARAMETERS = {
    "read": "file_path",
    "write": "file_path",
    "edit": "file_path",
    "glob": "path",
    "grep": "path",
}


class Guard:
    def __init__(self, ctx: Context, config: Config, permissions: "Permissions") -> None:
        self._ctx, self._permissions, self._rules = ctx, permissions, config.rules()

    async def require(self, call: ToolCall, given: str | Path, writes: bool) -> Path:
        """Return the resolved path if the mode or the user allows the access; else raise."""
        path = Path(os.path.realpath(named := self._permissions.path(call, str(given))))
        if reason := self._question_about_path(call, path, named, writes):
            await self._ctx.approval.require(call, self._ask(call, path, writes, reason))
        return path

    def check(self, call: ToolCall) -> str | Ask | None:
        if call.name == "bash":
            return self._check_command(call)
        if call.name not in PATH_PARAMETERS:
            return None
        try:
            writes = call.name in ("write", "edit")
            reason = self._question_about_path(
                call, path := self._permissions.target(call), self._permissions.named(call), writes
            )
        except ValueError as error:
            return f"that is not a valid path: {error}"
        return self._ask(call, path, writes, reason) if reason else None

    def _check_command(self, call: ToolCall) -> str | Ask | None:
        """Return one question for all that a command asks for, or a refusal."""
        about_command = self._question_about_command(call)
        if isinstance(about_command, str) or not self._permissions.confines(call):
            return about_command
        asks = [about_command] if about_command else []
        for text, path in self._permissions.asked(call, "read").items():
            if reason := self._question_about_path(
                call, path, self._permissions.path(call, text), False
            ):
                asks.append(self._ask(call, path, False, reason))
        for text, path in self._permissions.writes_elsewhere(call).items():
            for protected, why in self._permissions.policy(call.session).protected_in(path).items():
                if within(path, protected):
                    return f"`write` cannot grant {path}: {why}; name less, or use outsideSandbox"
            if reason := self._question_about_path(
                call, path, self._permissions.path(call, text), True
            ):
                asks.append(self._ask(call, path, True, reason))
        always = tuple(each for ask in asks for each in ask.always)
        return Ask("; ".join(ask.reason for ask in asks), always) if asks else None

    def _question_about_command(self, call: ToolCall) -> str | Ask | None:
        if (mode := self._permissions.mode(call.session)) == "full-access":
            return None
        sandbox, extra = self._ctx.get("sandbox"), self._permissions.extra(call)
        if not any(extra):
            return None
        if extra.git and not extra.outside and not sandbox.backend.writes_git:
            return f"{sandbox.backend.name} cannot grant gitWrite here; use outsideSandbox"
        if extra.git and not extra.outside and (refusal := forecast.refusal(call.args)):
            return refusal
        circumstances = " in the background" * bool(call.args.get("run_in_background"))
        rules = {} if mode == "read-only" else self._rules
        is_here = call.workspace / str(call.args.get("workdir", "")) == call.workspace
        args = {**call.args, "workdir": ""} if is_here else call.args
        is_safe = extra.outside and not path_leads_into(call.workspace.resolve())
        ask = question(args, extra.requested(), rules, circumstances + self._in_mode(call), is_safe)
        if ask and extra.outside and not call.args.get("outsideSandbox"):
            why = sandbox.absence if sandbox else "the row 'sandbox' is not mounted"
            return Ask(f"the command would run unconfined: {why}", ask.always)
        return ask

    def _ask(self, call: ToolCall, path: Path, writes: bool, reason: str) -> Ask:
        return Ask(reason, (f"{'writing' if writes else 'reading'} {path}{self._in_mode(call)}",))

    def _in_mode(self, call: ToolCall) -> str:
        """Return a suffix that keeps a looser mode's "always" from applying in read-only mode."""
        return " in read-only mode" * (self._permissions.mode(call.session) == "read-only")

    def _question_about_path(
        self, call: ToolCall, path: Path, named: Path, writes: bool
    ) -> str | None:
        """Return the question to ask, if any. Raise if nobody may allow the access.

        `named` is the path as the model gave it, and `path` is that path resolved.
        """
        if writes and within(path, self._ctx.data_root.resolve()):
            raise ToolError(f"{path} is a plugin's data, which no tool may write", "DENIED")
        if writes and within(path, (self._ctx.home / "approvals").resolve()):
            raise ToolError(f"{path} holds saved approvals, which no tool may write", "DENIED")
        restricted = f"{'writing' if writes else 'reading'} {path} is restricted"
        if rule := self._permissions.project.rule_for_path(named, writes):
            if rule.asks:
                return f"{restricted}: {rule.reason}"
            raise ToolError(f"{restricted}: {rule.reason}", "DENIED")
        if (policy := self._permissions.policy(call.session)).mode == "full-access":
            return None
        reason = policy.why_unwritable(path) if writes else policy.why_unreadable(path)
        return reason and f"{restricted}: {reason}"
