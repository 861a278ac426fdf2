"""Work out how a project's files for other agents must change. Nothing is written here."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dsh.core.errors import DshError
from dsh.core.storage import read_document
from dsh.core.tools.foreign_events import hook_entries
from dsh.plugin_manager.deploy.agents import AGENTS, Agent
from dsh.plugin_manager.deploy.checkout import OTHER, Checkout, File, digest, is_plain, loaded
from dsh.plugin_manager.deploy.entries import Settings, hook_settings
from dsh.plugin_manager.deploy.parts import Folder, Parts, Text, parts_of
from dsh.plugin_manager.deploy.texts import (
    IGNORE_ALL,
    MARK,
    Content,
    Link,
    Writer,
    copy_of,
    place_for,
)
from dsh.plugin_manager.fetch.formats.description import as_name
from dsh.profiles.deployed import DIRECTORY, VERSION, Stamp, statuses
from dsh.profiles.generation import Snapshot
from dsh.profiles.project import LOCK, MANIFEST, Project

RECORD, OWN_IGNORE = f"{DIRECTORY}/record.json", f"{DIRECTORY}/.gitignore"

Record = dict[str, list[str]]
"""Each file that dsh wrote, with its digest. While a change is under way, it may have two."""

_LISTED = 5

# Plugins often have commands of these names, which the agents keep for their own.
_BUILT_IN = ("help", "init", "status", "config", "clear", "resume", "model", "review", "plan")


@dataclass
class Plan:
    checkout: Checkout
    recorded: Record
    record: Record = field(default_factory=dict)
    """What the record is to be."""
    writes: dict[str, File | Link] = field(default_factory=dict)
    deletions: list[str] = field(default_factory=list)
    settings: dict[str, Settings] = field(default_factory=dict)
    singles: set[str] = field(default_factory=set)
    """The deployed files that lie in no folder of dsh's, so that no .gitignore covers them."""
    places: set[str] = field(default_factory=set)
    """The other paths on which the plan depends."""
    warnings: list[str] = field(default_factory=list)
    """What is out of step, and stays so until the user acts."""
    notes: list[str] = field(default_factory=list)
    """What the user is told once."""
    seen: dict[str, list[int]] = field(default_factory=dict)
    """`statuses()` when the plan was made."""

    def statuses(self) -> dict[str, list[int]]:
        paths = {RECORD, *self.recorded, *self.record, *self.places, *self.settings}
        return statuses(self.checkout.root, sorted(paths))

    @property
    def changed_settings(self) -> list[str]:
        return sorted(path for path, each in self.settings.items() if each.after != each.before)

    def require_committed(self) -> None:
        """Raise if the plan would change a fresh clone, whose commit then lacks dsh's entries."""
        tracked = self.checkout.tracked(self.changed_settings)
        if tracked and not self.checkout.has_uncommitted(MANIFEST, LOCK, *tracked):
            message = f"dsh's entries in {', '.join(tracked)} are out of step with {LOCK}"
            raise DshError(message, "run `dsh sync`, and commit what it changes")

    def problems(self) -> list[str]:
        """Say what is out of step, for `sync --check`."""
        if changed := sorted([*self.writes, *self.deletions, *self.changed_settings]):
            return [f"deployed files are out of step: {listed(changed)}", *self.warnings]
        return self.warnings


def plan(snapshot: Snapshot, project: Project, agents: Sequence[str]) -> Plan:
    """Raises if the plan would overwrite an edit, or cannot read or safely write a file."""
    checkout = Checkout(project.root)
    result = Plan(checkout, _read_record(checkout))
    chosen = [each for name, each in AGENTS.items() if name in agents]
    parts = parts_of(snapshot) if chosen else Parts([], [], [])
    wanted: dict[str, Content] = {}
    taken: set[tuple[str, str]] = set()
    for folder in parts.folders:
        wanted |= _files_of(result, folder, chosen, taken)
    _compare(result, {OWN_IGNORE: IGNORE_ALL, **wanted} if wanted else {})
    _plan_settings(result, parts, chosen, Stamp.read(snapshot.profile).empty)
    result.notes += (note for agent in chosen for note in _notes(agent, parts))
    result.seen = result.statuses()
    return result


def listed(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more} more" if more > 0 else "")


