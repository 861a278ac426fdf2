"""A generation's manifest: what the user asked for, in the order that they asked."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dsh.core.errors import DshError
from dsh.core.grants import checked
from dsh.core.storage import read_document, write_document

VERSION = 3

# A manifest with only these fields is written as version 1, so that an older dsh can read it.
# That dsh would fail on any other field, or silently ignore it.
_FIELDS_OF_VERSION_1 = {
    *("requirements", "change", "parent", "time", "departed"),
    "imported",  # newer, but safe to ignore
    *("name", "kind", "extras", "specifier", "location", "commit", "indexes", "enabled"),
    *("extra", "default", "find_links", "prerelease", "ambient"),
}

SHARED = ""
"""The name of a generation's shared environment. Each other one has its isolated plugin's name."""

Kind = Literal["index", "path", "editable", "git", "url", "host"]


class Indexes(NamedTuple):
    """Where uv looks for packages. It is stored without credentials."""

    extra: Sequence[str] = ()
    default: str = ""
    find_links: Sequence[str] = ()
    prerelease: str = ""
    ambient: str = ""
    """The index that `UV_DEFAULT_INDEX` named at the add. The package stays with that index."""
    exclude_newer: str = ""
    """A date, or an age such as `7 days`. Kept as typed, so that an age counts from each use."""


class AddedPackage(NamedTuple):
    """A package that the user added by name, as opposed to a dependency."""

    name: str
    kind: Kind
    extras: Sequence[str] = ()
    specifier: str = ""
    location: str = ""
    """The path or URL that it was added from."""
    commit: str = ""
    indexes: Indexes = Indexes()
    enabled: bool = True
    format: str = ""
    """For a plugin written for another agent, the format that it was converted from."""
    catalog: str = ""
    """`NAME@CATALOG`, if a catalog says where it comes from."""
    isolated: bool = False
    grants: Sequence[str] = ()
    needs: Sequence[str] = ()
    """The grants that its author has asked for so far. An update does not ask for them again."""
    confined: bool = False
    """For a converted plugin, whether its programs are held to `grants`. Not if 0.2.0 added it."""

    @property
    def has_grants(self) -> bool:
        return self.isolated or self.confined

    @property
    def in_force(self) -> Sequence[str]:
        """Its grants, or `all` if nothing holds it to any."""
        return self.grants if self.has_grants else ("all",)

    @property
    def line(self) -> str:
        """The package as a requirement, such as `name[extra]>=1.0`."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{self.specifier}"

    @property
    def environment(self) -> str:
        """The name of the environment that it is installed in."""
        return self.name if self.isolated else SHARED

    @property
    def spec(self) -> list[str]:
        """The arguments of `dsh plugin add` that add it again."""
        if self.kind == "editable":
            return ["-e", self.location]
        return [self.location or self.line]

    @property
    def source(self) -> str:
        """Where it comes from, for people."""
        if self.catalog:
            return self.catalog
        if self.kind == "host":
            return "bundled with dsh"
        if self.kind == "editable":
            return f"-e {self.location}"
        return self.location or ("index" if self.kind == "index" else "imported wheel")


class Setting(NamedTuple):
    """One value that `dsh config set` gave a row."""

    row: str
    key: tuple[str, ...]
    """The path into the row's config. A nested key has several names."""
    value: str
    """As YAML, in which `!env` and `!key` stay unread."""


class Manifest(NamedTuple):
    requirements: dict[str, AddedPackage]
    """The added packages of the shared environment."""
    change: str = ""
    """What made this generation, for `profile history`."""
    parent: int = 0
    time: int = 0
    config: tuple[Setting, ...] = ()
    imported: int = 0
    """The generation whose import brought the profile's patch; 0 if none did."""
    isolated: dict[str, AddedPackage] = {}
    """The isolated packages. Kept apart, so that none is installed as shared by mistake."""

    @property
    def added(self) -> Mapping[str, AddedPackage]:
        """Every added package, shared or isolated."""
        return ChainMap(self.isolated, self.requirements)

    @property
    def has_converted(self) -> bool:
        return any(each.format for each in self.requirements.values())

    def with_packages(self, added: Mapping[str, AddedPackage], change: str = "") -> Manifest:
        """Return a copy with these packages, each filed as shared or isolated."""
        isolated = {name: each for name, each in added.items() if each.isolated}
        shared = {name: each for name, each in added.items() if not each.isolated}
        return self._replace(requirements=shared, isolated=isolated, change=change)

    @property
    def environments(self) -> list[str]:
        """The names of the generation's environments, the shared one first."""
        return [SHARED, *self.isolated]

    def part(self, environment: str) -> Manifest:
        """Return a manifest whose `requirements` are the added packages of one environment."""
        if environment == SHARED:
            return self
        return Manifest({name: x for name, x in self.isolated.items() if name == environment})


def write_manifest(path: Path, manifest: Manifest, **more: object) -> None:
    entries = [_entry(each) for each in manifest.added.values()]
    body = {**_set_fields(manifest._replace(isolated={})), "requirements": entries, **more}
    if manifest.config:
        body["config"] = [each._asdict() for each in manifest.config]
    records = [body, *entries, *(each.get("indexes", {}) for each in entries)]
    fits_version_1 = all(each.keys() <= _FIELDS_OF_VERSION_1 for each in records)
    # dsh 0.2.0 would run a confined plugin's servers with all the user's rights.
    fits_version_2 = not any(each.confined for each in manifest.added.values())
    write_document(path, 1 if fits_version_1 else 2 if fits_version_2 else VERSION, body)


def read_manifest(path: Path) -> Manifest:
    document = read_document(path, VERSION)
    try:
        entries = [
            AddedPackage(**_tuples(each))._replace(
                indexes=Indexes(**_tuples(each.get("indexes", {})))
            )
            for each in document["requirements"]
        ]
        about = {key: document[key] for key in Manifest._field_defaults if key in document}
        about.pop("isolated", None)
        for each in entries:
            _check_isolation(each)
        about["config"] = tuple(map(_setting, document.get("config", ())))
    except (KeyError, TypeError, AttributeError) as error:
        raise DshError(f"{path} is damaged: {error!r}", "restore it from a copy") from error
    manifest = Manifest({}, **about)
    return manifest.with_packages({each.name: each for each in entries}, manifest.change)


def _entry(added: AddedPackage) -> dict[str, Any]:
    fields = _set_fields(added)
    if indexes := _set_fields(added.indexes):
        fields["indexes"] = indexes
    return fields


def _check_isolation(added: AddedPackage) -> None:
    """Validate the name and grants, which become paths and rights. An export is untrusted."""
    if added.isolated and not re.fullmatch(r"[a-z0-9-]+", added.name):
        raise TypeError(f"{added.name!r} is not the name of a package")
    if any(checked(grant) != grant for grant in (*added.grants, *added.needs)):
        raise TypeError(f"the grants of {added.name} are not as dsh writes them")


def _setting(fields: dict[str, Any]) -> Setting:
    row, key, value = setting = Setting(**_tuples(fields))
    if not (isinstance(key, tuple) and key and all(isinstance(x, str) for x in (row, *key, value))):
        raise TypeError("an entry of `config` needs a row, a list of keys and a value, all as text")
    return setting


def _set_fields(record: Indexes | AddedPackage | Manifest) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    defaults = record._field_defaults
    return {key: each for key, each in record._asdict().items() if each != defaults.get(key)}


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()}
