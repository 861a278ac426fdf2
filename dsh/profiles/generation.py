"""A generation on disk: its environments, and a snapshot of what is installed in them.

A generation has one list of environments: the shared one, named `SHARED` (""), and then one for
each isolated plugin, named after the plugin. `Generation.part` and `Snapshot.part` select one of
them, so that the same code serves both kinds.
"""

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
USER_PACKAGES = "DSH_USER_PACKAGES"
"""The variable by which a boot in a project names the site-packages of the user's profile."""

FALLBACK_PTH = "00-dsh-fallback.pth"

RUNTIMES_FILE = "runtimes.json"


class Inventory(NamedTuple):
    """What is installed in one environment. It is recorded once, so that a start scans nothing."""

    abi: str
    packages: dict[str, Package]
    pins: Pins
    """The lock's entries that apply to this host, including any that could not be installed."""
    unfit: dict[str, str]
    """The packages that cannot run on this host, and why."""
    incomplete: bool = False
    """Something could not be fetched, so the next start tries again."""


EMPTY = Inventory(ABI, {}, {}, {})


class Environment(NamedTuple):
    """The paths of one virtual environment."""

    root: Path

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def scripts(self) -> Path:
        """Links to the packages' programs. The `bash` tool keeps this directory off its PATH."""
        return self.root / "scripts"

    @property
    def launchers(self) -> Path:
        """Has a directory for each converted plugin: its launchers, and links to its runtimes."""
        return self.root / "launchers"

    @property
    def site_packages(self) -> Path:
        return self.root / _SITE_PACKAGES

    @property
    def inventory_file(self) -> Path:
        return self.root / "inventory.json"

    def read(self) -> Inventory | None:
        """Return the inventory. None if it is missing or damaged, which calls for a rebuild."""
        record = read_derived(self.inventory_file, abi=str, packages=dict, pins=dict, unfit=dict)
        try:
            inventory = Inventory(**record or {})
            packages = {name: Package(*each) for name, each in inventory.packages.items()}
        except TypeError:
            return None
        is_whole = packages.keys() <= inventory.pins.keys()
        return inventory._replace(packages=packages) if is_whole else None

    def write(self, inventory: Inventory) -> None:
        write_atomic(self.inventory_file, json.dumps(inventory._asdict()))


def link_to(environment: Environment, home: Path, host: Host) -> None:
    """Put the host's fallback on the environment's path, relatively, so that the home can move.

    Python resolves `..` in a .pth file as text, without following links. If a profile is a symbolic
    link, dsh reaches site-packages through the link and a console script by the real path, so the
    file has a line for each.
    """
    site, fallback = environment.site_packages, fallback_directory(home, host)
    lines = dict.fromkeys(os.path.relpath(fallback, start) for start in (site, site.resolve()))
    (site / FALLBACK_PTH).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def open_to_user(environment: Environment) -> None:
    """Have a project's Python also find the packages of the user's profile, whose plugins start it
    as `sys.executable`. Which profile that is differs from boot to boot."""
    code = f"import os, site; x = os.getenv({USER_PACKAGES!r}); x and site.addsitedir(x)\n"
    (environment.site_packages / "zz-dsh-user.pth").write_text(code, "utf-8")


def leads_to_host(environment: Environment, home: Path, host: Host) -> bool:
    """Whether `link_to` has linked the environment to this host."""
    site = environment.site_packages
    try:
        lines = (site / FALLBACK_PTH).read_text("utf-8", "replace").splitlines()
    except OSError:
        return False
    return str(fallback_directory(home, host)) in (os.path.abspath(site / line) for line in lines)


def lock_name(isolated: str) -> str:
    """Return the file name of an environment's lock, by PEP 751's rule for named locks."""
    return f"pylock.{isolated}.toml" if isolated else "pylock.toml"


class Generation(NamedTuple):
    """The paths of one generation, with one of its environments selected."""

    directory: Path
    isolated: str = SHARED
    """The selected environment: an isolated plugin's name, or `SHARED`.

    `lock_file` and `environment` are those of the selected environment. The other files belong to
    the whole generation.
    """

    @classmethod
    def of(cls, profile: Profile, name: int | str) -> Self:
        """`name` is the generation's number, or a word for a staged or temporary generation."""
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
    def runtimes_file(self) -> Path:
        """The pins of hooks and servers. It exists only if there are any."""
        return self.directory / RUNTIMES_FILE

    @property
    def claims_file(self) -> Path:
        return self.directory / "claims.json"

    @property
    def consent_file(self) -> Path:
        """For a project, the values with which it may loosen the user's rows."""
        return self.directory / "consent.json"

    @property
    def environments_directory(self) -> Path:
        return self.directory / (f"isolated/{self.isolated}" if self.isolated else "envs")

    def part(self, environment: str) -> Self:
        """Select another environment of the same generation."""
        return self._replace(isolated=environment)

    def environment(self, host: Host) -> Environment:
        return Environment(self.environments_directory / host.key)

    def environments(self) -> list[Environment]:
        """Return the selected environment as built for each host that has opened it."""
        return [Environment(root) for root in self.environments_directory.glob("*")]

    def every_environment(self) -> list[Environment]:
        """Return the shared and the isolated environments, as built for each host."""
        return [*self.environments(), *map(Environment, self.directory.glob("isolated/*/*"))]

    def move_to(self, place: Self) -> Self:
        self.directory.rename(place.directory)
        return place


