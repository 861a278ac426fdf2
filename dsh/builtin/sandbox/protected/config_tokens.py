"""The credentials that people and CI systems leave in a repository's config."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dsh import redact

_NAMES = ("config", "config.worktree")
_MAX_BYTES = 1 << 20
# A token may also stand as the user's name, and is then longer than a name.
_LOGIN = r"(?<=://)(?:[^/@\s:]*:[^/\s]*|[^/@\s]{20,})@"
# A setting, or a credential helper that prints one. A line that ends in a backslash goes on.
_SETTING = (
    r"(?im)^(?P<section>[ \t]*\[[^]\n]*\])?+"
    r".*(?:extraheader|pass(?:word|wd)?|token|secret|api-?key)[ \t]*=(?:.*\\\r?\n)*.*"
)


def configs_with_tokens(git: str) -> Iterator[Path]:
    """Those of a git directory and of its submodules."""
    pending = [git]
    for directory in pending:
        if os.path.exists(f"{directory}/HEAD"):
            yield from filter(without_tokens, (Path(directory, name) for name in _NAMES))
            pending += [f"{directory}/modules", f"{directory}/worktrees"]
        else:  # a submodule's name may have slashes
            with suppress(OSError), os.scandir(directory) as found:
                pending += [each.path for each in found if each.is_dir(follow_symlinks=False)]


def without_tokens(path: Path) -> bytes | None:
    """A config that git can work with. None if the file is no config, or holds no credential."""
    with suppress(OSError):
        if path.name in _NAMES and path.is_file() and path.with_name("HEAD").exists():
            with open(path, "rb") as file:
                return _cleaned(file.read(_MAX_BYTES))
    return None


@lru_cache(512)
def _cleaned(content: bytes) -> bytes | None:
    text = re.sub(_SETTING, r"\g<section>", re.sub(_LOGIN, "", os.fsdecode(content)))
    cleaned = os.fsencode(redact(text))
    return None if cleaned == content else cleaned + b"\n"
