"""The commands of a project. Each change is an edit of dsh.toml, and a sync."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.core.grants import paths
from dsh.core.storage import lock, locked
from dsh.core.terminal import show, warn
from dsh.plugin_manager.change import begin
from dsh.plugin_manager.commands.profiles import delete_profile, roll_back, rollback_target
from dsh.plugin_manager.fetch.catalogs import sources as catalog_sources
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.git import Repositories
from dsh.plugin_manager.fetch.specs import parse_spec
from dsh.plugin_manager.project import lock as locks
from dsh.plugin_manager.project.edits import rewritten
from dsh.plugin_manager.project.manifest import Declared, Plugin
from dsh.plugin_manager.project.selection import installed_package
from dsh.plugin_manager.project.sources import Sources, catalog_text, with_indexes
from dsh.plugin_manager.project.staging import Update
from dsh.plugin_manager.project.state import (
    State,
    declared_by,
    deployment,
    finish_files,
    pending_files,
)
from dsh.plugin_manager.project.sync import Sync, sync
from dsh.plugin_manager.request import Request
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.summary import Outcome
from dsh.plugin_manager.trees import delete
from dsh.profiles import adopted
from dsh.profiles.generation import Generation
from dsh.profiles.home import PROJECT_PREFIX, Profile
from dsh.profiles.metadata import parse
from dsh.profiles.packages import PREFIX, normalized
from dsh.profiles.project import LOCK, MANIFEST, Files, Project, Synced, last_root

_TEMPLATE = """\
# This project's plugins. Add one with `dsh plugin add --project SPEC`, or below; then `dsh sync`.
version = 1
agents = [{agents}]  # any of "claude-code", "codex", "cursor" and "gemini"; dsh itself always

[plugins]
"""


def write_manifest(project: Project, agents: Sequence[str]) -> None:
    """Write dsh.toml: by default for Claude Code, Codex, and any agent with a folder here."""
    present = (each for each in ("cursor", "gemini") if (project.root / f".{each}").is_dir())
    chosen = dict.fromkeys(agents or ["claude-code", "codex", *present])
    with open(project.root / MANIFEST, "x", encoding="utf-8") as file:
        file.write(_TEMPLATE.format(agents=", ".join(f'"{each}"' for each in chosen)))


def adoptable(project: Project) -> dict[str, list[str]]:
    """Map each file with hooks or servers that dsh.toml does not name yet to their names."""
    plugins, found = declared_by(project.files()).plugins.values(), {}
    for name in adopted.PLUGINS.keys() - {adopted.adopted_file(each.source) for each in plugins}:
        try:
            if project.holds_path(file := project.root / name):
                found[name] = [*adopted.own_entries(file)]
        except DshError as error:
            warn(f"nothing can be adopted from it: {error.message}", error.hint)
    return {name: found[name] for name in sorted(found) if found[name]}


@contextmanager
def opened(project: Project, home: Path, **uv_options: Any) -> Iterator[Transaction]:
    """Lock the project's profile, which is made if need be, and finish what a kill left."""
    with begin(profile_for(project, home), create=True, **uv_options) as store:
        finish_files(project, store.profile)
        yield store


def profile_for(project: Project, home: Path) -> Profile:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(claims_lock(home)):
        return project.claimed(home) or project.claim(home)


def claims_lock(home: Path) -> Path:
    return home / "locks" / ".projects.lock"


def sync_project(store: Transaction, project: Project, frozen: bool, yes: bool) -> Outcome:
    state = State.read(project, store.profile.home)
    if frozen and (causes := _lock_drift(state)):
        raise locks.out_of_step(causes)
    return sync(store, state, Sync(Request("sync", yes=yes), state.declared, frozen=frozen))


