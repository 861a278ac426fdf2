"""`skills`: instructions that the model loads for a task, or that a user starts with `/NAME`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dsh import (
    Agent,
    Agents,
    Commands,
    Context,
    DeferredText,
    Disposer,
    DshError,
    Event,
    Next,
    PromptCommand,
    Session,
    ToolCall,
    tools_named,
)
from dsh.builtin.shared.instruction_files import MAX_BYTES, Attachments, Titled, fit_files
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.shared.repository import Repository
from dsh.builtin.skills.folders import (
    FORK,
    SHARED,
    AgentFile,
    Candidate,
    Folder,
    agent_candidates,
    candidates,
    nested_folders,
    plugin_folders,
    repository_folders,
    tool_entries,
)

if TYPE_CHECKING:
    from dsh.builtin.skills.catalog import Skill

__all__ = ["FORK", "AgentFile", "Folder", "agent_files", "has_agent_files", "tool_entries"]

inject = ["prompt", "tools"]
wants = ["agents", "commands"]

_MAX_RULE_BYTES = 2 * MAX_BYTES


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
        self._users = Folder("user", Path.home(), [SHARED], links="anywhere")
        self._nested: list[Folder] = []
        """The repository's other folders, above the files that the model has worked on."""
        self._warnings = Warnings()
        self._withdraw_tool: Disposer | None = None
        self._guards: dict[Session, list[Disposer]] = {}
        # Per asyncio task, since agents may start their turns concurrently.
        self._starting: ContextVar[Session | None] = ContextVar("starting", default=None)
        self._standing: list[Skill] = []
        """Of the skills last found, those that apply always or to some files."""
        # Offer the tool before the first turn, for `dsh tools` and for agents that list it.
        self._offer_tool(any(not each.rule for each in self._candidates()))

    def find(self) -> list[Skill]:
        """Return every skill, command and rule, in order of precedence for a shared name."""
        if not (found := list(self._candidates())):
            self._standing = []
            return []
        from dsh.builtin.sandbox import HiddenPaths
        from dsh.builtin.skills.catalog import read_all

        skills, problems = read_all(found, HiddenPaths(self._ctx))
        for problem in problems:
            self._warnings.once(problem.message, problem.hint)
        theirs = {each.name for each in skills if each.place.folder.of_project}
        yours = (x for x in skills if not (x.place.folder.of_project or x.place.folder.limit))
        if lost := [f"{x.name!r} (yours is {x.title})" for x in yours if x.name in theirs]:
            self._warnings.once(f"the project's skill or command wins here: {'; '.join(lost)}")
        self._standing = [each for each in skills if each.always or each.globs]
        if show := getattr(self._ctx.get("permissions"), "show", None):
            others = (x.place for x in skills if not x.place.folder.limit)  # commands see those
            places = {self._files_of(place) for place in others}
            show("skills", [*map(Path, sorted(places))])
        return skills

    def _files_of(self, place: Candidate) -> str:
        """Return the directory that a skill's scripts and references may lie in."""
        if place.folder.is_plugins:
            return str(place.folder.root)
        shared = f"{place.folder.root}/{SHARED}"
        is_linked = not place.directory.startswith(f"{place.root}/{SHARED}/")
        return os.path.dirname(place.path) if is_linked else shared

    def after_event(self, session: Session, event: Event) -> None:
        if event.type == "turn/start":
            self._starting.set(session)
        elif event.type == "turn/end":
            for remove in self._guards.pop(session, ()):
                remove()

    async def around_compaction(
        self, agent: Agent, reason: str, focus: str, next: Next[bool]
    ) -> bool:
        # After `/compact --drop`, a skill's text may be the very thing that the server refuses.
        if (is_shorter := await next()) and reason != "drop":
            from dsh.builtin.skills.restoring import restore

            restore(self._ctx, agent)
        return is_shorter

    def __call__(self) -> str:
        """Return the prompt's section."""
        return self.shortened(sys.maxsize)

    def shortened(self, size: int) -> str:
        """Return the rules that always hold, what plugins lack, and the list of skills.

        With no skills, also withdraw the tool, to save tokens.
        """
        if not (found := self.find()):
            self._offer_tool(False)
            return ""
        from dsh.builtin.skills.catalog import for_model
        from dsh.builtin.skills.listing import prompt_section

        self._offer_tool(bool(skills := for_model(found)))
        listing = ""
        standing = "\n\n".join(self._standing_text(size // 2 if skills else size))
        if skills and self._model_has_tool():
            room = min(size - len(standing.encode()), self._config.max_list_chars)
            listing = prompt_section(skills, room)
        return f"{standing}\n\n{listing}".strip()

    def _standing_text(self, size: int) -> list[str]:
        folders = [each for each in plugin_folders(self._ctx) if any(each.parts)]
        if not (folders or self._standing):
            return []
        from dsh.builtin.skills.notes import about_missing_parts
        from dsh.builtin.skills.rules import for_prompt

        notes = [note for each in folders for note in about_missing_parts(self._ctx, each)]
        size = min(size - sum(map(len, notes)), _MAX_RULE_BYTES)
        return [*fit_files(for_prompt(self._ctx, self._standing, self._warnings), size), *notes]

    def for_file(self, file: Path) -> list[Titled]:
        above = nested_folders(Repository(self._ctx.workspace), file)
        if new := [each for each in above if each not in self._nested]:
            self._nested += new
            if any(each.for_model for each in self.find()):
                self._offer_tool(True)
        if not self._standing:
            return []
        from dsh.builtin.skills.rules import for_file

        return for_file(self._ctx, self._standing, file, self._warnings)

    def commands(self) -> Iterator[PromptCommand]:
        if skills := [each for each in self.find() if each.for_user]:
            from dsh.builtin.skills.catalog import named

            for names, skill in named(skills):
                about = f"{skill.argument_hint} {skill.description}".strip()
                yield PromptCommand(names, partial(self._message, skill), about)

    def _message(self, skill: Skill, text: str, agent: Agent) -> str:
        return self._load(skill, text, agent.session)

    def _load(self, skill: Skill, arguments: str, session: Session | None) -> DeferredText:
        from dsh.builtin.skills.instructions import Instructions

        instructions = Instructions(self._ctx, skill, arguments, session)

        async def complete() -> str:
            text = await instructions.complete()
            if session and (listed := instructions.file.fields.get("disallowed-tools")):
                self._withhold(listed, skill, session)
            return text

        return DeferredText(instructions.draft(), complete)

    def _withhold(self, listed: str, skill: Skill, session: Session) -> None:
        """Deny the listed tools to a session and its subagents, until its turn ends."""
        names = [name for name, _ in tool_entries(listed)]

        def guard(call: ToolCall) -> str | None:
            is_ours = call.session and session in call.session.lineage()
            if is_ours and any(tools_named(name, [call.name]) for name in names):
                return f"{skill.title} disallows {call.name} for the rest of this turn"
            return None

        self._guards.setdefault(session, []).append(self._ctx.tools.guard(guard))

    def _candidates(self) -> Iterator[Candidate]:
        own = repository_folders(Repository(self._ctx.workspace))
        others = sorted([self._users, *plugin_folders(self._ctx)], key=lambda x: not x.of_project)
        for folder in (*own, *others, *self._nested):
            yield from candidates(folder)

    def _offer_tool(self, wanted: bool) -> None:
        if wanted and self._withdraw_tool is None:
            from dsh.builtin.skills.tool import skill_tool

            self._withdraw_tool = self._ctx.tools.register(skill_tool(self.find, self._load))
        elif not wanted and self._withdraw_tool is not None:
            self._withdraw_tool()
            self._withdraw_tool = None

    def _model_has_tool(self) -> bool:
        """Whether this turn's agent has our tool `skill`. A user's plugin may own that name."""
        agents = self._ctx.get("agents")
        agent = agents.of(self._starting.get()) if agents else None
        return (agent or self._ctx).tools.owners().get("skill") == self._ctx.owner


def _agent_candidates(ctx: Context) -> Iterator[Candidate]:
    for folder in (*repository_folders(Repository(ctx.workspace)), *plugin_folders(ctx)):
        yield from agent_candidates(folder)


def has_agent_files(ctx: Context) -> bool:
    return any(_agent_candidates(ctx))


def agent_files(ctx: Context) -> tuple[list[AgentFile], list[DshError]]:
    """Read the files in `agents/` folders. Return the good files, and an error for each other."""
    if not (found := list(_agent_candidates(ctx))):
        return [], []
    from dsh.builtin.skills.agents import read_agent_files

    return read_agent_files(ctx, found)


def apply(ctx: Context, config: Config) -> None:
    skills = Skills(ctx, config)
    ctx.on("session/event", skills.after_event)
    if isinstance(ctx.get("agents"), Agents):
        ctx.on("agent/compact", skills.around_compaction)
    Attachments(ctx, skills.for_file).listen()
    ctx.prompt.add("dsh-skills", skills)
    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        commands.offer(skills.commands)