def _read_record(checkout: Checkout) -> Record:
    """The record lies in the repository, so it may name only places that dsh deploys to."""
    if checkout.read(RECORD) is None:
        return {}
    files = read_document(checkout.root / RECORD, VERSION).get("files")
    places = [DIRECTORY]
    for agent in AGENTS.values():
        for place in filter(None, (agent.skills, agent.commands, agent.subagents, agent.rules)):
            places += place, checkout.followed(place)
    prefixes = tuple(f"{each}/" for each in places)
    return {
        path: list(map(str, digests))
        for path, digests in (files.items() if isinstance(files, dict) else ())
        if is_plain(path) and path.startswith(prefixes) and isinstance(digests, list)
    }


def _files_of(
    plan: Plan, folder: Folder, agents: Sequence[Agent], taken: set[tuple[str, str]]
) -> dict[str, Content]:
    named = [(text, _choose_name(plan, folder, text, agents, taken)) for text in folder.texts]
    names = {text.name: name for text, name in reversed(named) if name}
    files: dict[str, Content] = {}
    for text, name in named:
        for path, agent in _paths(plan, text, name, agents).items() if name else ():
            made = Writer(folder, text, name, names).files(agent, path)
            plan.singles |= {path} & made.keys()
            files |= made
    uses_copy = (isinstance(x, Link) or DIRECTORY.encode() in bytes(x) for x in files.values())
    return copy_of(folder) | files if any(uses_copy) else files


def _paths(plan: Plan, text: Text, name: str, agents: Sequence[Agent]) -> dict[str, Agent]:
    """Agents that share a directory, by name or through a link, share the file."""
    paths: dict[str, Agent] = {}
    for agent in agents:
        place, suffix = place_for(text, agent)
        if place:
            plan.places.add(place)
            paths.setdefault(f"{plan.checkout.resolved(place)}/{name}{suffix}", agent)
    return paths


def _choose_name(
    plan: Plan, folder: Folder, text: Text, agents: Sequence[Agent], taken: set[tuple[str, str]]
) -> str:
    """A text keeps its name unless the user or an earlier plugin has it. Empty if none is free."""
    own, full = text.name or text.kind, as_name(f"{folder.name}-{text.name}")
    space = "subagent" if text.kind == "subagent" else "skill"
    what = f"the {text.kind} {own} of {folder.name}"
    for name in (full,) if text.kind == "rule" else (own, full):
        paths = [*_paths(plan, text, name, agents)]
        if text.kind == "command":  # in Claude Code, the user's skill would hide it
            paths += _paths(plan, text._replace(kind="skill"), name, agents)
        users = [path for path in paths if _is_users(plan, path)]
        plan.places.update(users)
        is_built_in = text.kind == "command" and name in _BUILT_IN
        if not (users or is_built_in) and (space, name) not in taken:
            taken.add((space, name))
            if name != own and text.kind != "rule":
                plan.notes.append(f"{what} is deployed as {name}, since its own name is taken")
            return name
    plan.notes.append(f"{what} is not deployed, since the name {full} is taken")
    return ""


def _is_users(plan: Plan, path: str) -> bool:
    checkout = plan.checkout
    if not os.path.lexists(file := checkout.root / path):
        return False
    if file.is_dir() and not file.is_symlink():
        if not any(file.iterdir()):
            return False
        path += "/.gitignore"
    # One that is not recorded was committed by a teammate, or the record is lost.
    return path not in plan.recorded and MARK.encode() not in (checkout.read(path) or b"")


def _compare(plan: Plan, wanted: Mapping[str, Content]) -> None:
    checkout, recorded, edited = plan.checkout, plan.recorded, []
    for path in sorted(recorded.keys() - wanted.keys()):
        if (now := checkout.digest(path)) in recorded[path]:
            plan.deletions.append(path)
        elif now not in (None, OTHER):
            plan.warnings.append(f"{path} was edited, so it stays, though it is no longer deployed")
    for path, content in wanted.items():
        new, now = digest(file := loaded(content)), checkout.digest(path)
        plan.record[path] = [new]
        if (blocker := checkout.blocker(path)) and blocker not in plan.deletions:
            message = f"cannot deploy to {path}: {blocker} is not a plain directory"
            raise DshError(message, "move it away, then run dsh sync")
        if now == OTHER and any(each.startswith(f"{path}/") for each in plan.deletions):
            now = None
        if now == new:
            continue
        if now is None or now in recorded.get(path, ()):
            plan.writes[path] = file
        elif new in recorded.get(path, ()):
            plan.warnings.append(f"{path} was edited; to restore it, delete it and run dsh sync")
        else:
            edited.append(path)
    if edited:
        message = f"this would overwrite edits to deployed files: {listed(edited)}"
        hint = "copy your edits elsewhere, delete those files, and run this again"
        raise DshError(message, hint)


