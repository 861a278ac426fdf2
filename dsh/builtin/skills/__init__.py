"""`skills`: instructions that the model loads for a task, or that a user starts with `/NAME`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dsh import Agent, Commands, Context, Disposer, DshError, Event, PromptCommand, Session
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills.folders import (
    AgentFile,
    Candidate,
    Folder,
    agent_candidates,
    candidates,
    plugin_folders,
)

if TYPE_CHECKING:
    from dsh.builtin.skills.catalog import Skill

__all__ = ["AgentFile", "agent_files"]

inject = ["prompt", "tools"]
wants = ["commands"]

_SHARED = ".agents/skills"


@dataclass
class Config:
    max_list_chars: int = 16_000
    """The most characters that the prompt's list of skills may have."""

    def __post_init__(self) -> None:
        if self.max_list_chars < 1000:
            raise ValueError("maxListChars must be at least 1000")


class Skills:
    """Files are read again at each use, so nothing goes stale.

    The code that reads them is imported only once a skill is found, so a profile with no skills
    pays only for the search.
    """

    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self._own = [
            Folder("workspace", ctx.workspace, [_SHARED], links="to skills"),
            Folder("user", Path.home(), [_SHARED], links="anywhere"),
        ]
        self._warnings = Warnings()
        self._withdraw_tool: Disposer | None = None
        # Per asyncio task, since agents may start their turns concurrently.
        self._starting: ContextVar[Session | None] = ContextVar("starting", default=None)
        # Offer the tool before the first turn, for `dsh tools` and for agents that list it.
        self._offer_tool(any(each.is_skill for each in self._candidates()))

    def find(self) -> list[Skill]:
        """Return every skill and command, in order of precedence for a shared name."""
        if not (found := list(self._candidates())):
            return []
        from dsh.builtin.skills.catalog import Secrets, read_all

        skills, problems = read_all(found, Secrets(self._ctx))
        for problem in problems:
            self._warnings.once(problem.message, problem.hint)
        if show := getattr(self._ctx.get("permissions"), "show", None):
            show("skills", [*map(Path, sorted({self._files_of(x.place) for x in skills}))])
        return skills

    def _files_of(self, place: Candidate) -> str:
        """Return the directory that a skill's scripts and references may lie in."""
        if place.folder not in self._own:
            return str(place.folder.root)
        shared = f"{place.folder.root}/{_SHARED}"
        is_linked = not place.directory.startswith(f"{place.root}/{_SHARED}/")
        return os.path.dirname(place.path) if is_linked else shared

    def begin_turn(self, session: Session, event: Event) -> None:
        if event.type == "turn/start":
            self._starting.set(session)

    def __call__(self) -> str:
        """Return the prompt's section."""
        return self.shortened(self._config.max_list_chars)

    def shortened(self, size: int) -> str:
        """Return the list of skills. With no skills, also withdraw the tool, to save tokens."""
        skills = [each for each in self.find() if each.for_model]
        self._offer_tool(bool(skills))
        if not skills or not self._model_has_tool():
            return ""
        from dsh.builtin.skills.listing import prompt_section

        return prompt_section(skills, min(size, self._config.max_list_chars))

    def commands(self) -> Iterator[PromptCommand]:
        if skills := [each for each in self.find() if each.for_user]:
            from dsh.builtin.skills.catalog import named

            for names, skill in named(skills):
                about = f"{skill.argument_hint} {skill.description}".strip()
                yield PromptCommand(names, partial(self._message, skill), about)

    def _message(self, skill: Skill, text: str, agent: Agent) -> str:
        from dsh.builtin.skills.instructions import instructions

        return instructions(self._ctx, skill, text, agent.session)

    def _candidates(self) -> Iterator[Candidate]:
        for folder in (*self._own, *plugin_folders(self._ctx)):
            yield from candidates(folder)

    def _offer_tool(self, wanted: bool) -> None:
        if wanted and self._withdraw_tool is None:
            from dsh.builtin.skills.tool import skill_tool

            self._withdraw_tool = self._ctx.tools.register(skill_tool(self._ctx, self.find))
        elif not wanted and self._withdraw_tool is not None:
            self._withdraw_tool()
            self._withdraw_tool = None

    def _model_has_tool(self) -> bool:
        """Whether this turn's agent has our tool `skill`. A user's plugin may own that name."""
        agents = self._ctx.get("agents")
        agent = agents.of(self._starting.get()) if agents else None
        return (agent or self._ctx).tools.owners().get("skill") == self._ctx.owner


def agent_files(ctx: Context) -> tuple[list[AgentFile], list[DshError]]:
    """Read the files in plugins' `agents/`. Return the good files, and an error for each other."""
    found = [each for folder in plugin_folders(ctx) for each in agent_candidates(folder)]
    if not found:
        return [], []
    from dsh.builtin.skills.agents import read_agent_files

    return read_agent_files(ctx, found)


def apply(ctx: Context, config: Config) -> None:
    skills = Skills(ctx, config)
    ctx.on("session/event", skills.begin_turn)
    ctx.prompt.add("dsh-skills", skills)
    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        commands.offer(skills.commands)
