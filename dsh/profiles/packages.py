"""What dsh records of an installed package, and how packages are named."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

HOST_NAME = "dsh-harness"

LLM_BRIDGE = "dsh-llm-bridge"

# No package may add a command with one of these names.
OWN_COMMANDS = (
    *("run", "chat", "tools", "plugin", "profile", "session", "keys", "model", "doctor"),
    *("completion", "catalog", "config", "init", "sync", "serve", "hook", "setup"),
)

# Begins the name of a wheel that dsh made from another agent's plugin.
PREFIX = "dsh-converted-"


class Package(NamedTuple):
    name: str
    version: str
    requires: list[str]
    requires_python: str
    extras: list[str]
    plugins: dict[str, str]
    """Its `dsh.plugins` entry points: name to `module` or `module:object`."""
    bundles: dict[str, str]
    """Its `dsh.bundle` entry points: name to the import package that holds patch.yml."""
    imports: list[str]
    """The outermost modules and regular packages that it ships, as dotted names."""
    paths: list[str]
    """Where an editable install's code lies."""
    shared: dict[str, str] = {}
    """Its files that another package has too, with digests. A trivial `__init__.py` has none."""
    commands: dict[str, str] = {}
    """Its `dsh.cli` entry points: name to `module:object`."""
    summary: str = ""
    for_llm: bool = False
    """It is a plugin for `llm`, which the bridge runs."""

    @property
    def is_only_for_llm(self) -> bool:
        return self.for_llm and not (self.plugins or self.bundles)


def normalized(name: str) -> str:
    """Return a package's name as PEP 503 normalises it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def metadata_directories(site_packages: Path) -> dict[str, Path]:
    found = site_packages.glob("*.dist-info")
    return {normalized(info.stem.rpartition("-")[0]): info for info in found}


def is_converted(name: str) -> bool:
    return name.startswith(PREFIX)


def short_name(name: str, added: Collection[str] = ()) -> str:
    """Return the name that users see: without `PREFIX`, unless an added package has that name."""
    short = name.removeprefix(PREFIX)
    return name if short in added else short


def full_name(name: str, added: Collection[str]) -> str:
    """Reverse `short_name`."""
    return PREFIX + name if name not in added and PREFIX + name in added else name
