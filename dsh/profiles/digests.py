"""The digest of a plugin's files, which depends on nothing but their names, content and modes."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

# What tools leave in a working tree, and the files of the project around a plugin at its root.
_LITTER = re.compile(
    r"(.*/)?(\.(git|hg|jj|venv|tox|DS_Store|\w+_cache)|__pycache__|node_modules|[^/]*\.egg-info)"
    r"|\./(dsh\.toml|dsh\.lock|\.dsh)"
)


def tree_digest(root: Path, working_tree: Path | None = None) -> str:
    """Hash a file or a directory. In a `working_tree`, skip litter, and follow links within it."""
    digest, seen = hashlib.sha256(), set[str]()

    def entries(path: str, name: str) -> Iterator[str]:
        if working_tree and _LITTER.fullmatch(name):
            return
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            yield f"link {name} {os.readlink(path)}"
            real = os.path.realpath(path)
            is_inside = working_tree and Path(real).is_relative_to(working_tree)
            if is_inside and real not in seen and os.path.exists(real):
                seen.add(real)
                yield from entries(real, name)
        elif stat.S_ISDIR(mode):
            for child in sorted(os.listdir(path)):
                yield from entries(f"{path}/{child}", f"{name}/{child}")
        elif stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read()).hexdigest()
            yield f"{'program' if mode & stat.S_IXUSR else 'file'} {name} {content}"

    for entry in entries(str(root), ".") if os.path.lexists(root) else ():
        digest.update(os.fsencode(entry) + b"\0")
    return digest.hexdigest()
