"""A generation's virtual environment for one host, and the record of what is in it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.storage import write_atomic
from dsh.profiles.derived import read_derived
from dsh.profiles.metadata.package import Package

_THREADS = "t" if "t" in sys.abiflags else ""
_SITE_PACKAGES = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}{_THREADS}/site-packages"

LockEntry = dict[str, Any]
"""One of the `packages` of a pylock.toml."""


class Inventory(NamedTuple):
    abi: str
    packages: dict[str, Package]
    pins: dict[str, LockEntry]
    """The generation's pins as they apply to this host, whether or not each was installed."""
    unfit: dict[str, str]
    """The packages that cannot run on this host, and why."""
    incomplete: bool = False
    """Something could not be fetched, so the next start tries again."""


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
