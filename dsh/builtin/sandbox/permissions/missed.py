"""Turn the paths in a failed command's output into the narrowest ones that it can ask for."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.protected.toolchains import places
from dsh.builtin.sandbox.protected.view import SYSTEM
from dsh.builtin.sandbox.runner.installs import linked_packages
from dsh.builtin.shared.paths import holds_home, within

# Many programs keep files side by side in these, so asking for one would be asking for too much.
_CROWDED = "$XDG_CONFIG_HOME $XDG_DATA_HOME $XDG_CACHE_HOME .local .local/state /tmp /var/tmp"
_KERNELS = ("dev", "proc")


def resolved(texts: Iterable[str], locate: Callable[[str], Path]) -> dict[Path, bool]:
    """Map the real path of each text to whether the text ends in a slash."""
    paths = {}
    for text in texts:
        with suppress(OSError, ValueError):  # output can hold any text, such as a link in /proc
            paths[Path(os.path.realpath(locate(text)))] = text.endswith("/")
    return paths


def unseen(paths: Iterable[Path], grant: Grant) -> list[str]:
    """For a path that does not exist, the answer is the directory that would hold it."""
    nearest = (path if os.path.exists(path) else path.parent for path in paths)
    askable = (x for x in nearest if os.path.exists(x) and not _is_crowded(x))
    is_readable = grant.readable()
    return [*{str(x): None for x in askable if x.parts[1] not in _KERNELS and not is_readable(x)}]


def unwritable(paths: Mapping[Path, bool], grant: Grant, workspace: Path) -> list[str]:
    """`paths` says of each whether it is to be a directory, which the answer then ends in `/`."""
    found: list[str] = []
    for path, is_directory in paths.items():
        if within(path, workspace):
            found += [str(each) for each in linked_packages(grant) if within(path, each)]
        elif holds_home(path) or path.parts[1] in (*SYSTEM, *_KERNELS):
            continue
        elif not any(within(path, each) for each in grant.writable()):
            steps = [path, *path.parents]
            depth = next(n for n, step in enumerate(steps) if os.path.exists(step))
            if not _is_crowded(steps[depth]):
                found.append(str(steps[depth]))
            elif depth and steps[depth].name != "tmp":
                found.append(str(steps[depth - 1]) + "/" * (is_directory or depth > 1))
    return list(dict.fromkeys(found))


def _is_crowded(path: Path) -> bool:
    return holds_home(path) or str(path) in map(os.path.realpath, places(_CROWDED))
