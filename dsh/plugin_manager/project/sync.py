"""A sync, stage by stage: fetch, ask, stage, lock, trial, switch, and then the repository's files.

A command with `--project` is a sync of dsh.toml as the command would leave it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.change import try_and_commit
from dsh.plugin_manager.consent import granting, releasing, require_consent, review_pins
from dsh.plugin_manager.deploy.plan import plan
from dsh.plugin_manager.fetch.specs import parse_spec
from dsh.plugin_manager.project import lock as locks
from dsh.plugin_manager.project.edits import rewritten
from dsh.plugin_manager.project.lock import Lock, out_of_step
from dsh.plugin_manager.project.manifest import Declared, Mistake, Plugin, line_of, parse
from dsh.plugin_manager.project.pins import listed
from dsh.plugin_manager.project.questions import questions
from dsh.plugin_manager.project.selection import Item, Selection
from dsh.plugin_manager.project.sources import Sources, source_text, with_indexes
from dsh.plugin_manager.project.staging import Staged, Update, entries_of, stage
from dsh.plugin_manager.project.state import State, pending_files
from dsh.plugin_manager.request import Request, check_granted_paths
from dsh.plugin_manager.set_values import configure, known_rows, no_such_row
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.summary import NOTHING, Outcome
from dsh.plugin_manager.trial.refusal import NeedsValues
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import Setting
from dsh.profiles.merges import has_markers
from dsh.profiles.packages import is_converted
from dsh.profiles.patches.layers import layers_of
from dsh.profiles.patches.values import dotted, is_within
from dsh.profiles.project import MANIFEST, Files, Synced


class Sync(NamedTuple):
    """What a command asks of a project."""

    request: Request
    declared: Declared
    """dsh.toml with the command's edits, but for its new plugins and its config values."""
    added: Sequence[str] = ()
    """The specs of `plugin add`, as typed."""
    format: str = ""
    update: Update = Update()
    frozen: bool = False


class Selected(NamedTuple):
    items: list[Item]
    lock: Lock
    """The old entries, and the new pins of the catalogs."""


def sync(store: Transaction, state: State, wanted: Sync) -> Outcome:
    request, live = wanted.request, store.live
    with _naming_lines(state):
        items, lock = select(store, state, wanted)
        asked = questions(state, wanted.declared, items, live)
        require_consent(store.profile, asked, request.yes)
        staged = stage(store, items, lock, request, wanted.update)
        declared, snapshot, typed = _with_config(live, staged, _with_added(staged, wanted), wanted)
        staged = staged._replace(items=_as_declared(staged, declared))
        new = lock._replace(plugins=entries_of(staged, lock, wanted.update, store.uv))
        files = _files(state, declared, new, wanted.frozen)
        require_consent(store.profile, [*_not_shown(staged, new)], request.yes)

        planned = plan(snapshot, state.project, declared.agents)  # it may refuse the change
        if wanted.frozen:
            planned.require_committed()
        sources = _sources(state, staged)
        is_same = snapshot.is_same_as(live) and [*snapshot.manifest.added] == [*live.manifest.added]
        number = store.pointer.live if is_same else store.pointer.last + 1
        if is_same:
            outcome = NOTHING
            if request.dry_run:
                return outcome
            store.publish()
        with pending_files(
            state.project, store.profile, number, state.files, files, planned
        ) as deployed:
            if is_same:
                is_kept = files.manifest == state.synced.files.manifest
                earlier = state.synced.earlier_manifest if is_kept else files.manifest
                Synced(files, sources, earlier).write(live.generation.directory)
            else:
                Synced(files, sources, state.files.manifest).write(store.staging.directory)
                consented = [*asked, *_consented(live, staged, wanted, new == lock)]
                changed = [x for x in snapshot.manifest.config if x not in live.manifest.config]
                shown = _shown_rows(staged) - {each.row for each in changed}
                outcome = try_and_commit(store, snapshot, request, consented, typed, changed, shown)
    if not request.dry_run:
        outcome = outcome._replace(files=state.files.differences(files), deployed=deployed)
    warnings = [*staged.resolved.warnings, *_unmet_needs(staged, live)]
    return outcome.with_more(staged.resolved.lines, warnings)


