"""`plugin diff`: stage an update, compare it with the live generation, and throw it away.

Nothing of the new version runs: there is no trial, and no build or install script.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from importlib_metadata import distributions

from dsh.core.errors import DshError
from dsh.core.redaction import redact
from dsh.core.secrets import in_settings
from dsh.core.terminal import printable
from dsh.plugin_manager.change import prepare
from dsh.plugin_manager.commands.packages import update_request
from dsh.plugin_manager.commands.projects import declared_plugin, updating
from dsh.plugin_manager.commands.queries import known
from dsh.plugin_manager.commands.reports.releases import offers
from dsh.plugin_manager.consent import review_files, review_pins
from dsh.plugin_manager.fetch.formats.account import account_of
from dsh.plugin_manager.fetch.formats.files import gather
from dsh.plugin_manager.fetch.formats.remainder import is_inert
from dsh.plugin_manager.fetch.git import fetch_commit, ignored_paths, parse_address
from dsh.plugin_manager.hidden_text import plugin_files, visible
from dsh.plugin_manager.project.manifest import Plugin
from dsh.plugin_manager.project.selection import Item
from dsh.plugin_manager.project.staging import stage
from dsh.plugin_manager.project.state import State
from dsh.plugin_manager.project.sync import Sync, select
from dsh.plugin_manager.request import Request
from dsh.plugin_manager.resolve.conflicts import NeedsBuild
from dsh.plugin_manager.resolve.indexes import Provenance
from dsh.plugin_manager.resolve.resolver import Resolved
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.summary import outcome_between
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import PREFIX, full_name, is_converted, short_name
from dsh.profiles.patches.config_diff import HIDDEN, row_differences
from dsh.profiles.project import Project

Files = Mapping[str, bytes]

_MOST_COMPARED = 20_000  # lines of a file; difflib's time grows with their square

_BUILD = "`plugin update --dry-run` does run builds, and tells which versions it would take"

_PART_FILES = r"(skills|commands|agents|rules|steering|hooks)/|(SKILL|POWER|GEMINI)\.md"

_PARTS = {
    "skills": "skill",
    "commands": "command",
    "agents": "subagent",
    "rules": "rule",
    "hooks": "hook",
    "servers": "MCP server",
    "variables": "required variable",
}


class FileChange(NamedTuple):
    path: str
    change: str
    """`added`, `removed` or `changed`."""
    patch: list[str]
    """The hunks of a unified diff, or one line that says why there are none."""


class Diff(NamedTuple):
    """All text is safe to print: controls are escaped, and hidden characters spelled out."""

    name: str
    summary: Sequence[str] = ()
    """The packages, pins, grants and rows that come, go or move."""
    parts: Sequence[str] = ()
    values: Sequence[str] = ()
    """The old and new config of its rows, which hold its hooks and servers."""
    consent: Sequence[str] = ()
    """What `update` would ask about, as far as that shows without running the new version."""
    files: Sequence[FileChange] = ()


def diff(store: Transaction, given: str) -> tuple[Diff, list[DshError]]:
    """Return what `plugin update` would change, and its warnings."""
    name = known(store.live, given)
    request, _ = update_request(store, Request("update", [name]))
    uv, store.uv = store.uv, store.uv._replace(no_scripts=True, only_looks=True)
    try:
        _, staged, resolved = prepare(store, request)
    except NeedsBuild as error:
        return _of_source(store, store.live.manifest.added[name], error)
    found = _compared(store.live, staged, resolved, name)
    return found, resolved.warnings or [*_passed_over(staged.holder(name), name, uv)]


def diff_in_project(
    store: Transaction, project: Project, given: str
) -> tuple[Diff, list[DshError]]:
    """Return what a sync would change in a plugin after a pull, or else what an update would."""
    state, live = State.read(project, store.profile.home), store.live
    store.uv = store.uv._replace(no_scripts=True, only_looks=True)
    name, wanted = declared_plugin(store, state, given)[0], Sync(Request("sync"), state.declared)
    items, lock = select(store, state, wanted)
    if not any(each.name == name and each.source for each in items):
        wanted = updating(store, state, Request("update", [name]))
        items, lock = select(store, state, wanted)
    # The other plugins stay as they are installed, so that only this one's changes show.
    [item] = (each for each in items if each.name == name)
    others = [
        Item(short, Plugin("", allow=each.grants, enabled=each.enabled))
        for each in live.manifest.added.values()
        if (short := each.name.removeprefix(PREFIX)) != name
    ]
    try:
        staged = stage(store, [*others, item], lock, wanted.request, wanted.update)
    except DshError as error:
        cause = error if isinstance(error, NeedsBuild) else error.__cause__
        if not (isinstance(cause, NeedsBuild) and item.source and name in live.manifest.added):
            raise
        added = live.manifest.added[name]._replace(location=item.source.pinned.location)
        return _of_source(store, added, cause)
    package = full_name(name, staged.items)
    return _compared(live, staged.snapshot, staged.resolved, package), staged.resolved.warnings


def _compared(live: Snapshot, staged: Snapshot, resolved: Resolved, name: str) -> Diff:
    before, after = make_plan(live), make_plan(staged)
    outcome = outcome_between(before, after)
    summary = [*_commits(live, staged, name), *outcome.lines, *resolved.lines]
    return Diff(
        short_name(name, staged.manifest.added),
        [*map(_as_text, summary)],
        [*map(_as_text, _parts(live, staged, name))],
        [*map(_as_text, [*outcome.values, *_new_rows(before, after)])],
        [*map(_as_text, [*review_files(before, after), *review_pins(live, staged)])],
        [*_file_changes(_files(live, name), _files(staged, name))],
    )


def _passed_over(staged: Snapshot, name: str, uv: Uv) -> Iterator[DshError]:
    """With builds off, uv skips a release that needs one, and says nothing. An update would not."""
    if staged.manifest.requirements[name].kind == "index":
        pin = staged.inventory.pins[name]
        offer = offers({name: pin}, Provenance(staged), uv._replace(no_build=True)).get(name)
        if offer and offer.latest not in ("", pin["version"]):
            yield DshError(f"{name} {offer.latest} is not shown, since it may need a build", _BUILD)


def _commits(live: Snapshot, staged: Snapshot, name: str) -> Iterator[str]:
    old = live.manifest.added[name].commit if name in live.manifest.added else ""
    new = staged.manifest.added[name].commit
    if old and new and old != new:
        yield f"~ commit {old[:12]} -> {new[:12]}"


def _parts(live: Snapshot, staged: Snapshot, name: str) -> Iterator[str]:
    def listed(snapshot: Snapshot) -> list[str]:
        if not (account := account_of(snapshot, name)):
            return []
        taken = [f"{noun} {x}" for field, noun in _PARTS.items() for x in getattr(account, field)]
        return taken + [f"left out {each.what}: {each.why}" for each in account.left_out]

    old, new = dict.fromkeys(listed(live)), dict.fromkeys(listed(staged))
    yield from (f"- {each}" for each in old if each not in new)
    yield from (f"+ {each}" for each in new if each not in old)


def _new_rows(before: Plan, after: Plan) -> Iterator[str]:
    """Spell out the config of each new row, with a line for each of its hooks or servers."""
    for row in (each for each in after.rows.values() if each.id not in before.rows):
        tables = (key for key, each in row.config.items() if isinstance(each, Mapping))
        empty = {key: dict[str, object]() for key in tables}
        yield from (f"row {row.id}: {x}" for x in row_differences(row._replace(config=empty), row))


def _files(snapshot: Snapshot, name: str) -> Files:
    """Return a converted plugin's own files, or all that a Python package has installed."""
    if is_converted(name):
        return plugin_files(snapshot, name)[0]
    site, found = snapshot.holder(name).environment.site_packages, {}
    for package in distributions(name=name, path=[str(site)]):
        # The other metadata names the version and the installer, or repeats the README.
        found["(requirements)"] = "".join(f"{x}\n" for x in package.requires or ()).encode()
        found["(entry points)"] = (package.read_text("entry_points.txt") or "").encode()
        for file in package.files or ():
            if not re.match(r"\.\./|[^/]*\.dist-info/|(.*/)?__pycache__/", str(file)):
                found[str(file)] = (site / file).read_bytes()
    return found


