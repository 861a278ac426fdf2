"""The `commands` service: slash commands, for any app that reads lines from a user."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from dsh.core.agent.loop import Agent, DeferredText
from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.events import PLUGIN_ERRORS, resolved
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.kernel.specs import check_signature
from dsh.core.redaction import redact
from dsh.core.terminal import warn

Handler = Callable[[str, Agent], str | Awaitable[str | None] | None]
_NAME = r"[A-Za-z0-9][\w:-]{0,63}"
_TYPED = r"[^\W_][\w:-]*"  # an offered command's name may be longer, and in any script


class _Command(NamedTuple):
    handler: Handler
    help: str
    message: Handler | None
    row: str = ""


class PromptCommand(NamedTuple):
    """A command that stands for a message to the model."""

    names: Sequence[str]
    """The command takes each name that is free, and is listed under the first free name."""
    message: Callable[[str, Agent], str | Awaitable[str]]
    help: str = ""


class Commands(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        self._commands: dict[str, tuple[str, _Command]] = {}
        self._fallbacks: dict[str, tuple[str, _Command]] = {}
        self._offers: list[tuple[str, Callable[[], Iterable[PromptCommand]]]] = []

    def register(
        self, name: str, fn: Handler, help: str = "", message: Handler | None = None
    ) -> Disposer:
        """Add `/name`. `fn(text, agent)`, sync or async, returns what to show, or None.

        `message(text, agent)` is tried first. If it returns text, that starts a turn instead.
        """
        return self._claim(self._commands, name, _Command(fn, help, message))

    def fall_back(
        self, name: str, fn: Handler, help: str = "", message: Handler | None = None
    ) -> Disposer:
        """Like `register`, but a registered or offered command of that name wins.

        This one is then `/ROW:name`.
        """
        return self._claim(self._fallbacks, name, _Command(fn, help, message, self.ctx.row))

    def _claim(
        self, table: dict[str, tuple[str, _Command]], name: str, command: _Command
    ) -> Disposer:
        if not isinstance(name, str) or not re.fullmatch(_NAME, name := name.removeprefix("/")):
            raise DshError(f"the command name {name!r} must be 1 to 64 letters, digits, _, - or :")
        if not callable(command.handler):
            raise DshError(f"the command /{name} needs a function")
        check_signature(command.handler, f"the command /{name}", "text", "agent")
        return self.ctx.claim(table, "command", name, command)

    def offer(self, commands: Callable[[], Iterable[PromptCommand]]) -> Disposer:
        """Add commands that come and go: `commands()` is called at each use.

        A registered command wins any clash of names.
        """
        check_signature(commands, "an offer of commands")

        def add() -> Disposer:
            self._offers.append(offer := (self.ctx.owner, commands))
            return lambda: self._offers.remove(offer)

        return self.ctx.effect(add)

    def list(self) -> dict[str, str]:
        """Return each command's name with its help."""
        offered = self._offered()
        listed = {name: each.help for name, (_, each) in self._handled(offered).items()}
        listed |= {each.names[0]: each.help for each in offered.values()}
        return dict(sorted(listed.items()))

    def names(self) -> Sequence[str]:
        """Return every name that can be typed."""
        offered = self._offered()
        return sorted({*self._handled(offered), *offered})

    def owners(self) -> dict[str, str]:
        return {name: owner for name, (owner, _) in self._commands.items()}

    @staticmethod
    def is_command(line: str) -> bool:
        """Whether a line is meant as a command. `/etc/hosts is wrong` is not."""
        return re.match(rf"\s*/({_TYPED})?(\s|$)", line) is not None

    async def expand(self, line: str, agent: Agent) -> str | None:
        """Return the message for the model if the line stands for one, else None."""
        name, text = _split_line(line)
        if not self.is_command(line):
            return None
        try:
            offered = {} if name in self._commands else self._offered()
            if name in (handled := self._handled(offered)):
                message = handled[name][1].message
                return await resolved(message(text, agent)) if message else None
            if (command := offered.get(name)) is None:
                return None
            return _below(line.strip(), await resolved(command.message(text, agent)))
        except DshError:
            raise
        except PLUGIN_ERRORS as error:
            raise DshError(f"/{name} failed: {self.ctx.explain(error)}") from error

    async def run(self, line: str, agent: Agent) -> str | None:
        """Run `/name text`. Every failure is raised as a DshError."""
        name, text = _split_line(line)
        if message := await self.expand(line, agent):
            if failure := (await agent.run(message)).failure:
                raise DshError(failure.message, failure.hint)
            return None
        handled = self._commands if name in self._commands else self._handled(self._offered())
        if name not in handled:
            nearest = did_you_mean(f"/{name}", (f"/{each}" for each in self.names()))
            raise DshError(
                f"there is no command /{name}{nearest}",
                "/help lists them; to send this to the model, start it with another word",
            )
        owner, command = handled[name]
        try:
            shown = await resolved(command.handler(text, agent))
        except DshError:
            raise
        except PLUGIN_ERRORS as error:
            raise DshError(f"/{name} of {owner} failed: {self.ctx.explain(error)}") from error
        return None if shown is None else str(redact(str(shown)))

    def _handled(self, offered: Collection[str]) -> dict[str, tuple[str, _Command]]:
        """Return the commands that have a handler, by the names that they have now."""
        taken = {*self._commands, *offered}
        fallbacks = {
            f"{command.row}:{name}" if name in taken else name: (owner, command)
            for name, (owner, command) in self._fallbacks.items()
        }
        return {name: x for name, x in fallbacks.items() if name not in taken} | self._commands

    def _offered(self) -> dict[str, PromptCommand]:
        offered: dict[str, PromptCommand] = {}
        for owner, offer in self._offers:
            try:
                for command in offer():
                    free = [
                        x for x in command.names if x not in self._commands and x not in offered
                    ]
                    offered |= dict.fromkeys(free, command._replace(names=free))
            except PLUGIN_ERRORS as error:  # this may be a press of Tab, which must not end a chat
                warn(f"{owner} failed to list its commands: {self.ctx.explain(error)}")
        return offered


def _below(line: str, message: str) -> str:
    if not isinstance(message, DeferredText):
        return f"{line}\n\n{message}"

    async def complete() -> str:
        return _below(line, await message.complete())

    return DeferredText(f"{line}\n\n{message}", complete)


def _split_line(line: str) -> tuple[str, str]:
    name, *text = line.strip().removeprefix("/").split(None, 1) or [""]
    return name, "".join(text)