def check(project: Project, home: Path) -> str:
    """Raise if a sync would change the lock or, once there is an install, anything else."""
    state = State.read(project, home)
    if causes := _lock_drift(state):
        raise locks.out_of_step(causes)
    if (profile := project.profile(home)) is None:
        rest = "to install it and check the other agents' settings: dsh sync --frozen"
        return f"{LOCK} is in step with {MANIFEST}; {rest}"
    sides = ((MANIFEST, state.declared, state.installed), (LOCK, state.lock, state.installed_lock))
    if changed := [*(name for name, now, was in sides if now != was), *state.edited()]:
        raise DshError(f"changed since the last sync: {', '.join(changed)}", "run `dsh sync`")
    if problems := deployment(project, open_profile(profile)).problems():
        raise DshError("\n  ".join(problems), "run `dsh sync`")
    return "The project is in step"


def _lock_drift(state: State) -> list[str]:
    """Also compare what each Python plugin in the repository requires, by its pyproject.toml."""
    found = locks.drift(state.declared, state.files.lock)
    for name, plugin in state.declared.plugins.items():
        entry, path = state.lock.plugins.get(name), state.project.root / plugin.source
        if not (entry and plugin.source.startswith(".") and state.project.holds_path(path)):
            continue
        with suppress(OSError, ValueError, KeyError, TypeError):
            document = tomllib.loads((path / "pyproject.toml").read_text("utf-8-sig"))
            wanted = {str(parse(line)).lower() for line in document["project"]["dependencies"]}
            known = {str(parse(x)).lower() for x in entry.requires if "extra ==" not in x}
            if entry.requires and _names(wanted) != _names(known):
                found.append(f"{plugin.source} requires other packages now")
    return found


def _names(lines: set[str]) -> set[object]:
    """Reduce requirements to what no build backend spells another way."""
    return {(normalized(x.name), x.specifier) for x in map(parse, lines) if x}


def add(
    store: Transaction, project: Project, request: Request, specs: Sequence[str], format: str
) -> Outcome:
    """A catalog of the user's own that a spec names goes into dsh.toml too."""
    home = store.profile.home
    state = State.read(project, home)
    catalogs = dict(state.declared.catalogs)
    for name in (parse_spec(text, store.host).catalog.partition("@")[2] for text in specs):
        if name and name not in catalogs:
            source = stored.read(home, name).source
            catalogs[name] = catalog_text(project, source, source)
    _check_grants(project, request.placement.allow)
    declared = state.declared._replace(catalogs=catalogs)
    return sync(store, state, Sync(request, declared, specs, format))


def change(store: Transaction, project: Project, request: Request) -> Outcome:
    """Carry out any other request. The grants of `allow` and `revoke` are in its placement."""
    state = State.read(project, store.profile.home)
    if request.verb == "update":
        return sync(store, state, updating(store, state, request))
    plugins, grants = dict(state.declared.plugins), request.placement.allow
    for given in () if request.edits else request.names or ():
        verb, *names = store.live.manifest.change.split() or [""]
        if request.verb == verb == "remove" and given in names and normalized(given) not in plugins:
            continue  # a command that was killed after its switch can be repeated
        name, plugin = declared_plugin(store, state, given)
        if request.verb == "remove":
            if plugins.pop(name, None) is None and name not in state.declared.plugins:
                raise DshError(f"{name} is here only as another plugin needs it", "remove that one")
            request = request._replace(removed=[*request.removed, name])
        elif request.verb == "allow":
            _check_grants(project, grants)
            plugins[name] = plugin._replace(allow=tuple(dict.fromkeys([*plugin.allow, *grants])))
        elif request.verb == "revoke":
            for grant in (each for each in grants if each not in plugin.allow):
                message = f"{name} has no grant {grant!r}{did_you_mean(grant, plugin.allow)}"
                raise DshError(message, f"its grants: {', '.join(plugin.allow) or 'none'}")
            package = installed_package(store.live, name)  # its grants may be what isolated it
            isolated = True if package and package.isolated else plugin.isolated
            kept = tuple(each for each in plugin.allow if each not in grants)
            plugins[name] = plugin._replace(allow=kept, isolated=isolated)
        else:
            plugins[name] = plugin._replace(enabled=request.verb == "enable")
    return sync(store, state, Sync(request, state.declared._replace(plugins=plugins)))