def select(store: Transaction, state: State, wanted: Sync) -> Selected:
    """Fetch what must be installed anew. Nothing of it runs."""
    declared, project, uv = wanted.declared, state.project, store.uv
    for name, plugin in declared.plugins.items():
        try:
            check_granted_paths(plugin.allow, store.profile.home)
        except DshError as error:
            raise Mistake(("plugins", name, "allow"), error.message, error.hint) from None
    # What the lock has lost, in a merge or altogether, keeps the pins that are installed.
    fallback = () if wanted.frozen else (state.installed_lock,)
    lock = locks.merged(declared, state.lock, *fallback)
    with uv.scratch() as scratch:
        sources = Sources(project, declared.catalogs, store.live, uv, scratch)
        selection, added = Selection(state, declared, lock, store.live, sources), []
        selection.pin_catalogs(wanted.update.catalogs)
        for text in wanted.added:
            spec = parse_spec(text, store.host)._replace(format=wanted.format)
            plugin = Plugin(source_text(project, text, spec), format=wanted.format)
            plugin = with_indexes(project, plugin, uv.given)
            if plugin.catalog:
                source = sources.find("", plugin, None, selection.catalogs[plugin.catalog].commit)
            else:
                source = sources.found(spec, "", plugin)
                plugin = plugin._replace(source=source_text(project, text, source.spec))
            added.append(Item("", plugin, None, source, is_typed=True, is_added=True))
        items = selection.items(added, wanted.update.plugins)
    return Selected(items, lock._replace(catalogs=selection.catalogs))


def _with_added(staged: Staged, wanted: Sync) -> Declared:
    """Write down the plugins that the command adds, and the grants that an update brings."""
    plugins, placement = dict(wanted.declared.plugins), wanted.request.placement
    for name, item in staged.items.items():
        added, plugin = staged.snapshot.manifest.added[name], item.plugin
        if item.is_added:
            old = plugins.get(item.name, plugin)
            if item.name in plugins and not plugin.indexes and old.source == plugin.source:
                plugin = old._replace(format=plugin.format or old.format)
            isolated = added.isolated or (False if placement.isolated is False else None)
            plugin = plugin._replace(isolated=isolated, enabled=added.enabled)
        if item.is_added or (item.name in wanted.update.plugins and item.name in plugins):
            plugins[item.name] = plugin._replace(allow=tuple(added.grants))
    return wanted.declared._replace(plugins=plugins)


def _as_declared(staged: Staged, declared: Declared) -> dict[str, Item]:
    items = staged.items.items()
    return {name: x._replace(plugin=declared.plugins.get(x.name, x.plugin)) for name, x in items}


def _with_config(
    live: Snapshot, staged: Staged, declared: Declared, wanted: Sync
) -> tuple[Declared, Snapshot, list[Setting]]:
    """Apply `[config]` and the command's values. Also returns the values that were typed."""
    snapshot, request, typed = staged.snapshot, wanted.request, list[Setting]()

    def with_values(of: Declared) -> Snapshot:
        return snapshot._replace(manifest=snapshot.manifest._replace(config=of.settings()))

    if request.edits or request.removed:
        edited, given = configure(live, with_values(declared), request.edits)
        declared = declared.with_settings(edited.manifest.config)
        for each in declared.settings():
            typed += [each for x in given if x.row == each.row and is_within(each.key, x.key)]
    if declared.config:
        known = known_rows(with_values(Declared()))
        for row in (key[0] for key in declared.config if key[0] not in known.rows):
            own = ", ".join(x for x in known.rows if x in snapshot.row_suppliers)
            hint = "its plugin must be in [plugins]" + (f", whose rows are {own}" if own else "")
            raise Mistake(("config", row), no_such_row(row, known, snapshot).message, hint)
    return declared, with_values(declared), typed


