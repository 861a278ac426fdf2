"""Recognise what `dsh sync` deployed for other agents, and tell quickly whether it has changed."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh import __version__
from dsh.core.storage import read_derived, write_document
from dsh.profiles.home import Profile

DIRECTORY = ".dsh/deployed"
"""In the project: the plugins' own files, and the record of what dsh wrote."""

VERSION = 1

TOOLS_SERVER = "dsh-tools"
"""What other agents call the server of the Python tools."""

SEAL = r": dsh-[0-9a-f]{8}; "
"""How a deployed hook's command begins. To the shell, `:` is a command that does nothing."""


def is_sealed(entry: object) -> bool:
    """Whether an item in a list of hooks is dsh's."""
    return bool(re.search(SEAL, json.dumps(entry, default=str)))


def is_served(name: str, entry: object) -> bool:
    """Whether a server's entry is dsh's."""
    if not (isinstance(entry, dict) and entry.get("command") == "dsh"):
        return False
    return bool(entry.get("args") == (["serve"] if name == TOOLS_SERVER else ["serve", name]))


class Stamp(NamedTuple):
    """What the last deployment from a project's profile left. It is only a cache."""

    generation: str = ""
    files: dict[str, list[int]] = {}
    """The status of each path that the plan looked at."""
    is_clean: bool = False
    """Whether it had nothing to warn of."""
    told: list[str] = []
    """The notes that the user has seen."""
    empty: list[str] = []
    """The settings files, and the containers in them, that were there before dsh filled them."""
    dsh: str = __version__

    @classmethod
    def read(cls, profile: Profile) -> "Stamp":
        fields = {"generation": str, "files": dict, "is_clean": bool, "told": list, "empty": list}
        fields["dsh"] = str
        record = read_derived(profile.directory / "deployed.json", **fields)
        return cls(*(record[name] for name in fields)) if record else cls()

    def write(self, profile: Profile) -> None:
        write_document(profile.directory / "deployed.json", VERSION, self._asdict())

    def is_fresh(self, root: Path, generation: str) -> bool:
        """Whether deploying this generation again would do and say nothing."""
        is_same = self.is_clean and (self.generation, self.dsh) == (generation, __version__)
        return is_same and statuses(root, self.files) == self.files


def statuses(root: Path, paths: Iterable[str]) -> dict[str, list[int]]:
    return {path: [*_status(f"{root}/{path}")] for path in paths}


def _status(path: str) -> Sequence[int]:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
