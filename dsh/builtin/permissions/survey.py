"""One bounded look through a workspace, for the repositories and secret files near its top."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_DIRECTORIES = 2000
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_SECRET_FILE = re.compile(
    r"\.env(rc|[._-].*)?|\.(npmrc|pypirc|netrc|dev\.vars)|id_(rsa|ecdsa|ed25519)"
    r"|\.?(secrets?|credentials)(\.(ya?ml|json|toml|ini))?"
)
_ENDINGS = (".env", ".pem", ".key", ".tfvars")
_EXAMPLES = (".example", ".sample", ".template", ".dist", ".tmpl", ".md")


class Survey(NamedTuple):
    trees: list[Path]
    bare: list[Path]
    """Working trees of git, and bare repositories."""
    secret_files: list[Path]


def secret_files(directory: str | Path, names: list[str]) -> list[Path]:
    found = (name for name in names if name.endswith(_ENDINGS) or _SECRET_FILE.fullmatch(name))
    return [Path(directory, name) for name in found if not name.endswith(_EXAMPLES)]


def survey(workspace: Path) -> Survey:
    found, pending = Survey([], [], []), [str(workspace)]
    for directory in itertools.islice(pending, MAX_DIRECTORIES):
        with suppress(OSError), os.scandir(directory) as listing:
            entries = {entry.name: entry for entry in listing}
            if ".git" in entries:
                found.trees.append(Path(directory))
            elif entries.keys() >= {"HEAD", "objects", "refs"}:
                found.bare.append(Path(directory))
                continue
            found.secret_files.extend(secret_files(directory, list(entries)))
            inside = (x for x in entries.values() if x.is_dir(follow_symlinks=False))
            pending += sorted(each.path for each in inside if each.name not in _NOT_SEARCHED)
    return found
