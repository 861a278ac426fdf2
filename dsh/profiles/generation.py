"""A generation on disk: its environments, and a snapshot of what is installed in them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from dsh.core.storage import read_derived, write_atomic
from dsh.profiles.home import Profile
from dsh.profiles.host import ABI, Host, fallback_directory
from dsh.profiles.manifest import SHARED, Manifest, read_manifest
from dsh.profiles.packages import Package

_THREADS = "t" if "t" in sys.abiflags else ""

_SITE_PACKAGES = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}{_THREADS}/site-packages"

LockEntry = dict[str, Any]
"""One of the `packages` of a pylock.toml."""

Pins = dict[str, LockEntry]

# Sorts first, so that the fallback comes before any editable package's source.
FALLBACK_PTH = "00-dsh-fallback.pth"


class Inventory(NamedTuple):
    abi: str
    packages: dict[str, Package]
    pins: dict[str, LockEntry]
    """The generation's pins as they apply to this host, whether or not each was installed."""
    unfit: dict[str, str]
    """The packages that cannot run on this host, and why."""
    incomplete: bool = False
    """Something could not be fetched, so the next start tries again."""


EMPTY = Inventory(ABI, {}, {}, {})


class Environment(NamedTuple):
    root: Path

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def scripts(self) -> Path:
        """Links to its packages' programs. `bash` knows this name, and leaves it off its PATH."""
        return self.root / "scripts"

    @property
    def site_packages(self) -> Path:
        return self.root / _SITE_PACKAGES

    @property
    def inventory_file(self) -> Path:
        return self.root / "inventory.json"

    def read(self) -> Inventory | None:
        """None if there is no sound record, in which case the environment is built again."""
        record = read_derived(self.inventory_file, abi=str, packages=dict, pins=dict, unfit=dict)
        try:
            inventory = Inventory(**record or {})
            packages = {name: Package(*each) for name, each in inventory.packages.items()}
        except TypeError:
            return None
        whole = packages.keys() <= inventory.pins.keys()
        return inventory._replace(packages=packages) if whole else None

    def write(self, inventory: Inventory) -> None:
        write_atomic(self.inventory_file, json.dumps(inventory._asdict()))


def link_to(environment: Environment, home: Path, host: Host) -> None:
    """Put the fallback on the environment's path, relatively, so that the home can be moved.

    Python takes `..` off the path as it was spelled. Where a profile is a symbolic link, dsh spells
    it through the link and a console script does not, so each spelling gets its own line.
    """
    site, fallback = environment.site_packages, fallback_directory(home, host)
    lines = dict.fromkeys(os.path.relpath(fallback, start) for start in (site, site.resolve()))
    (site / FALLBACK_PTH).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def leads_to_host(environment: Environment, home: Path, host: Host) -> bool:
    site = environment.site_packages
    try:
        lines = (site / FALLBACK_PTH).read_text("utf-8", "replace").splitlines()
    except OSError:
        return False
    return str(fallback_directory(home, host)) in (os.path.abspath(site / line) for line in lines)


def lock_name(isolated: str) -> str:
    """As the standard names the locks that lie side by side."""
    return f"pylock.{isolated}.toml" if isolated else "pylock.toml"


class Generation(NamedTuple):
    directory: Path
    isolated: str = ""
    """The isolated plugin whose lock and environments are meant, if not the profile's own."""

    @classmethod
    def of(cls, profile: Profile, name: int | str) -> Self:
        """`name` is a number, unless the profile has not switched to it, or never will."""
        return cls(profile.generations / str(name))

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def manifest_file(self) -> Path:
        return self.directory / "manifest.json"

    @property
    def lock_file(self) -> Path:
        return self.directory / lock_name(self.isolated)

    @property
    def claims_file(self) -> Path:
        return self.directory / "claims.json"

    @property
    def environments_directory(self) -> Path:
        return self.directory / (f"isolated/{self.isolated}" if self.isolated else "envs")

    def part(self, isolated: str) -> Self:
        return self._replace(isolated=isolated)

    def environment(self, host: Host) -> Environment:
        return Environment(self.environments_directory / host.key)

    def environments(self) -> list[Environment]:
        """One for each host that has opened this generation."""
        return [Environment(root) for root in self.environments_directory.glob("*")]

    def every_environment(self) -> list[Environment]:
        """Those of its isolated plugins too."""
        return [*self.environments(), *map(Environment, self.directory.glob("isolated/*/*"))]

    def move_to(self, place: Self) -> Self:
        self.directory.rename(place.directory)
        return place


