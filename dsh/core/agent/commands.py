"""The `commands` service: slash commands, for any app that reads lines from a user."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from dsh.core.agent.loop import Agent
from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.events import PLUGIN_ERRORS, resolved
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.kernel.specs import check_signature
from dsh.core.redaction import redact

Handler = Callable[[str, Agent], str | Awaitable[str | None] | None]
_NAME = r"[A-Za-z0-9][\w:-]{0,63}"


class _Command(NamedTuple):
    handler: Handler
    help: str


class Commands(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        self._commands: dict[str, tuple[str, _Command]] = {}

    def register(self, name: str, fn: Handler, help: str = "") -> Disposer:
        """Add `/name`. `fn(text, agent)`, sync or async, returns what to show, or None."""
        if not isinstance(name, str) or not re.fullmatch(_NAME, name := name.removeprefix("/")):
            raise DshError(f"the command name {name!r} must be 1 to 64 letters, digits, _, - or :")
        if not callable(fn):
            raise DshError(f"the command /{name} needs a function")
        check_signature(fn, f"the command /{name}", "text", "agent")
        return self.ctx.claim(self._commands, "command", name, _Command(fn, help))

    def list(self) -> dict[str, str]:
        """Each command's name, with its help."""
        return {name: each.help for name, (_, each) in sorted(self._commands.items())}

    def owners(self) -> dict[str, str]:
        return {name: owner for name, (owner, _) in self._commands.items()}

    @staticmethod
    def is_command(line: str) -> bool:
        """Whether a line is meant as one. `/etc/hosts is wrong` is not."""
        return re.match(rf"\s*/({_NAME})?(\s|$)", line) is not None

    async def run(self, line: str, agent: Agent) -> str | None:
        """Run `/name text`. Whatever goes wrong is a DshError."""
        name, *text = line.strip().removeprefix("/").split(None, 1) or [""]
        if name not in self._commands:
            raise DshError(
                f"there is no command /{name}{did_you_mean(name, self._commands)}",
                "/help lists them; to send this to the model, start it with another word",
            )
        owner, command = self._commands[name]
        try:
            shown = await resolved(command.handler("".join(text), agent))
        except DshError:
            raise
        except PLUGIN_ERRORS as error:
            raise DshError(f"/{name} of {owner} failed: {self.ctx.explain(error)}") from error
        return None if shown is None else str(redact(str(shown)))
