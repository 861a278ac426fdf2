"""Read and write a project's files without following a link out of it, and hide them from git."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import write_atomic
from dsh.plugin_manager.deploy.texts import MARK, Content, Link
from dsh.plugin_manager.fetch.git import local_output
from dsh.profiles.deployed import DIRECTORY

OTHER = "other"
"""The digest of a directory, or of anything else that is no file or link."""


class File(NamedTuple):
    data: bytes
    is_executable: bool = False


def loaded(content: Content) -> File | Link:
    if isinstance(content, Path):
        return File(content.read_bytes(), bool(content.stat().st_mode & stat.S_IXUSR))
    return File(content) if isinstance(content, bytes) else content


def digest(content: File | Link) -> str:
    """Line ends do not count, since git may have converted a file that someone committed."""
    if isinstance(content, Link):
        return f"link {content.target}"
    hashed = hashlib.sha256(content.data.replace(b"\r\n", b"\n")).hexdigest()[:24]
    return hashed + " x" * content.is_executable


class Checkout:
    """Paths are relative to the root, with slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._blockers: dict[str, str | None] = {"": None}
        self._resolved: dict[str, str] = {}

    def followed(self, path: str) -> str:
        """Follow the user's links, such as one from .claude/skills to .agents/skills."""
        if path not in self._resolved:
            self._resolved[path] = os.path.relpath(os.path.realpath(self.root / path), self.root)
        return self._resolved[path]

    def resolved(self, path: str) -> str:
        """As `followed`, for a path that is to be written."""
        if not is_plain(real := self.followed(path)):
            message = f"cannot deploy to {path}: a link leads it out of the project's files"
            raise DshError(message, "replace the link, or take its agent out of dsh.toml")
        return real

    def blocker(self, path: str) -> str | None:
        """Return the file or link that stands where a directory above `path` must be."""
        parent = posixpath.dirname(path)
        if parent not in self._blockers:
            own = f"{self.root}/{parent}"
            is_blocker = os.path.islink(own) or (os.path.exists(own) and not os.path.isdir(own))
            self._blockers[parent] = self.blocker(parent) or (parent if is_blocker else None)
        return self._blockers[parent]

    def tracked(self, paths: Collection[str]) -> list[str]:
        listed = local_output(self.root, "ls-files", "--", *paths) if paths else ""
        return sorted({*listed.splitlines()})  # in a merge, git lists a file for each side

    def has_uncommitted(self, *paths: str) -> bool:
        return bool(local_output(self.root, "ls-files", "--others", "--modified", "--", *paths))

    def read(self, path: str) -> bytes | None:
        file = self.root / path
        return file.read_bytes() if not self.blocker(path) and file.is_file() else None

    def digest(self, path: str) -> str | None:
        file = f"{self.root}/{path}"
        if self.blocker(path) or not os.path.lexists(file):
            return None
        if os.path.islink(file):
            return digest(Link(os.readlink(file)))
        return digest(loaded(Path(file))) if os.path.isfile(file) else OTHER

    def write(self, path: str, content: File | Link) -> None:
        """A kill leaves no half of a file. Nothing is synced, since it can all be made again."""
        draft = self.root / DIRECTORY / ".draft"
        draft.unlink(missing_ok=True)
        if isinstance(content, Link):
            draft.symlink_to(content.target)
        else:
            mode = 0o777 if content.is_executable else 0o666
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content.data)
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(self.root / path)

    def delete(self, path: str) -> None:
        """Also delete the directories that this empties, unless a user's link leads to them."""
        keep = {real for written, real in self._resolved.items() if real != written}
        (self.root / path).unlink(missing_ok=True)
        with suppress(OSError):
            while (path := posixpath.dirname(path)) and path not in keep:
                os.rmdir(self.root / path)


def is_plain(path: str) -> bool:
    """Whether a path lies in the project, and outside git's own directory."""
    return "\0" not in path and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


class Excludes:
    """This checkout's lines in git's info/exclude, which no clone gets.

    Worktrees share that file, so each has a block of its own.
    """

    _BLOCK = re.compile(rf"(?m)^# {MARK} for (.*):(.*)\n((?:/.*\n)*)# end\n")

    def __init__(self, root: Path) -> None:
        found = local_output(root, "rev-parse", "--git-common-dir", "--git-dir", "--show-prefix")
        common, own, self._prefix, *_ = [*found.split("\n"), "", ""]
        self._common = root / common if common else None
        self._key = os.path.relpath(root / own, root / common), self._prefix
        self._file = root / common / "info/exclude"
        self._text = os.fsdecode(self._file.read_bytes()) if common and self._file.is_file() else ""

    def has(self, path: str) -> bool:
        blocks = (x[3] for x in self._BLOCK.finditer(self._text) if x.group(1, 2) == self._key)
        return any(self._line(path) in block.splitlines(keepends=True) for block in blocks)

    def set(self, paths: Collection[str]) -> None:
        if not (common := self._common):
            return

        def if_needed(block: re.Match[str]) -> str:
            return (
                block[0] if block.group(1, 2) != self._key and (common / block[1]).exists() else ""
            )

        text = self._BLOCK.sub(if_needed, self._text)
        if lines := "".join(map(self._line, sorted(paths))):
            text += "\n" * (text[-1:] not in ("", "\n"))
            text += f"# {MARK} for {':'.join(self._key)}\n{lines}# end\n"
        if text != self._text:
            self._file.parent.mkdir(exist_ok=True)
            write_atomic(self._file.resolve(), os.fsencode(text))
            self._text = text

    def _line(self, path: str) -> str:
        return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", self._prefix + path) + "\n"
