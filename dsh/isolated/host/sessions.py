"""Answer a child's questions about the sessions that it has been shown."""

import json
from typing import Any
from weakref import WeakValueDictionary

from dsh.core.agent.loop import Agent
from dsh.core.errors import DshError
from dsh.core.frozen import NotJson
from dsh.core.llm.messages import blocks_from_json, to_json
from dsh.core.session.log import Session
from dsh.isolated.wire import Message

MAX_LOGGED_BYTES = 16 << 20
MAX_READINGS = 1000
# dsh's own event prefixes. A package or row with such a name must still not log under it.
_OF_DSH = {
    *("agent", "approval", "assistant", "checkpoints", "compaction", "dsh", "llm", "permissions"),
    *("request", "sandbox", "session", "step", "subagent", "todo"),
    *("job", "tool", "tools", "turn", "user"),
}


class SessionAccess:
    def __init__(self, package: str, row: str) -> None:
        self._names = {spelling for x in (package, row) for spelling in (x, x.replace("-", "_"))}
        self._package = package
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._logged = self._readings = 0
        self.commanding_agents: list[Agent] = []
        """The agents whose user is running one of the plugin's slash commands."""

    def id_of(self, session: Session | None) -> str | None:
        if session is None:
            return None
        self._sessions[session.id], self._readings = session, 0
        return session.id

    def answer(self, question: Message) -> Any:
        if (session := self._sessions.get(question["session"])) is None:
            raise DshError("that session is over")
        match question:
            case {"about": "append", "type": str(type), "data": data}:
                return self._append(session, type, data)
            case {"about": "send", "content": list(content)}:
                return self._send(session, content)
            case {"about": "latest", "type": str(type)}:
                return session.latest(type)
        # Reading a whole session costs dsh far more than it costs the child to ask.
        self._readings += 1
        if self._readings > MAX_READINGS:
            raise DshError(f"a session may be read {MAX_READINGS} times for one request")
        if question["about"] == "messages":
            return to_json(list(session.messages))
        return list(session.events())

    def _append(self, session: Session, type: str, data: Any) -> Any:
        name, slash, _ = type.partition("/")
        if not slash or name not in self._names - _OF_DSH:
            message = f"an isolated plugin may log only under its own name, and not {type!r}"
            raise DshError(message, f"begin the type with {self._package}/")
        self._spend([type, data])
        try:
            return session.append(type, data)
        except NotJson as error:
            raise DshError(f"the data is not JSON: {error}") from None

    def _send(self, session: Session, content: list[Any]) -> None:
        agent = next((each for each in self.commanding_agents if each.session is session), None)
        if agent is None:
            raise DshError("an isolated plugin may use agent.send only while its command runs")
        self._spend(content)
        agent.send(blocks_from_json(content))

    def _spend(self, value: Any) -> None:
        self._logged += len(json.dumps(value)) + 100
        if self._logged > MAX_LOGGED_BYTES:
            raise DshError(f"an isolated plugin may log {MAX_LOGGED_BYTES >> 20} MiB in one run")