def _of_source(
    store: Transaction, added: AddedPackage, error: NeedsBuild
) -> tuple[Diff, list[DshError]]:
    """Compare a project's source with its installed modules, since building it would run code."""
    name, project = added.name, None
    with store.uv.scratch() as scratch:
        if added.kind == "git":
            address, project = parse_address(added.location), scratch.resolve() / "project"
            commit = fetch_commit(address, scratch / "git", offline=store.uv.is_offline)
            commit.unpack(commit.files(address.subdirectory) or [], project)
        elif added.kind == "path" and Path(added.location).is_dir():
            project = Path(added.location).resolve()
        old = {path: x for path, x in _files(store.live, name).items() if not path.startswith("(")}
        tops = sorted({path.partition("/")[0] for path in old})
        places = (project / each for each in ("src", ".", "lib")) if project else ()
        root = next((x for x in places if any((x / top).exists() for top in tops)), None)
        if root is None:
            message = f"the new version of {name} cannot be shown without running its build scripts"
            raise DshError(message, _BUILD) from error
        tree = gather(root, tops, dict.fromkeys(ignored_paths(root), ""), node_modules=False)
        new = {path: file.read_bytes() for path, file in tree.files.items()}
    message = f"a build would run code of {name} or of a dependency, so only its source is compared"
    warning = DshError(message, "read its build scripts and requirements there yourself")
    return Diff(name, files=[*_file_changes(old, new)]), [warning]