def updating(store: Transaction, state: State, request: Request) -> Sync:
    """Give up the pins of the plugins or dependencies that the request names, or of all."""
    live, declared = store.live, dict(state.declared.plugins)
    locked_packages = {x.name for entry in state.lock.plugins.values() for x in entry.packages}
    packages = (locked_packages | {x for pins in live.pins.values() for x in pins}) - {*declared}
    packages -= live.manifest.added.keys()
    plugins = {**{x: Plugin(e.source) for x, e in state.lock.plugins.items()}, **declared}
    if request.names:
        given = [*map(normalized, request.names)]
        packages &= {*given}
        plugins = dict(
            declared_plugin(store, state, name) for name in given if name not in packages
        )
    for name in plugins.keys() & declared.keys() if request.names else ():
        declared[name] = with_indexes(state.project, declared[name], store.uv.given)
    update = Update({*plugins}, packages, {each.catalog for each in plugins.values()})
    return Sync(request, state.declared._replace(plugins=declared), update=update)


def declared_plugin(store: Transaction, state: State, given: str) -> tuple[str, Plugin]:
    name, plugins = normalized(given).removeprefix(PREFIX), state.declared.plugins
    if name in plugins:
        return name, plugins[name]
    package = installed_package(store.live, name)
    if package and package.catalog and name not in state.installed.plugins:
        return name, Plugin(package.catalog)  # another plugin depends on it
    message = f"{MANIFEST} has no plugin {given!r}{did_you_mean(name, plugins)}"
    raise DshError(message, f"it has {', '.join(plugins) or 'none'}")


def _check_grants(project: Project, grants: Sequence[str]) -> None:
    for path in (*paths(grants, "read"), *paths(grants, "write")):
        if project.holds_path(path):
            message = f"{path} is in this checkout, and a teammate's lies elsewhere"
            raise DshError(message, "a plugin may read the workspace; to let it write, allow write")


def change_catalogs(
    store: Transaction, project: Project, verb: str, names: Sequence[str], source: str = ""
) -> Outcome:
    """`catalog add`, `remove` or `update`. No plugin's pin moves."""
    state = State.read(project, store.profile.home)
    catalogs = dict(state.declared.catalogs)
    if source:
        location = catalog_sources.location_of(source.strip())
        text = catalog_text(project, source.strip(), location)
        with store.uv.scratch() as scratch:
            fetched = catalog_sources.named(
                location, next(iter(names), None), Repositories(scratch)
            )
        name = fetched.catalog.name
        if catalogs.setdefault(name, text) != text:
            message = f"{MANIFEST} has a catalog {name!r} already, from {catalogs[name]}"
            raise DshError(message, "give this one another name with --name")
        names = [name]
    for name in (each for each in names if each not in catalogs):
        message = f"{MANIFEST} has no catalog {name!r}{did_you_mean(name, catalogs)}"
        raise DshError(message, f"it has {', '.join(catalogs) or 'none'}")
    if verb == "remove":
        if users := [name for name, x in state.declared.plugins.items() if x.catalog in names]:
            command = store.profile.command(f"plugin remove {' '.join(users)}")
            raise DshError(f"{', '.join(users)} came from that catalog", f"first run: {command}")
        catalogs = {name: each for name, each in catalogs.items() if name not in names}
    declared = state.declared._replace(catalogs=catalogs)
    update = Update(catalogs=names or catalogs)
    outcome = sync(store, state, Sync(Request(f"catalog {verb}", names), declared, update=update))
    sign = {"add": "+", "remove": "-", "update": "~"}[verb]
    return outcome.with_more(f"{sign} catalog {x}" for x in names or catalogs if outcome.files)


