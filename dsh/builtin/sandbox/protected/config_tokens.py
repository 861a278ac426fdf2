"""The credentials that people and CI systems leave in git's config and in other settings."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dsh import redact

_NAMES = ("config", "config.worktree")
_MAX_BYTES = 1 << 20
# A token may also take the place of the user name, and is then longer than any name.
_LOGIN = r"(?<=://)(?:[^/@\s:]*:[^/\s]*|[^/@\s]{20,})@"
# A secret setting, or a credential helper that prints a secret. A backslash continues the line.
_SETTING = (
    r"(?im)^(?P<section>[ \t]*\[[^]\n]*\])?+"
    r".*(?:extraheader|pass(?:word|wd|phrase)?|token|secret|api[-_]?key|_auth|authident|^key)"
    r"""["']?[ \t]*(?:=|: (?!["']?\$\{\w+\}))(?:.*\\\r?\n)*.*"""
)
_OTHER_FORMS = (
    r"(?:(?<=<password>)|(?<=<passphrase>))(?!\$\{[\w.]+\}<)(?s:.*?)(?=</pass)"  # Maven
    r"|(?<=<httpHeaders>)(?s:.*?)(?=</httpHeaders>)"
    r"|(?<=/)t/[\w-]{20,}/"  # conda
    r"|(?m:^BUNDLE_(?!BUILD__|MIRROR__|LOCAL__|GEM__)\S+__.*)"  # Bundler, for each host
)


def configs_with_tokens(git: str) -> Iterator[Path]:
    """Yield the config files with credentials in a git directory and its submodules."""
    pending = [git]
    for directory in pending:
        if os.path.exists(f"{directory}/HEAD"):
            yield from filter(without_tokens, (Path(directory, name) for name in _NAMES))
            pending += [f"{directory}/modules", f"{directory}/worktrees"]
        else:  # a submodule's name may have slashes
            with suppress(OSError), os.scandir(directory) as found:
                pending += [each.path for each in found if each.is_dir(follow_symlinks=False)]


def without_tokens(path: Path) -> bytes | None:
    """Return a git config without its credentials, or None if it has none or is no config."""
    with suppress(OSError):
        if path.name in _NAMES and path.is_file() and path.with_name("HEAD").exists():
            with open(path, "rb") as file:
                return cleaned(file.read(_MAX_BYTES))
    return None


@lru_cache(512)
def cleaned(content: bytes) -> bytes | None:
    """Return settings without their credentials, or None if they have none."""
    text = re.sub(_OTHER_FORMS, "", re.sub(_LOGIN, "", os.fsdecode(content)))
    rest = os.fsencode(redact(re.sub(_SETTING, r"\g<section>", text)))
    return None if rest == content else rest + b"\n"