def _file_changes(old: Files, new: Files) -> Iterator[FileChange]:
    """Yield each file that differs: the parts first, and last what is for people or a library."""

    def rank(path: str) -> tuple[bool, bool, bool, str]:
        return "node_modules/" in path, is_inert(path), not re.match(_PART_FILES, path), path

    for path in sorted(old.keys() | new.keys(), key=rank):
        if old.get(path) != new.get(path):
            change = "added" if path not in old else "changed" if path in new else "removed"
            patch = _patch(path, old.get(path, b""), new.get(path, b""))
            yield FileChange(_as_text(path), change, patch)


def _patch(path: str, old: bytes, new: bytes) -> list[str]:
    sizes = f"{len(old):,} -> {len(new):,} bytes"
    # A NUL alone must not keep a script or a reference from review.
    if b"\0" in (data := new or old) and "\ufffd" in data.decode(errors="replace"):
        return [f"(binary: {sizes})"]
    was, now = (re.findall(r".*\n|.+", x.decode("utf-8", "backslashreplace")) for x in (old, new))
    if was and max(len(was), len(now)) > _MOST_COMPARED:
        return [f"(too long to compare: {sizes})"]
    hunks = [x.removesuffix("\n").removesuffix("\r") for x in difflib.unified_diff(was, now, n=2)]
    hunks = hunks[2:]  # the first two would name the files
    if path.endswith(".json"):  # a server's entry may hold a token
        hunks = [*map(_without_secrets, hunks)]
    return [*map(_as_text, hunks)]


def _without_secrets(line: str) -> str:
    for secret in list(in_settings(line)):
        line = line.replace(secret.value, HIDDEN)
    return line


def _as_text(line: str) -> str:
    """Keep a plugin's text to one line, which no terminal obeys and in which nothing is hidden."""
    line = printable(visible(redact(line)))
    return re.sub("[\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], line)
