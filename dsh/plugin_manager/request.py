"""What a command asks for, as typed values: specs, isolation and grants, and config edits."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dsh.core.errors import DshError
from dsh.core.grants import paths
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.secrets import in_config
from dsh.profiles.generation import LockEntry, Pins
from dsh.profiles.manifest import AddedPackage, Indexes, Kind, Manifest
from dsh.profiles.patches.values import Key, as_written, dotted
from dsh.profiles.patches.yaml_reader import MAX_DEPTH, parse_value
from dsh.profiles.patches.yaml_writer import to_yaml_value

_NAME = r'"(?:[^"\\]|\\["\\])+"|[^\s."=]+'
_KEY = rf"(?:{_NAME})(?:\.(?:{_NAME})){{0,{MAX_DEPTH}}}"
_YAML = (
    "text that holds ': ', or starts with one of [ { * & ! @ % `, needs quotes inside the "
    "shell's, as in KEY='\"a: b\"'; the tags are `!key NAME` and `!env NAME`"
)


class Spec(NamedTuple):
    """A package as the user names it: by name, path, URL or catalog entry."""

    kind: Kind
    name: str = ""
    """Empty until a path or URL has been built."""
    extras: tuple[str, ...] = ()
    specifier: str = ""
    location: str = ""
    """A path or URL, credentials and all."""
    format: str = ""
    """What to take a directory or repository for. If empty, its files tell."""
    catalog: str = ""
    """`NAME@CATALOG`. The other fields say nothing until that has been looked up."""
    listed: Mapping[str, Any] = {}
    """What the catalog says in place of the plugin's manifest."""
    agent: str = ""
    """The format that the catalog is for, which counts if the plugin has several manifests."""
    home: Path | None = None
    """The home that stores the catalog, once the entry has been looked up there."""
    given: Indexes | None = None
    """The index options that apply to it, if not all of the command's do."""


class Edit(NamedTuple):
    """One config value to set or unset."""

    row: str | None
    """None if `key` starts with the row's id, which may be several names long."""
    key: Key
    value: str | None = None
    """As YAML. None takes a set value back."""


class Placement(NamedTuple):
    """`--isolated`, `--no-isolated` and `--allow`."""

    isolated: bool | None = None
    """None leaves a package where it is, and lets the author of a new one decide."""
    allow: Sequence[str] = ()


class Release(NamedTuple):
    """A Python package as a project's lock pins it, wherever it is fetched from."""

    name: str
    version: str = ""
    marker: str = ""
    commit: str = ""
    sha256: Sequence[str] = ()


class Wanted(NamedTuple):
    """What the resolver is asked for one environment."""

    requirements: Mapping[str, AddedPackage] = {}
    built: Pins = {}
    """The wheels that this change brings."""
    named: Collection[str] = ()
    """The requirements that this change looks up in an index."""
    upgrade: Collection[str] = ()
    """The packages whose pins are given up."""
    moved: Mapping[str, Indexes] = {}
    """The packages that the user has given another source."""
    asked: Collection[str] = ()
    """Dependencies that the user named, and so is told about if they are held back."""
    excluded: Sequence[str] = ()
    """Constraints that rule out versions."""
    repair: bool = False
    """Fetch what the installed packages require and lack, instead of overlooking it."""
    frozen: Collection[str] = ()
    """The packages that may not move, even if nothing else would do."""
    locked: Mapping[str, Release] = {}
    """The releases to prefer. One that is chosen must have these files."""

    @property
    def subjects(self) -> list[str]:
        """The requirements that this change adds or updates."""
        return [name for name in self.requirements if name in self.named or name in self.built]


class Request(NamedTuple):
    """One command's change to a profile."""

    verb: str
    names: Sequence[str] | None = None
    """What follows the verb in `profile history`. By default, the packages of `specs`."""
    specs: Sequence[Spec] = ()
    """The packages to add, or to fetch again."""
    placement: Placement = Placement()
    enabled: bool | None = None
    """For the packages of `specs`. None enables a new one, and leaves the others as they are."""
    updates: Mapping[str, Wanted] = {}
    """By environment, the `upgrade`, `moved` and `asked` of an update."""
    altered: Sequence[AddedPackage] = ()
    """Added packages with other grants, or turned on or off."""
    removed: Collection[str] = ()
    edits: Sequence[Edit] = ()
    dry_run: bool = False
    yes: bool = False


class Fetched(NamedTuple):
    """A spec, once its package's name and environment are known."""

    added: AddedPackage
    pin: LockEntry | None
    """Its kept wheel. None for a package of an index, whose version the resolver chooses."""
    is_moved: bool = False
    """The command gives it another source than it had."""
    is_left_to_author: bool = False
    """It is new, and the command does not say whether to isolate it."""


class Goal(NamedTuple):
    """The generation that a request asks for, before any version is chosen."""

    manifest: Manifest
    wanted: dict[str, Wanted]
    """By environment."""
    fetched: Sequence[Fetched]


