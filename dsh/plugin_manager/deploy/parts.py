"""List the parts of a project's plugins. The user's own patches have no say, so all teammates
deploy the same."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile, read_skill
from dsh.plugin_manager.fetch.formats.description import Description, Rule, as_name
from dsh.plugin_manager.fetch.formats.files import LITTER, Tree, gather
from dsh.plugin_manager.fetch.formats.plugin import command_name, text_paths
from dsh.profiles.adopted import adopted_file
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import HOST_NAME, PREFIX, is_converted
from dsh.profiles.patches.compose import Layer, Row, compose
from dsh.profiles.patches.layers import bundle_layers
from dsh.profiles.patches.set_values import set_layers
from dsh.profiles.patches.yaml_reader import Env

_TEXT_ROW, _HOOKS_ROW, _SERVERS_ROW = "dsh-skill-folder", "hooks", "mcp-client"


class Text(NamedTuple):
    kind: str
    """"skill", "command", "subagent" or "rule"."""
    name: str
    path: str
    """From the plugin's root."""
    file: SkillFile
    rule: Rule = Rule("")


class Folder(NamedTuple):
    """A plugin's texts, and the files that they may use."""

    name: str
    files: Mapping[str, Path]
    texts: Sequence[Text]
    config: Mapping[str, Any]
    """Of its row."""


class Server(NamedTuple):
    name: str
    """Empty for the server of the Python tools."""
    variables: Sequence[str]
    """The environment variables that it may read."""
    adopted: str = ""
    """The repository's file that it comes from, if any."""


class Hooks(NamedTuple):
    plugin: str
    entries: Sequence[Mapping[str, Any]]
    adopted: str


class Parts(NamedTuple):
    folders: list[Folder]
    servers: list[Server]
    hooks: list[Hooks]

    def less(self, adopted: Collection[str]) -> "Parts":
        """Leave out what was adopted from these files."""
        servers = [each for each in self.servers if each.adopted not in adopted]
        return Parts(self.folders, servers, [x for x in self.hooks if x.adopted not in adopted])


def parts_of(snapshot: Snapshot) -> Parts:
    layers = bundle_layers(snapshot)
    bundled = compose(layers, {}).rows
    rows = compose([*layers, *set_layers(snapshot, bundled, [])], {}).rows
    parts, python = Parts([], [], []), list[Row]()
    for row in sorted(rows.values(), key=lambda each: each.id):
        layer = row.touches[0].layer
        if row.disabled or layer.package in (None, HOST_NAME):
            continue
        plugin = str(layer.package).removeprefix(PREFIX)
        added = snapshot.manifest.added.get(str(layer.package))
        adopted = adopted_file(added.location) if added else ""
        if row.name == _TEXT_ROW:  # as bundled, since a set value could name any directory
            config = bundled[row.id].config
            root = (layer.directory or Path()) / str(config.get("root", "."))
            parts.folders.append(
                _folder(snapshot, as_name(config.get("name") or plugin), root, config)
            )
        elif row.name == _HOOKS_ROW:
            name = row.id.removeprefix("hooks:")
            parts.hooks.append(Hooks(name, [*_entries(row, "hooks").values()], adopted))
        elif row.name == _SERVERS_ROW:
            granted = _granted_keys(snapshot, str(layer.package))
            for name, entry in _entries(row, "servers").items():
                variables = {*entry.get("variables", ()), *_variables(entry), *granted}
                parts.servers.append(Server(name, sorted(variables), adopted))
        else:
            python.append(row)
    if python:
        variables = {name for row in python for name in _variables(row.config)}
        variables.update(
            *(_granted_keys(snapshot, str(x.touches[0].layer.package)) for x in python)
        )
        parts.servers.append(Server("", sorted(variables)))
    parts.folders.extend(_python_folders(snapshot, layers))
    parts.folders.sort(key=lambda each: each.name)
    return parts


def _entries(row: Row, key: str) -> dict[str, Mapping[str, Any]]:
    table = row.config.get(key)
    items = table.items() if isinstance(table, dict) else enumerate(table or ())
    return {str(name): x for name, x in items if isinstance(x, dict) and not x.get("disabled")}


def _granted_keys(snapshot: Snapshot, package: str) -> list[str]:
    grants = added.grants if (added := snapshot.manifest.added.get(package)) else ()
    return [each.removeprefix("key=") for each in grants if each.startswith("key=")]


def _variables(value: object) -> Iterator[str]:
    if isinstance(value, Env):
        yield value.name
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _variables(each)


def _python_folders(snapshot: Snapshot, layers: Sequence[Layer]) -> Iterator[Folder]:
    for layer in layers:
        package = layer.package or HOST_NAME
        if layer.directory and package != HOST_NAME and not is_converted(package):
            yield _folder(
                snapshot, package, layer.directory, {"commands": []}, ["skills", "agents"]
            )


def _tree(snapshot: Snapshot, root: Path, included: Sequence[str]) -> Tree:
    """An installed plugin's files were checked as it was packed. Any others are checked here."""
    if not os.path.normpath(root).startswith(f"{snapshot.generation.directory}/"):
        return gather(root, included, {}, node_modules=False)
    files: dict[str, Path] = {}
    for parent, directories, names in (x for top in included for x in os.walk(root / top)):
        directories[:] = sorted({*directories} - LITTER - {"node_modules"})
        prefix = f"{parent}/".removeprefix(f"{root}/")
        files |= {prefix + name: Path(f"{parent}/{name}") for name in sorted(names)}
    return Tree(files, [], [])


def _folder(
    snapshot: Snapshot,
    name: str,
    root: Path,
    config: Mapping[str, Any],
    included: Sequence[str] = (".",),
) -> Folder:
    tree = _tree(snapshot, root, included)
    places = {key: config.get(key, [key]) for key in ("skills", "commands", "agents")}
    about = Description(**places, agent=config.get("agent", ""))
    rules = {each["path"]: Rule(**each) for each in config.get("rules", ())}
    kinds = ("skill", "command", "subagent", "rule")
    texts = []
    for kind, paths in zip(kinds, (*text_paths(about, tree), rules), strict=True):
        for path in filter(tree.files.__contains__, paths):
            with suppress(DshError):  # `plugin add` has named it
                file = read_skill(root / path, agent=about.agent)
                own = command_name(path, file, about.commands) if kind == "command" else file.name
                own = file.fields.get("name", own) if kind == "subagent" else own
                texts.append(Text(kind, as_name(own), path, file, rules.get(path, Rule(path))))
    return Folder(name, tree.files, texts, config)
