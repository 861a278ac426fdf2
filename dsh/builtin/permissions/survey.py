"""One bounded look through a workspace, for the repositories and secret files near its top."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_DIRECTORIES = 2000
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_SECRET_FILE = (
    r"(?im)^(?!.*\.(?:example|sample|template|dist|tmpl|md|py|[jt]s)$)"
    r"(?:\.env(?:rc|[._-].*)?|.*\.(?:env|pem|key|tfvars)|\.(?:npmrc|pypirc|netrc|dev\.vars)"
    r"|\.?(?:secrets?|credentials)(?:\.(?:ya?ml|json|toml|ini))?|id_(?:rsa|ecdsa|ed25519))$"
)


class Survey(NamedTuple):
    trees: list[Path]
    bare: list[Path]
    """Working trees of git, and bare repositories."""
    secret_files: list[Path]


def secret_files(directory: str | Path, names: list[str]) -> list[Path]:
    return [Path(directory, name) for name in re.findall(_SECRET_FILE, "\n".join(names))]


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
            searched = (entries[name] for name in sorted(entries.keys() - _NOT_SEARCHED))
            pending += [each.path for each in searched if each.is_dir(follow_symlinks=False)]
    return found