def _files(state: State, declared: Declared, lock: Lock, frozen: bool) -> Files:
    """Return the new text of both files. One whose meaning stays keeps its text."""
    old = state.files
    manifest = rewritten(old.manifest, state.declared, declared)
    if parse(manifest) != declared:
        hint = "edit the file yourself, and run `dsh sync`"
        raise DshError(f"dsh cannot make this change in {MANIFEST} as it is laid out", hint)
    text = locks.text_of(lock)
    is_same = text == locks.text_of(state.lock) and not has_markers(old.lock)
    if is_same and (old.lock or frozen):
        return Files(manifest, old.lock)
    if frozen:
        was = state.lock.plugins
        names = [x for x in {**was, **lock.plugins} if was.get(x) != lock.plugins.get(x)]
        raise out_of_step([f"the pins of {name} are not those that it needs" for name in names])
    return Files(manifest, text.replace("\n", "\r\n") if "\r\n" in old.lock else text)


def _not_shown(staged: Staged, lock: Lock) -> Iterator[str]:
    """The question listed the lock's packages, and a plugin may turn out to need others."""
    for item in (x for x in staged.items.values() if x.source and x.entry and not x.is_typed):
        shown = listed(item.entry)
        if more := [x for x in listed(lock.plugins[item.name]) if x not in shown]:
            yield f"also installs {', '.join(more)} for {item.name}"


def _sources(state: State, staged: Staged) -> dict[str, str]:
    """Return the digests of the paths in the repository that the generation is made from."""
    added = staged.snapshot.manifest.added
    kept = {added[name].location for name, item in staged.items.items() if not item.source}
    has_catalog = any(added[name].catalog for name, x in staged.items.items() if not x.source)
    found = {
        path: digest
        for path, digest in state.synced.sources.items()
        if path in kept or (has_catalog and path.endswith("marketplace.json"))
    }
    for item in staged.items.values():
        found |= item.source.paths if item.source else {}
    return found


def _consented(live: Snapshot, staged: Staged, wanted: Sync, is_as_locked: bool) -> list[str]:
    """List the loosenings that the command spells out, or that the first question has shown."""
    placement, found = wanted.request.placement, list[str]()
    for name, item in staged.items.items():
        written = wanted.declared.plugins.get(item.name)
        grants = placement.allow if item.is_added else written.allow if written else ()
        found += (granting(name, grant) for grant in grants)
        if placement.isolated is False if item.is_added else not item.is_typed:
            found.append(releasing(name))
    return found + (review_pins(live, staged.snapshot) if is_as_locked else [])


def _shown_rows(staged: Staged) -> set[str]:
    """Return the rows of the converted plugins whose commands the first question has shown."""
    asked = {name for name, x in staged.items.items() if x.source and not x.is_typed}
    layers = layers_of(staged.snapshot, *filter(is_converted, asked))
    return {each.id for layer in layers for each in layer.operations}


def _unmet_needs(staged: Staged, live: Snapshot) -> Iterator[DshError]:
    for name, added in staged.snapshot.manifest.added.items():
        known = live.manifest.added[name].needs if name in live.manifest.added else ()
        if lacking := " ".join(x for x in added.needs if x not in (*added.grants, *known)):
            command = live.profile.command(f"plugin allow {name} {lacking}")
            yield DshError(f"{name} asks for {lacking}, which {MANIFEST} does not allow", command)


@contextmanager
def _naming_lines(state: State) -> Iterator[None]:
    """Add its line in dsh.toml to a mistake, and to a row's refusal of a value there."""
    text = state.files.manifest
    try:
        yield
    except Mistake as mistake:
        raise mistake.located(text) from mistake.__cause__
    except DshError as error:
        keys = [key for key in state.declared.config if dotted(key) in error.message]
        cause = error.message.partition("cannot mount:")[2]
        key = next((each for each in keys if each[1] in cause), None)
        if key and not isinstance(error, NeedsValues):
            error.message += f" ({MANIFEST}:{line_of(text, ('config', *key))})"
            options = f"dsh config show --project {key[0]}"
            error.hint = f"correct that line; for the row's options, see `{options}`"
        raise