def goal_of(live: Manifest, request: Request, fetched: Sequence[Fetched]) -> Goal:
    """Apply a request to the live manifest, and sort the fetched packages by environment."""
    added = {name: each for name, each in live.added.items() if name not in request.removed}
    added |= {each.name: each for each in (*request.altered, *(x.added for x in fetched))}
    names = [x.added.name for x in fetched] if request.names is None else request.names
    manifest = live.with_packages(added, " ".join([request.verb, *names]))
    wanted = {}
    for environment in manifest.environments:
        own = {x.added.name: x for x in fetched if x.added.environment == environment}
        update = request.updates.get(environment, Wanted())
        wanted[environment] = update._replace(
            requirements=manifest.part(environment).requirements,
            built={name: x.pin for name, x in own.items() if x.pin},
            named=[name for name, x in own.items() if not x.pin],
            moved={name: x.added.indexes for name, x in own.items() if x.is_moved}
            | {**update.moved},
        )
    return Goal(manifest, wanted, fetched)


def check_granted_paths(grants: Sequence[str], home: Path) -> None:
    """Refuse a grant that would open dsh's home."""
    for path in paths(grants, "write"):
        if any(each.is_relative_to(path.resolve()) for each in (home, Path.home().resolve())):
            raise DshError(f"{path} holds your home or dsh's", "name less, or grant all")
    for path in (*paths(grants, "read"), *paths(grants, "write")):
        if path.resolve().is_relative_to(home):
            message = f"{path} is in dsh's home, which holds keys and other plugins' data"
            raise DshError(message, "move what the plugin needs somewhere else")


def parse_edits(
    home: Path, sets: Sequence[str] = (), unsets: Sequence[str] = (), row: str | None = None
) -> list[Edit]:
    """Parse KEY=VALUE and KEY, or with no `row`, ROW.KEY=VALUE and ROW.KEY.

    No message repeats a value, since it may be a secret.
    """
    form = "KEY" if row else "ROW.KEY"
    quoting = 'dots lead into a mapping; put a name that holds one in quotes, as in hosts."a.b"'
    REDACTOR.learn(KeyStore(home).secrets())
    edits = []
    for text in unsets:
        if not re.fullmatch(_KEY, text):
            raise DshError(f"a key to unset is written {form}, with no value", quoting)
        edits.append(_edit(row, text))
    for text in sets:
        if not (match := re.fullmatch(rf"(?s)({_KEY})=(.*)", text)):
            raise DshError(f"a value to set is written {form}=VALUE, with no space at =", quoting)
        edit = _edit(row, match[1])
        edits.append(edit._replace(value=to_yaml_value(_value(edit, match[2]))))
    return edits


def _edit(row: str | None, text: str) -> Edit:
    names = re.findall(_NAME, text)
    key = tuple(json.loads(x, strict=False) if x[0] == '"' else x for x in names)
    if row is None and len(key) < 2:
        raise DshError(
            f"{text!r} is not ROW.KEY", "`dsh config show` lists the rows and their keys"
        )
    return Edit(key[0], key[1:]) if row is None and text[0] == '"' else Edit(row, key)


def _value(edit: Edit, text: str) -> Any:
    row, key = (edit.row, edit.key) if edit.row else (edit.key[0], edit.key[1:])
    if not text.strip():  # as when a shell variable is not set
        hint = "for empty text write KEY='\"\"', for none KEY=null, or use `dsh config unset`"
        raise DshError(f"{dotted(key)} is given no value", hint)
    try:
        value = text.strip() if _is_cut_short(text) else parse_value(text, dotted(key))
    except (DshError, yaml.YAMLError, UnicodeError):
        raise DshError(f"the value of {dotted(key)} is not valid YAML", _YAML) from None
    if any(in_config(as_written(value), key)) or REDACTOR.redact(text) != text:
        raise literal_secret(row, key)
    return value


def _is_cut_short(text: str) -> bool:
    """Whether YAML would alter this unquoted text, by dropping a `#` comment or a line break."""
    nodes = (each for each in yaml.parse(text) if isinstance(each, yaml.NodeEvent))
    first = next(nodes, None)
    if not isinstance(first, yaml.ScalarEvent):
        return first is None
    return not (first.style or first.tag) and first.value != text.strip()


def literal_secret(row: str, key: Key) -> DshError:
    name = key_name(row, key)
    return DshError(
        f"the value of {dotted(key)} looks like a secret, and the profile's history would keep it",
        f"store it with `dsh keys set {name}`, and give {shlex.quote(f'!key {name}')} in its place",
    )


def key_name(row: str, key: Key) -> str:
    """A name for the stored key that would hold this value."""
    words = key[-1] if key[-1].isupper() else f"{row}_{key[-1]}"
    name = re.sub(r"(?a)\W+|(?<=[a-z])(?=[A-Z])", "_", words).upper()
    return f"KEY_{name}" if name[0].isdecimal() else name
