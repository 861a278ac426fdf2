"""What a sync asks before anything of the repository's runs: only what is new since the last."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from dsh.plugin_manager.consent import granting, hidden_text, review_pins
from dsh.plugin_manager.fetch.formats.account import account_of
from dsh.plugin_manager.hidden_text import plugin_files
from dsh.plugin_manager.project.manifest import Declared
from dsh.plugin_manager.project.pins import listed
from dsh.plugin_manager.project.selection import Item, installed_package
from dsh.plugin_manager.project.sources import Source
from dsh.plugin_manager.project.state import State
from dsh.plugin_manager.resolve.runtimes import needs_of
from dsh.profiles.generation import EMPTY, Snapshot
from dsh.profiles.manifest import AddedPackage, Manifest
from dsh.profiles.patches.config_diff import set_differences, shown
from dsh.profiles.patches.values import UNSET, dotted
from dsh.profiles.patches.yaml_reader import parse_value

# These say nothing of what runs. A hook's label is its event.
_UNSHOWN = ("pluginRoot", "pluginFormat", "codeDigest", "event", "agent", "nativeEvent")


def questions(state: State, declared: Declared, items: Sequence[Item], live: Snapshot) -> list[str]:
    """List what the repository asks for. `declared` also has the edits that the user typed."""
    asked = [each for each in items if each.source and not each.is_typed]
    preview = _preview(live, asked)
    found = [_installing(each, each.source, state, live, preview) for each in asked if each.source]
    found += [*review_pins(live, preview), *hidden_text(live, preview)]
    for item in (each for each in items if not each.is_added):
        old, written = installed_package(live, item.name), state.declared.plugins.get(item.name)
        converted = item.source and item.source.converted
        name = converted.pin["name"] if converted else old.name if old else item.name
        new = (x for x in item.plugin.allow if not (old and x in old.grants))
        found += (granting(name, grant) for grant in new if written and grant in written.allow)
        if old and not old.enabled and item.plugin.enabled and written and written.enabled:
            found.append(f"enables {item.name}")
    for name, source in state.declared.catalogs.items():  # it decides what NAME@CATALOG means
        pin, known = (each.catalogs.get(name) for each in (state.lock, state.installed_lock))
        is_new = source != state.installed.catalogs.get(name) or pin not in (None, known)
        if is_new and name in declared.catalogs:
            commit = f", at commit {pin.commit[:12]}" if pin and pin.commit else ""
            found.append(f"takes the catalog {name} from {source}{commit}")
    pending = {*state.declared.settings()} & {*declared.settings()}
    places = {(each.row, each.key) for each in pending}
    for row, key, _, value in set_differences(live.manifest.config, declared.settings()):
        if value is not UNSET and (row, key) in places:
            found.append(f"sets {dotted((row, *key))} to {shown(value, key)}")
    agents = [each for each in declared.agents if each not in state.installed.agents]
    if agents and (found or live.manifest.added):
        found.append(f"gives the plugins to {', '.join(agents)}, in this checkout")
    return found


def _preview(live: Snapshot, items: Sequence[Item]) -> Snapshot:
    """Return a snapshot through which the fetched wheels can be read. Nothing is installed."""
    converted = [x.source.converted for x in items if x.source and x.source.converted]
    pins = {each.pin["name"]: each.pin for each in converted}
    manifest = Manifest({x: AddedPackage(x, "git", format="any") for x in pins})
    return live._replace(manifest=manifest).with_inventory(EMPTY._replace(pins=pins))


def _installing(item: Item, source: Source, state: State, live: Snapshot, preview: Snapshot) -> str:
    plugin, converted, old = item.plugin, source.converted, installed_package(live, item.name)
    place = plugin.source
    if plugin.catalog:
        location = source.shown.removeprefix("git+")
        place += f" ({re.sub('@[0-9a-f]{40}', '', location)})"  # the commit follows
    if commit := converted.commit if converted else item.entry.commit if item.entry else "":
        was = f"{old.commit[:12]} to " if old and old.commit not in ("", commit) else ""
        place += f", {'from' if was else 'at'} commit {was}{commit[:12]}"
    if converted:
        rights = "confined"
        rights = "unconfined" if "all" in plugin.allow else rights
    elif plugin.isolated or (plugin.isolated is None and plugin.allow):
        rights = "as Python code that runs in a sandbox"
    else:
        rights = "as Python code that runs with all your rights"
    verb = "updates" if old else "installs"
    details = "".join(f"\n{_wrapped(x)}" for x in _details(item, source, state, live, preview))
    return f"{verb} {item.name} from {place}, {rights}{details}"


def _details(
    item: Item, source: Source, state: State, live: Snapshot, preview: Snapshot
) -> Iterator[str]:
    name = source.converted.pin["name"] if source.converted else ""
    if account := account_of(preview, name):
        yield from (f"with {x}" for x in account._replace(hooks=(), servers=()).parts())
        old, new = (dict(_commands(each, name)) for each in (live, preview))
        yield from (f"with the {x}: {text}" for x, text in new.items() if old.get(x) != text)
    if item.plugin.indexes:
        yield f"with packages from {', '.join(item.plugin.indexes)}"
    known = listed(state.installed_lock.plugins.get(item.name))
    if packages := [each for each in listed(item.entry) if each not in known]:
        yield f"with the packages {', '.join(packages)}"
    if item.entry is None and not source.converted:
        yield "with the packages that it requires, which are not locked yet"
    for label in needs_of(preview, name).runtimes:
        if not (item.entry and label in item.entry.runtimes):
            yield f"with the packages of {label}, which are not locked yet"


def _commands(snapshot: Snapshot, name: str) -> Iterator[tuple[str, str]]:
    """Spell out a converted plugin's hooks and servers, and the variables that they get."""
    patch = plugin_files(snapshot, name)[1]
    for row in parse_value(patch.decode(), name)[0]["insert"] if patch else ():
        for key, noun in (("hooks", "hook"), ("servers", "MCP server"), ("options", "setting")):
            table = row["config"].get(key)
            for label, fields in table.items() if isinstance(table, Mapping) else ():
                own = (f"{k} {shown(x, (k,))}" for k, x in fields.items() if k not in _UNSHOWN)
                yield f"{noun} {label}", ", ".join(own)


def _wrapped(text: str) -> str:
    lines = textwrap.wrap(text, 92, break_long_words=False, break_on_hyphens=False)
    return " " * 6 + "\n        ".join(lines)