def _plan_settings(plan: Plan, parts: Parts, chosen: Sequence[Agent], empty: Sequence[str]) -> None:
    """An agent that is not chosen loses its entries, unless its file links to a chosen one's."""
    done: set[tuple[str, Settings]] = set()
    for agent in (*chosen, *(each for each in AGENTS.values() if each not in chosen)):
        mine = parts.less(agent.runs_itself) if agent in chosen else Parts([], [], [])
        hooks = hook_settings(agent, mine.hooks)
        for kind, path, wanted in (
            ("servers", agent.servers, mine.servers),
            ("hooks", agent.hooks, hooks),
        ):
            settings = _settings(plan, path, bool(wanted), empty)
            if settings and (kind, settings) not in done:
                done.add((kind, settings))
                if kind == "servers":
                    settings.set_servers(agent, mine.servers)
                else:
                    settings.set_hooks(agent, hooks)
        if agent.ignore_file:
            folders = _with_links(plan, agent) if agent in chosen else []
            if settings := _settings(plan, agent.ignore_file, bool(folders), empty):
                settings.set_readable(folders)
    plan.warnings += (line for each in plan.settings.values() for line in each.warnings)
    plan.notes += (line for each in plan.settings.values() for line in each.notes)


def _with_links(plan: Plan, agent: Agent) -> list[str]:
    """Return the plugins' copies, if there are any, and the agent's skills that link into them."""
    links = (path for path, [each] in plan.record.items() if each.startswith("link "))
    prefix = f"{plan.checkout.followed(agent.skills)}/"
    skills = sorted({posixpath.dirname(each) for each in links if each.startswith(prefix)})
    has_copy = any(x.startswith(DIRECTORY) and x != OWN_IGNORE for x in plan.record)
    return [DIRECTORY, *skills] if has_copy else []


def _settings(plan: Plan, path: str, is_needed: bool, empty: Collection[str]) -> Settings | None:
    """Return None for a file that dsh has no business with, whatever state it is in."""
    plan.places.add(path)
    try:
        real = plan.checkout.resolved(path)
    except DshError:
        if is_needed:
            raise
        return None
    data = plan.checkout.read(real)
    if not (is_needed or re.search(rb'"dsh"|: dsh-|# dsh sync', data or b"")):
        return None
    if data is None and (plan.checkout.blocker(real) or plan.checkout.digest(real)):
        raise DshError(f"cannot deploy to {path}: no file can be there", "move away what is there")
    try:
        text = None if data is None else data.decode()
    except UnicodeDecodeError:
        raise DshError(f"cannot deploy to {path}: it is not UTF-8", "save it as UTF-8") from None
    return plan.settings.setdefault(real, Settings(path, text, empty))


def _notes(agent: Agent, parts: Parts) -> Iterator[str]:
    adopted = {x.adopted for x in parts.hooks} | {x.adopted for x in parts.servers}
    if own := sorted(adopted & {*agent.runs_itself}):
        yield f"{agent.title} runs what was adopted from {' and '.join(own)} itself, unconfined"
    parts = parts.less(agent.runs_itself)
    lacking: dict[str, list[str]] = defaultdict(list)
    for folder in parts.folders:
        texts = (each for each in folder.texts if not place_for(each, agent)[0])
        lacking[folder.name] += (
            f"the {each.kind} {posixpath.basename(each.path)}" for each in texts
        )
        lacking[folder.name] += (f"the program {x}" for x in folder.config.get("programs", ()))
    has_hooks = False
    for plugin, hooks, _ in parts.hooks:
        entries, events = hook_entries(agent.name, plugin, hooks)
        lacking[plugin] += (f"the hook on {event}" for event in events)
        has_hooks |= bool(entries)
    for plugin, names in lacking.items():
        if names:
            yield f"{agent.title} cannot take, of {plugin}: {listed(names)}"
    steps = [agent.servers_step] * bool(parts.servers) + [agent.hooks_step] * has_hooks
    if agent.subagents_step and any(x.kind == "subagent" for f in parts.folders for x in f.texts):
        steps.append(agent.subagents_step)
    if steps:
        yield f"in {agent.title}, you must first {', and '.join(dict.fromkeys(steps))}"
