"""Read dsh.toml. People edit it, so each mistake is named with its line."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time
from typing import Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.grants import checked
from dsh.core.redaction import REDACTOR
from dsh.core.secrets import in_config, without_secrets
from dsh.plugin_manager.fetch.catalogs.stored import NAME
from dsh.plugin_manager.fetch.formats.detect import TITLES
from dsh.plugin_manager.request import key_name
from dsh.profiles.manifest import Setting
from dsh.profiles.merges import MERGE_MARKER
from dsh.profiles.packages import normalized
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import Key, as_written, dotted, plain
from dsh.profiles.patches.yaml_reader import Env, parse_value
from dsh.profiles.patches.yaml_writer import to_yaml_value
from dsh.profiles.project import AGENTS, MANIFEST

VERSION = 1

_TAGGED = r"!(env|key)\b"

_TOP_KEYS = {"version": int, "agents": list, "catalogs": dict, "plugins": dict, "config": dict}

_PLUGIN_KEYS = {
    "source": str,
    "isolated": bool,
    "allow": list,
    "enabled": bool,
    "format": str,
    "index": list,
    "default-index": str,
    "find-links": list,
    "prerelease": str,
    "exclude-newer": str,
}

_TYPES = {
    int: "a number",
    str: "text in quotes",
    bool: "true or false",
    dict: "a table",
    list: 'a list of texts, such as ["a", "b"]',
}

_CHOICES = {"format": [*TITLES], "prerelease": ["allow", "disallow", "if-necessary", "explicit"]}


class Plugin(NamedTuple):
    """An entry of `[plugins]`. Its keys are these names, with hyphens."""

    source: str
    isolated: bool | None = None
    """None lets its author decide."""
    allow: Sequence[str] = ()
    enabled: bool = True
    format: str = ""
    index: Sequence[str] = ()  # type: ignore[assignment]
    default_index: str = ""
    find_links: Sequence[str] = ()
    prerelease: str = ""
    exclude_newer: str = ""

    @property
    def catalog(self) -> str:
        """The catalog that it comes from, if its source is NAME@CATALOG."""
        match = re.fullmatch(rf"{NAME}@({NAME})(?<!\.whl)(?<!\.gz)(?<!\.zip)", self.source)
        return match[1] if match else ""

    @property
    def indexes(self) -> list[str]:
        return [*self.index, *self.find_links, *filter(None, [self.default_index])]

    def is_installed_as(self, other: Plugin | None) -> bool:
        """Whether both differ only in what can change without a new install."""
        return other is not None and self == other._replace(allow=self.allow, enabled=self.enabled)


class Declared(NamedTuple):
    """What dsh.toml says."""

    agents: Sequence[str] = ()
    catalogs: Mapping[str, str] = {}
    plugins: Mapping[str, Plugin] = {}
    config: Mapping[Key, Any] = {}
    """Each value as TOML has it, by its row and then its key."""

    def settings(self) -> tuple[Setting, ...]:
        found = (Setting(k[0], k[1:], to_yaml_value(_untagged(x))) for k, x in self.config.items())
        return tuple(sorted(found, key=lambda each: (each.row, plain(each.key))))

    def with_settings(self, settings: Iterable[Setting]) -> Declared:
        config: dict[Key, Any] = {}
        for each in settings:
            key = (each.row, *each.key)
            if (value := _tagged(value_of(each), key)) == {}:
                raise _cannot_hold("an empty table", key)
            config |= _leaves(value, key)
        return self._replace(config=config)


class Mistake(DshError):
    """A mistake at a key of dsh.toml. `located` adds the line."""

    def __init__(self, key: Key, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.key = key

    def located(self, text: str) -> DshError:
        line = line_of(text, self.key)
        message = f"{MANIFEST}:{line}: {self.message}" if line else self.message
        return DshError(message, self.hint or "correct that line, and run `dsh sync`")


def parse(text: str) -> Declared:
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _not_toml(text, str(error)) from None
    try:
        return _declared(document)
    except Mistake as mistake:
        raise mistake.located(text) from None


def line_of(text: str, key: Key) -> int | None:
    """Return the line of the statement that gives `key`, or the nearest table around it.

    tomllib tells no positions. But a statement ends where the text up to there first has the key.
    """
    lines, start, depth, found = text.removeprefix("\ufeff").split("\n"), 1, 0, None
    for end in range(1, len(lines) + 1):
        try:
            table: Any = tomllib.loads("\n".join([*lines[:end], ""]))
        except tomllib.TOMLDecodeError:
            continue
        for level, name in enumerate(key, 1):
            names = {normalized(x): x for x in table} if isinstance(table, dict) else {}
            if normalized(name) not in names:
                break
            table = table.get(name, table[names[normalized(name)]])
            if level > depth:
                depth, found = level, start
        start = end + 1
    return found


def _not_toml(text: str, why: str) -> DshError:
    if marker := re.search(MERGE_MARKER, text):
        line = text.count("\n", 0, marker.start()) + 1
        hint = "keep the lines that you want and delete the markers; then run `dsh sync`"
        return DshError(f"{MANIFEST}:{line}: a merge has left its markers here", hint)
    at = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", why)
    line = int(at[1]) if at and at[1] else len(text.splitlines())
    hint = 'text goes in quotes, and so does a tag: token = "!key NAME"'
    return DshError(f"{MANIFEST}:{line}: this is not valid TOML: {why[: at and at.start()]}", hint)


def _declared(document: dict[str, Any]) -> Declared:
    version = document.get("version")
    if type(version) is int and version > VERSION:
        message = f"it has version {version}, and this dsh reads up to {VERSION}"
        raise Mistake(("version",), message, "upgrade dsh; the file was left as it is")
    _check_table(document, (), _TOP_KEYS)
    if version != VERSION:
        message = f"{MANIFEST} must say `version = {VERSION}`"
        raise Mistake(("version",), message, "put that on its first line")
    for agent in (each for each in document.get("agents", ()) if each not in AGENTS):
        message = f"there is no agent {agent!r}{did_you_mean(agent, AGENTS)}"
        raise Mistake(("agents",), message, f"choose from {', '.join(AGENTS)}; dsh needs no entry")
    catalogs = document.get("catalogs", {})
    _check_table(catalogs, ("catalogs",), dict.fromkeys(catalogs, str))
    for name, source in catalogs.items():
        _check_name(("catalogs", name))
        _check_place(("catalogs", name), source)
    plugins = {}
    for name, value in document.get("plugins", {}).items():
        _check_name(("plugins", name))
        if normalized(name) in plugins:
            raise Mistake(("plugins", name), f"{normalized(name)} is given twice", "keep one")
        plugins[normalized(name)] = _plugin(("plugins", name), value, catalogs)
    rows, config = document.get("config", {}), dict[Key, Any]()
    _check_table(rows, ("config",), dict.fromkeys(rows, dict))
    for row, table in rows.items():
        config |= _leaves(table, (row,))
    for key, value in config.items():
        _check_value(key, value)
    return Declared(tuple(dict.fromkeys(document.get("agents", ()))), catalogs, plugins, config)


def _check_table(table: Mapping[str, Any], at: Key, types: Mapping[str, type]) -> None:
    for name, value in table.items():
        if name not in types:
            message = f"there is no key {dotted((*at, name))}{did_you_mean(name, types)}"
            raise Mistake((*at, name), message, f"the keys there are {', '.join(types)}")
        items = value if isinstance(value, list) else []
        if type(value) is not types[name] or not all(isinstance(x, str) for x in items):
            raise Mistake((*at, name), f"{dotted((*at, name))} must be {_TYPES[types[name]]}")


def _check_name(key: Key) -> None:
    if not re.fullmatch(NAME, key[-1]) or not key[-1][-1].isalnum():
        raise Mistake(key, f"{key[-1]!r} cannot be a name", "use letters, digits and '-'")


def _check_place(key: Key, text: str) -> None:
    if not (text.strip() and text.isprintable()):
        raise Mistake(key, f"{dotted(key)} must be one line of text")
    if without_secrets(text) != text:
        hint = "take it out, and put the login in ~/.netrc or a git credential helper"
        raise Mistake(key, f"the URL of {dotted(key)} holds a login or a query", hint)


def _plugin(at: Key, value: object, catalogs: Mapping[str, str]) -> Plugin:
    table = {"source": value} if isinstance(value, str) else value
    if not isinstance(table, dict):
        raise Mistake(at, f'{dotted(at)} must be "SOURCE", or {{ source = "SOURCE", ... }}')
    _check_table(table, at, _PLUGIN_KEYS)
    if "source" not in table:
        raise Mistake(at, f"{dotted(at)} has no `source`", "give what `dsh plugin add` would take")
    for name, choices in _CHOICES.items():
        if (given := table.get(name, choices[0])) not in choices:
            message = f"{name} cannot be {given!r}{did_you_mean(given, choices)}"
            raise Mistake((*at, name), message, f"choose from {', '.join(choices)}")
    try:
        grants = tuple(dict.fromkeys(map(checked, table.get("allow", ()))))
    except DshError as error:
        raise Mistake((*at, "allow"), error.message, error.hint) from None
    fields: Any = {
        k.replace("-", "_"): tuple(x) if type(x) is list else x for k, x in table.items()
    }
    plugin = Plugin(**fields)._replace(allow=grants, source=table["source"].strip())
    for text in (plugin.source, *plugin.indexes):
        _check_place(at, text)
    # uv would take NAME=URL too, and send that URL the password of the user's index NAME.
    for text in (x for x in plugin.indexes if not re.fullmatch(r"https?://[^\s,]+|\.(/.*)?", x)):
        raise Mistake(at, f"the index {text} is neither an https:// URL nor a ./path")
    if plugin.catalog and plugin.catalog not in catalogs:
        message = f"[catalogs] has no {plugin.catalog!r}{did_you_mean(plugin.catalog, catalogs)}"
        raise Mistake(at, message, f'add it there: {plugin.catalog} = "github:OWNER/REPO"')
    return plugin


def _leaves(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    """Tables merge into a row's config key by key, as the values of `dsh config set` do."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, (*key, name))
    else:
        yield key, value