class Snapshot(NamedTuple):
    """One generation as this host sees it: all that composing and booting need."""

    profile: Profile
    host: Host
    generation: Generation
    manifest: Manifest
    inventories: Mapping[str, Inventory]
    """What is installed in each environment, by name, the shared one first."""
    departed: dict[str, str]
    tried: tuple[str, ...] = ()
    """The packages that `--with` added for this run."""
    patch: Path | None = None
    """Replaces the profile's patch.yml, while an import or its rollback is being tried."""
    arriving: Collection[str] = ()
    """The packages that this command adds, and that no other command knows yet."""

    @property
    def environment(self) -> Environment:
        return self.generation.environment(self.host)

    @property
    def inventory(self) -> Inventory:
        """What is installed in `environment`."""
        return self.inventories[self.generation.isolated]

    @property
    def isolated(self) -> dict[str, Inventory]:
        """The inventories of the other environments."""
        own = self.generation.isolated
        return {name: each for name, each in self.inventories.items() if name != own}

    @property
    def pins(self) -> dict[str, Pins]:
        """By environment."""
        return {name: each.pins for name, each in self.inventories.items()}

    @property
    def is_incomplete(self) -> bool:
        return any(each.incomplete for each in self.inventories.values())

    def part(self, environment: str) -> Snapshot:
        """One environment, as if it were a whole profile. It is empty if it does not exist yet."""
        if environment == self.generation.isolated:
            return self
        inventory = self.inventories.get(environment, EMPTY)
        return self._replace(
            host=self.host.beneath(inventory.pins),
            generation=self.generation.part(environment),
            manifest=self.manifest.part(environment),
            inventories={environment: inventory},
        )

    def parts(self) -> list[Snapshot]:
        """A part for each environment, the shared one first."""
        return [self.part(name) for name in self.inventories]

    def holder(self, name: str | None) -> Snapshot:
        """The part that an added package is installed in."""
        return self.part(name) if name and name in self.inventories else self

    def is_same_as(self, other: Snapshot) -> bool:
        """Whether both have the same packages, pins and set values."""
        ours, theirs = ((x.manifest.added, x.manifest.config, x.pins) for x in (self, other))
        return ours == theirs

    def with_inventory(self, inventory: Inventory) -> Snapshot:
        return self._replace(inventories={**self.inventories, self.generation.isolated: inventory})

    def without_plugins(self) -> Snapshot:
        """The profile as it would be with only dsh's own bundles."""
        return self._replace(manifest=Manifest({}), inventories={SHARED: self.inventory})

    def package(self, name: str) -> Package | None:
        return self.host.packages.get(name) or self.inventory.packages.get(name)

    def packages(self) -> list[Package]:
        return [*self.inventory.packages.values(), *self.host.packages.values()]

    def editable_paths(self) -> list[str]:
        return [path for package in self.inventory.packages.values() for path in package.paths]

    def differences(self, pins: dict[str, LockEntry]) -> list[str]:
        """The packages that `pins` would install or replace."""
        return [name for name, pin in pins.items() if pin != self.inventory.pins.get(name)]

    def has_bundle(self, name: str) -> bool:
        package = self.inventories.get(name, self.inventory).packages.get(name)
        return package is not None and bool(package.bundles)


def load_snapshot(
    profile: Profile, host: Host, generation: Generation, departed: dict[str, str]
) -> Snapshot | None:
    """None if the generation lacks a sound environment for this host."""
    manifest = read_manifest(generation.manifest_file)
    inventories = {}
    for name in manifest.environments:
        if (inventory := sound_inventory(profile, host, generation.part(name))) is None:
            return None
        inventories[name] = inventory
    return Snapshot(profile, host, generation, manifest, inventories, departed)


def sound_inventory(profile: Profile, host: Host, generation: Generation) -> Inventory | None:
    environment = generation.environment(host)
    is_sound = environment.python.exists() and leads_to_host(environment, profile.home, host)
    return environment.read() if is_sound else None