class Snapshot(NamedTuple):
    """One generation as this host sees it: all that composing and booting need.

    The shared environment is selected, unless the snapshot came from `part`. `environment`,
    `inventory`, `packages` and `manifest.requirements` describe the selected environment.
    """

    profile: Profile
    host: Host
    generation: Generation
    manifest: Manifest
    inventories: Mapping[str, Inventory]
    """The list of environments: what is installed in each, by name, the shared one first."""
    row_suppliers: dict[str, str]
    """Every row id that a bundle has ever supplied, with its package, even if it is gone now."""
    temporary: tuple[str, ...] = ()
    """The packages that `--with` added for this run only."""
    patch: Path | None = None
    """Replaces the profile's patch.yml, while an import or its rollback is being tried."""
    newly_isolated: Collection[str] = ()
    """Packages that the live generation does not isolate, so that it has no grants for them."""
    beside: Snapshot | None = None
    """For a project, the user's profile that boots with it."""

    @property
    def users(self) -> Snapshot:
        """The user's profile: this one or, for a project, the one beside it."""
        if not self.profile.is_project:
            return self
        empty = self._replace(manifest=Manifest({}), inventories={SHARED: EMPTY}, row_suppliers={})
        return self.beside or empty

    @property
    def sides(self) -> list[Snapshot]:
        """The profiles that boot together. The first wins a clash."""
        return [self, self.beside] if self.beside else [self]

    @property
    def environment(self) -> Environment:
        return self.generation.environment(self.host)

    @property
    def inventory(self) -> Inventory:
        """What is installed in the selected environment."""
        return self.inventories[self.generation.isolated]

    @property
    def isolated(self) -> dict[str, Inventory]:
        """The inventories of all environments but the selected one."""
        own = self.generation.isolated
        return {name: each for name, each in self.inventories.items() if name != own}

    @property
    def pins(self) -> dict[str, Pins]:
        """Each environment's pins, by the environment's name."""
        return {name: each.pins for name, each in self.inventories.items()}

    @property
    def is_incomplete(self) -> bool:
        if self.generation.runtimes_file.exists():
            launchers = self.generation.part(SHARED).environment(self.host).launchers
            if not (launchers.is_dir() and all(map(os.path.exists, launchers.glob("*/*")))):
                return True
        return any(each.incomplete for each in self.inventories.values())

    def part(self, environment: str) -> Snapshot:
        """Return a snapshot with the named environment selected.

        An isolated environment's part holds only that environment, and is empty if the environment
        does not exist yet. The shared environment's part is the whole snapshot.
        """
        if environment == self.generation.isolated:
            return self
        inventory = self.inventories.get(environment, EMPTY)
        return self._replace(
            host=self.host.shadowed_by(inventory.pins),
            generation=self.generation.part(environment),
            manifest=self.manifest.part(environment),
            inventories={environment: inventory},
        )

    def parts(self) -> list[Snapshot]:
        """Return the `part` of each environment, the shared one first."""
        return [self.part(name) for name in self.inventories]

    def is_confined(self, name: str) -> bool | None:
        """Whether an added package's code runs in a sandbox. None if it has only text."""
        added, package = self.manifest.added[name], self.holder(name).package(name)
        if not added.format:
            return added.isolated
        # A converted plugin requires only the packages that run its hooks and servers.
        return "all" not in added.in_force if package and package.requires else None

    def holder(self, name: str | None) -> Snapshot:
        """Return the `part` that holds a package: its own if it is isolated, else this one."""
        return self.part(name) if name and name in self.inventories else self

    def is_same_as(self, other: Snapshot) -> bool:
        """Whether both have the same packages, pins and set values."""

        def state(each: Snapshot) -> object:
            file = each.generation.runtimes_file
            runtimes = file.exists() and file.read_bytes()
            return each.manifest.added, each.manifest.config, each.pins, runtimes

        return state(self) == state(other)

    def with_inventory(self, inventory: Inventory) -> Snapshot:
        return self._replace(inventories={**self.inventories, self.generation.isolated: inventory})

    def without_plugins(self) -> Snapshot:
        """Return the profile as it would be with only dsh's own bundles."""
        return self._replace(manifest=Manifest({}), inventories={SHARED: self.inventory})

    def package(self, name: str) -> Package | None:
        return self.host.packages.get(name) or self.inventory.packages.get(name)

    def packages(self) -> list[Package]:
        return [*self.inventory.packages.values(), *self.host.packages.values()]

    def editable_paths(self) -> list[str]:
        return [path for package in self.inventory.packages.values() for path in package.paths]

    def differences(self, pins: Pins) -> list[str]:
        """Return the packages that `pins` would install or replace."""
        return [name for name, pin in pins.items() if pin != self.inventory.pins.get(name)]

    def has_bundle(self, name: str) -> bool:
        package = self.inventories.get(name, self.inventory).packages.get(name)
        return package is not None and bool(package.bundles)


def load_snapshot(
    profile: Profile, host: Host, generation: Generation, row_suppliers: dict[str, str]
) -> Snapshot | None:
    """Read a generation. Return None if any of its environments must be built for this host."""
    manifest = read_manifest(generation.manifest_file)
    inventories = {}
    for name in manifest.environments:
        if (inventory := sound_inventory(profile, host, generation.part(name))) is None:
            return None
        inventories[name] = inventory
    return Snapshot(profile, host, generation, manifest, inventories, row_suppliers)


def sound_inventory(profile: Profile, host: Host, generation: Generation) -> Inventory | None:
    """Return the selected environment's inventory, or None if this host cannot use it as is."""
    environment = generation.environment(host)
    is_sound = environment.python.exists() and leads_to_host(environment, profile.home, host)
    return environment.read() if is_sound else None
