"""Finding and reading a directory's AGENTS.md, or else its CLAUDE.md."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh import Context, cut_end, redact, warn
from dsh.builtin.files.disk import open_regular
from dsh.builtin.permissions.stores import Stores
from dsh.builtin.sandbox.paths import within

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_BYTES = 64 * 1024


class Found(NamedTuple):
    path: Path
    text: str
    is_whole: bool

    def within(self, size: int) -> str:
        """At most about `size` bytes of it. What is cut ends with where to find the rest."""
        if self.is_whole and len(self.text.encode()) <= size:
            return self.text
        note = f"\n[cut to fit the context window; for the rest, read {self.path} from line "
        # Redacted first, since the start of a secret would not be known for one.
        data = redact(self.text).encode()[: max(size - len(note.encode()) - len("99999]"), 0)]
        text = cut_end(data.decode(errors="ignore"))
        if (end := text.rfind("\n") + 1) > len(text) // 2:
            text = text[:end]
        line = text.count("\n") + 1
        return f"{text.rstrip()}{note}{line}]"


def repository_root(workspace: Path) -> Path:
    """Outside a repository, the workspace. As for git, one that another user has made above it,
    in /tmp say, does not count."""
    for directory in (workspace, *workspace.parents):
        with suppress(OSError):
            owner = os.lstat(directory / ".git").st_uid
            return directory if owner in (os.geteuid(), workspace.stat().st_uid) else workspace
    return workspace


def down_to(root: Path, directory: Path) -> list[Path]:
    return [each for each in [directory, *directory.parents][::-1] if each.is_relative_to(root)]


class Files:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._reported: set[str] = set()

    def read(self, directory: Path, root: Path | None) -> Found | None:
        """A link must stay in `root`. The home has none: people link such files to their own."""
        named = next((x for name in NAMES if os.path.lexists(x := directory / name)), None)
        if named is None:
            return None
        path = Path(os.path.realpath(named))
        # Or a cloned repository could have any of the user's files sent to the model.
        if root and (not within(path, root) or (path != named and self._stores().hides(path))):
            self._warn(f"{named} is left out: it links to {path}", "copy the text into the project")
            return None
        try:
            with open_regular(path) as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            self._warn(f"{named} is left out: {error.strerror}")
            return None
        if b"\0" in data:
            self._warn(f"{named} is left out: it is not UTF-8 text", "save it as UTF-8")
            return None
        text = re.sub("\r\n?", "\n", data[:MAX_BYTES].decode("utf-8-sig", "replace")).strip()
        if len(data) > MAX_BYTES:
            self._warn(f"only the first {MAX_BYTES >> 10} KiB of {named} are used", "shorten it")
        return Found(named, text, len(data) <= MAX_BYTES) if text else None

    def _stores(self) -> Stores:
        stores = getattr(self._ctx.get("permissions"), "stores", None)
        return stores or Stores(self._ctx.home, self._ctx.workspace, (), ())

    def _warn(self, message: str, hint: str | None = None) -> None:
        if message not in self._reported:
            self._reported.add(message)
            warn(message, hint)
