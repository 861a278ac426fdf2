"""The files below a directory that git would not ignore, in order, following no links."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dsh.builtin.files.ignoring import ignores_its_content, inherited_rules, is_ignored, rules_of


def walk(root: Path, workspace: Path, skipped: Collection[str]) -> Iterator[str]:
    """Absolute paths. `root` itself is searched even if it is ignored: the caller named it."""
    unruled = root != workspace and ignores_its_content(root, rules_of(root))
    pending = [(str(root), True, inherited_rules(root, workspace))]
    while pending:
        path, is_directory, rules = pending.pop()
        if not is_directory:
            yield path
            continue
        with suppress(OSError), os.scandir(path) as listing:
            found = {entry.name: entry for entry in listing}
            if found.pop(".git", None):  # a repository of its own, with rules of its own
                rules = rules_of(Path(path))
            elif ".gitignore" in found and not (unruled and path == str(root)):
                rules = rules + rules_of(Path(path))
            for _, entry in sorted(found.items(), reverse=True):
                is_directory = entry.is_dir(follow_symlinks=False)
                if entry.path not in skipped and not is_ignored(entry.path, is_directory, rules):
                    pending.append((entry.path, is_directory, rules))
