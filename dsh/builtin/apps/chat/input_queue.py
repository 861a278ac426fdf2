"""The lines that the user enters while something is running."""

import re
from collections import deque
from collections.abc import Iterator

from dsh import Agent, Commands


def is_shell(line: str) -> bool:
    """Whether a line is a `!COMMAND`.

    Such a command runs unconfined, so pasted text that starts with ! must not count: a notebook's
    cell, or Markdown's `![image]` and `!!! note`.
    """
    return re.fullmatch(r"!(?![\[!=]).*\n*", line) is not None


def is_message(line: str) -> bool:
    return not (Commands.is_command(line) or is_shell(line))


class InputQueue:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.lines: deque[str] = deque()
        """The lines to run after the turn."""
        self._steering: deque[str] = deque()

    def add(self, line: str) -> None:
        if self.agent.session.history.in_turn and is_message(line):
            self._steer(line)
        else:
            self.lines.append(line)

    def turn_began(self) -> None:
        """Steer the new turn with the messages that were queued just before it began."""
        while self.lines and is_message(self.lines[0]):
            self._steer(self.lines.popleft())

    def delivered(self) -> None:
        if self._steering:  # else it was a plugin that steered
            self._steering.popleft()

    def undelivered(self) -> list[str]:
        """Take back the steering messages that the turn did not deliver."""
        self._steering.clear()
        return self.agent.take_back()

    def drain(self) -> list[str]:
        return [self.lines.popleft() for _ in range(len(self.lines))]

    def view(self) -> Iterator[str]:
        yield from (f"at the next step: {line}" for line in self._steering)
        yield from (f"afterwards: {line}" for line in self.lines)

    def _steer(self, line: str) -> None:
        self._steering.append(line)
        self.agent.steer(line)
