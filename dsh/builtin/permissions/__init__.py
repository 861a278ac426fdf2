"""`permissions`: the pre-execute policy for the shell and the file tools."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dsh import Allow, Ask, Context, Decision, Deny, Next, ToolCall
from dsh.builtin.permissions.policy import Policy

inject = ["credentials", "prompt"]

_PATH_PARAMETERS = {
    "read": "file_path",
    "write": "file_path",
    "edit": "file_path",
    "glob": "path",
    "grep": "path",
}
_PROMPTS = {
    "read-only": "Permissions: read-only. Commands have no network and can write only in "
    "$TMPDIR. Any other change needs the user's approval.",
    "workspace-write": "Permissions: you can write in the workspace and $TMPDIR. Commands have no "
    "network, and .git is read-only to them. Anything more needs the user's approval.",
    "full-access": "Permissions: full access. Nothing confines your commands, so take care.",
}


@dataclass
class Config:
    mode: Literal["read-only", "workspace-write", "full-access"] = "workspace-write"


class Permissions(Policy):
    def __init__(self, ctx: Context, mode: str) -> None:
        super().__init__(ctx, mode)
        self._targets: dict[int, Path] = {}
        self._unconfined: set[int] = set()

    def target(self, call: ToolCall) -> Path:
        """The resolved path of a file tool's call. The tool must use this, the one that was
        judged: a link may have changed since, while the user was being asked."""
        if id(call) not in self._targets:
            given = os.path.expanduser(str(call.args.get(_PATH_PARAMETERS[call.name], "")))
            self._targets[id(call)] = Path(os.path.realpath(call.workspace / given))
            weakref.finalize(call, self._targets.pop, id(call))
        return self._targets[id(call)]

    def confines(self, call: ToolCall) -> bool:
        """Whether a `bash` call runs in the sandbox. If not, it was asked about, or all may."""
        return self.mode != "full-access" and id(call) not in self._unconfined

    async def decide(self, call: ToolCall, next: Next[Decision]) -> Decision:
        # Others may tighten this policy, but cannot loosen it.
        decision = await next()
        if self.mode == "full-access" or not isinstance(decision, (Allow, Ask)):
            return decision
        try:
            question = self._question(call)
        except ValueError as error:
            return Deny(f"that is not a valid path: {error}")
        if question is None:
            return decision
        if call.name == "bash":
            self._unconfined.add(id(call))
            weakref.finalize(call, self._unconfined.discard, id(call))
        return Ask(f"{question}; {decision.reason}" if isinstance(decision, Ask) else question)

    def _question(self, call: ToolCall) -> str | None:
        if call.name == "bash":
            if call.args.get("outsideSandbox"):
                return "the command asks to run outside the sandbox"
            sandbox = self._ctx.get("sandbox")
            if sandbox is None or sandbox.backend is None:
                why = sandbox.absence if sandbox else "the row 'sandbox' is not mounted"
                return f"the command would run unconfined: {why}"
        elif call.name in _PATH_PARAMETERS:
            path, writes = self.target(call), call.name in ("write", "edit")
            if reason := self.against_writing(path) if writes else self.against_reading(path):
                return f"{'writing' if writes else 'reading'} {path} is restricted: {reason}"
        return None


def apply(ctx: Context, config: Config) -> None:
    def prompt() -> str:
        why = config.mode == "workspace-write" and permissions.why_read_only()
        return f"{_PROMPTS['read-only']} The cause: {why}." if why else _PROMPTS[config.mode]

    permissions = Permissions(ctx, config.mode)
    ctx.on("tools/pre-execute", permissions.decide)
    ctx.prompt.add("permissions", prompt)
    ctx.provide("permissions", permissions)