def store_newest_catalogs(store: Transaction, project: Project) -> None:
    """Fetch the catalogs of the installed plugins, for `outdated` to compare with."""
    catalogs = State.read(project, store.profile.home).installed.catalogs
    delete(store.profile.catalog_home)
    store.profile.catalog_home.mkdir()
    with store.uv.scratch() as scratch:
        sources = Sources(project, catalogs, store.live, store.uv, scratch)
        for name in catalogs:
            try:
                found = stored.read(sources.catalog(name, "")[0], name)
                stored.write(store.profile.catalog_home, found)
            except DshError as error:
                warn(error.message, error.hint)


def roll_back_project(store: Transaction, project: Project, to: int | None, yes: bool) -> Outcome:
    """Switch to an earlier generation, and take both files back with it. Comments stay."""
    profile, to = store.profile, rollback_target(store, to)
    directory = Generation.of(profile, to).directory
    live, target = project.synced(profile.home) or Synced(), Synced.read(directory)
    earlier = Files(live.earlier_manifest)
    if to == store.pointer.live or not live.files.manifest:
        return roll_back(store, to, yes)
    # Undoing a teammate's first sync must not empty the team's files.
    if not target.files.manifest and declared_by(earlier).plugins:
        show(f"{MANIFEST} and {LOCK} stay as they are; `dsh sync` installs their plugins again")
        return _switch_back(store, project, to, yes, live.files, live.files)
    now = declared_by(live.files)
    wanted = declared_by(target.files)._replace(agents=now.agents)
    manifest = rewritten(live.files.manifest, now, wanted)
    if earlier.manifest and _is_alike(declared_by(earlier), wanted):
        manifest = earlier.manifest
    files = Files(manifest, target.files.lock or locks.text_of(locks.Lock()))
    target._replace(files=files).write(directory)
    return _switch_back(store, project, to, yes, live.files, files)


def _switch_back(
    store: Transaction, project: Project, to: int, yes: bool, old: Files, new: Files
) -> Outcome:
    before, planned = project.files(), deployment(project, store.open(to))
    with pending_files(project, store.profile, to, old, new, planned) as deployed:
        outcome = roll_back(store, to, yes)
    return outcome._replace(files=before.differences(project.files()), deployed=deployed)


def _is_alike(one: Declared, other: Declared) -> bool:
    return one == other and [*one.plugins] == [*other.plugins]


def finish(project: Project, profile: Profile) -> None:
    """Finish what a killed command left, for a command that only reads. That waits for no sync."""
    with suppress(OSError), open(profile.lock_file, "a") as file:
        if lock(file.fileno()):
            finish_files(project, profile)


def collect_projects(home: Path) -> list[str]:
    """Delete the profiles of checkouts that are gone. Returns a line for each."""
    lines = []
    with locked(claims_lock(home)):
        for directory in sorted(home.glob(f"profiles/{PROJECT_PREFIX}*/")):
            profile = Profile(home, directory.name)
            root = last_root(profile)
            if root and _has_checkout(profile, root):
                continue
            what = f"the plugins of the project that was in {root}"
            may_have_moved = root and not profile.token_link.exists()
            if may_have_moved and any(each.is_file() for each in profile.data.rglob("*")):
                lines.append(f"Kept {what}, which have data; if it is gone, delete {directory}")
                continue
            with suppress(DshError):  # a dsh is still running from it
                delete_profile(profile)
                lines += [f"Deleted {what}"] if root else []
    return lines


def _has_checkout(profile: Profile, root: Path) -> bool:
    """A checkout may have moved since dsh last ran in it."""
    if Project(root).holds(profile):
        return root.is_dir()  # a project's folder may be deleted from a repository that stays
    if profile.token_link.exists() and profile.token_link.stat().st_nlink > 1:
        return True
    # On another file system than the home's there is no link, and only a rename can be told.
    return any(Project(each).holds(profile) for each in root.parent.glob("*/"))
