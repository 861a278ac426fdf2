"""Proxies for dsh's sessions and agents, as an isolated plugin sees them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from dsh.core.errors import DshError
from dsh.core.frozen import freeze
from dsh.core.llm.messages import Message, TextBlock, messages_from_json, to_json
from dsh.core.session.format import Event
from dsh.isolated.child.pipe import Pipe


class Unavailable(DshError):
    def __init__(self, member: str) -> None:
        super().__init__(
            f"it uses {member}, which an isolated plugin does not have",
            "tools, guards, tools/pre-execute, session/event, adapters, prompt sections, slash "
            "commands and keys cross to its process; if you trust it, add it with --no-isolated",
        )


class Proxy:
    """A partial copy of a dsh object. Using a missing member raises an error that names it."""

    label = ""

    def __getattr__(self, member: str) -> NoReturn:
        if member.startswith("_"):  # `copy` and `inspect` look for these
            raise AttributeError(member)
        raise Unavailable(f"{self.label}.{member}")


class Session(Proxy):
    label = "session"

    def __init__(self, pipe: Pipe, id: str) -> None:
        self._pipe, self.id = pipe, id

    @property
    def messages(self) -> Sequence[Message]:
        return messages_from_json(self._pipe.ask("messages", session=self.id))

    def latest(self, type: str) -> Mapping[str, Any] | None:
        data: Mapping[str, Any] | None = self._pipe.ask("latest", session=self.id, type=type)
        return data

    def events(self) -> Iterator[Event]:
        return map(event_from, self._pipe.ask("events", session=self.id))

    def append(self, type: str, data: Mapping[str, Any]) -> Event:
        return event_from(self._pipe.ask("append", session=self.id, type=type, data=freeze(data)))


class Agent(Proxy):
    label = "agent"

    def __init__(self, pipe: Pipe, session: Session) -> None:
        self._pipe, self.session = pipe, session

    def send(self, content: Any) -> None:
        blocks = [TextBlock(content)] if isinstance(content, str) else content
        self._pipe.ask("send", session=self.session.id, content=to_json(blocks))


def event_from(fields: Sequence[Any]) -> Event:
    seq, time, type, data = fields
    return Event(seq, time, type, freeze(data))
