"""`dsh-repeats`: tell a model that goes in circles, and end its turn if it goes on.

A call is a repeat if this turn has had the same call with the same result. Any other call is
progress, and resets every count. This finds cycles of any length without searching for them.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from dsh import Agent, Agents, Context, Event, LlmFailure, Next, Session

wants = ["agents"]

_NOTICE = (
    "[You have made the same call of `{name}` {times} times, with the same result. Do not make it "
    "again. Use that result, try something else, or answer the user now. To wait for a change, "
    "use `sleep` in a command.]"
)


@dataclass
class Config:
    tell_after: int = 3
    """How many times a call may give the same result before the model is told."""
    stop_after: int = 8
    """How many times before the turn ends."""

    def __post_init__(self) -> None:
        if not 2 <= self.tell_after < self.stop_after:
            raise ValueError("tellAfter must be at least 2, and stopAfter above it")


class Calls:
    """The calls since the user's last message. Only a hash of each call is kept."""

    def __init__(self) -> None:
        self.arguments: dict[str, str] = {}
        """The arguments of the calls that have no result yet, by call id."""
        self.step: dict[int, str] = {}
        """The latest step's calls, each with its tool's name."""
        self.is_told = False
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()

    def end_step(self) -> tuple[int, str]:
        """Return the repeat count of the step's most repeated call, and its tool.

        Two equal calls in one step count once, since the model could not be told in between.
        """
        step, self.step = self.step, {}
        if step.keys() - self._seen:
            self._seen.update(step)
            self._repeats.clear()
            self.is_told = False
            return 1, ""
        self._repeats.update(step.keys())
        return max(((self._repeats[key] + 1, name) for key, name in step.items()), default=(0, ""))


class Repeats:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._calls: WeakKeyDictionary[Session, Calls] = WeakKeyDictionary()

    def after_event(self, session: Session, event: Event) -> None:
        """Track calls by their events: no gate sees an unknown tool or invalid arguments."""
        data, calls = event.data, self._calls.get(session)
        if event.type == "user/message" and not data.get("origin"):
            self._calls[session] = Calls()
        elif calls and event.type == "tool/call":
            calls.arguments[data["call_id"]] = data["arguments"]
        elif calls and event.type == "tool/result":
            arguments = _normalised(calls.arguments.pop(data["call_id"], ""))
            if not _is_waiting(arguments, data):
                content = (block.get("text") or block.get("data") for block in data["content"])
                calls.step[hash((data["name"], arguments, *content))] = data["name"]

    async def before_step(self, agent: Agent, proceed: Next[None]) -> None:
        if calls := self._calls.get(agent.session):
            times, name = calls.end_step()
            if times >= self._config.stop_after:
                return agent.stop(_failure(name, times, agent.session))
            if times >= self._config.tell_after and not calls.is_told:
                calls.is_told = True
                agent.send(_NOTICE.format(name=name, times=times))
        await proceed()


def _normalised(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def _is_waiting(arguments: str, result: Mapping[str, Any]) -> bool:
    """Whether a call polls a running job or sleeps. That is neither a repeat nor progress."""
    value = result.get("value")
    if result["name"] == "bash":
        return not result["is_error"] and re.search(r"(\b|\\n)sleep +\d", arguments) is not None
    jobs = value if isinstance(value, list) else [value]
    return any(isinstance(x, dict) and "jobId" in x and x.get("status") == "running" for x in jobs)


def _failure(name: str, times: int, session: Session) -> LlmFailure:
    return LlmFailure(
        "REPEATING",
        f"the model is going in circles: it made the same call of {name!r} {times} times, with "
        "the same result",
        hint=f"tell it what to do instead, in chat or with `dsh --resume {session.id} TASK`, or "
        "choose another model; if the calls were meant, raise stopAfter on the row 'repeats'",
    )


def apply(ctx: Context, config: Config) -> None:
    if isinstance(ctx.get("agents"), Agents):  # a profile may have a loop of its own, or none
        repeats = Repeats(config)
        ctx.on("session/event", repeats.after_event)
        ctx.on("agent/pre-step", repeats.before_step)