def _check_value(key: Key, value: Any) -> None:
    try:
        written = as_written(_untagged(value))
    except DshError:
        forms = '"!key NAME", "!env NAME" or "!env [NAME, default]"'
        raise Mistake(
            ("config", *key), f"{dotted(key)} has a faulty tag", f"write {forms}"
        ) from None
    if any(in_config(written, key[1:])) or REDACTOR.redact(str(written)) != str(written):
        name = key_name(key[0], key[1:])
        raise Mistake(
            ("config", *key),
            f"the value of {dotted(key)} looks like a secret, and everyone would get this file",
            f'store it with `dsh keys set {name}`, and write "!key {name}" in its place',
        )


def _untagged(value: Any) -> Any:
    """TOML has no tags, so text such as "!key NAME" stands for one."""
    if isinstance(value, dict):
        return {name: _untagged(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(_untagged, value)]
    if isinstance(value, str) and re.match(_TAGGED, value):
        return parse_value(value, MANIFEST)
    return value.isoformat() if isinstance(value, date | time) else value


def _tagged(value: Any, key: Key) -> Any:
    if isinstance(value, Env):
        words = [value.name, *value.default]
        return f"!env {to_yaml_value(words)}" if value.default else f"{value.tag} {value.name}"
    if isinstance(value, dict):
        return {str(name): _tagged(each, key) for name, each in value.items()}
    if isinstance(value, list):
        return [_tagged(each, key) for each in value]
    if value is None or (isinstance(value, str) and re.match(_TAGGED, value)):
        raise _cannot_hold("null" if value is None else "text that starts like a tag", key)
    return value


def _cannot_hold(what: str, key: Key) -> DshError:
    hint = "give another value, or take it back with `dsh config unset --project`"
    return DshError(f"{MANIFEST} cannot hold {what}, which {dotted(key)} is given", hint)
