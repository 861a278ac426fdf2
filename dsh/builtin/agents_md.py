"""`agents-md`: the instructions in AGENTS.md files.

The file in DSH_HOME, and the files from the repository's root down to the workspace, join the
system prompt when a turn starts. Any other AGENTS.md is sent as a message once the model touches a
file below it, since a change to the prompt would spoil the provider's cache.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from dsh import Context
from dsh.builtin.sandbox import credential_stores
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.instruction_files import (
    MAX_BYTES,
    Attachments,
    InstructionFile,
    Titled,
    fit_files,
)
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.shared.paths import within

NAMES = ("AGENTS.md", "CLAUDE.md")

inject = ["prompt"]

# An AGENTS.md below these directories belongs to a dependency, not to the project.
_NOT_THE_PROJECT = {"node_modules", "site-packages", ".git"}


def repository_root(workspace: Path) -> Path:
    """Return the repository's root, or the workspace if there is no repository.

    As in git, a repository that another user made above the workspace, in /tmp say, does not count.
    """
    for directory in (workspace, *workspace.parents):
        with suppress(OSError):
            owner = os.lstat(directory / ".git").st_uid
            return directory if owner in (os.geteuid(), workspace.stat().st_uid) else workspace
    return workspace


def down_to(root: Path, directory: Path) -> list[Path]:
    return [each for each in [directory, *directory.parents][::-1] if each.is_relative_to(root)]


class FileReader:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._warnings = Warnings()

    def read(self, directory: Path, root: Path | None) -> InstructionFile | None:
        """Read a directory's AGENTS.md, or else its CLAUDE.md.

        A link must stay inside `root`. For DSH_HOME, `root` is None, since people link that file to
        their dotfiles.
        """
        named = next((x for name in NAMES if os.path.lexists(x := directory / name)), None)
        if named is None:
            return None
        path = Path(os.path.realpath(named))
        # Otherwise a cloned repository could have any of the user's files sent to the model.
        is_hidden = root and path != named and credential_stores(self._ctx).hides(path)
        if is_hidden or (root and not within(path, root)):
            self._warnings.once(
                f"{named} is left out: it links to {path}", "copy the text into the project"
            )
            return None
        try:
            with open_regular(path) as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            self._warnings.once(f"{named} is left out: {error.strerror}")
            return None
        if b"\0" in data:
            self._warnings.once(f"{named} is left out: it is not UTF-8 text", "save it as UTF-8")
            return None
        text = re.sub("\r\n?", "\n", data[:MAX_BYTES].decode("utf-8-sig", "replace")).strip()
        if len(data) > MAX_BYTES:
            self._warnings.once(
                f"only the first {MAX_BYTES >> 10} KiB of {named} are used", "shorten it"
            )
        return InstructionFile(named, text, len(data) <= MAX_BYTES) if text else None


class Instructions:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._files = ctx, FileReader(ctx)

    def __call__(self) -> str:
        """Return the prompt's section."""
        return self.shortened(sys.maxsize)

    def shortened(self, size: int) -> str:
        return "\n\n".join(fit_files(self._for_prompt(), size))

    def _for_prompt(self) -> list[Titled]:
        workspace = self._ctx.workspace
        root = repository_root(workspace)
        files = [self._files.read(self._ctx.home, None)]
        files += [self._files.read(directory, root) for directory in down_to(root, workspace)]
        titled: dict[str, Titled] = {}  # keyed by text, since one file may link to another
        for found in filter(None, files):
            whose = "user" if found.path.parent == self._ctx.home else "project"
            source = found.path.name if found.path.parent == workspace else found.path
            titled.setdefault(found.text, (f"The {whose}'s instructions, from {source}:", found))
        return list(titled.values())

    def for_file(self, file: Path) -> list[Titled]:
        workspace = self._ctx.workspace
        if file.parent == workspace or not file.is_relative_to(root := repository_root(workspace)):
            return []
        files = []
        for directory in down_to(root, file.parent):
            if workspace.is_relative_to(directory):  # the prompt has it
                continue
            if directory.name in _NOT_THE_PROJECT:
                break
            if (found := self._files.read(directory, root)) and found.path != file:
                heading = f"The project's instructions for files in {directory}, from {found.path}:"
                files.append((heading, found))
        return files


def apply(ctx: Context) -> None:
    instructions = Instructions(ctx)
    ctx.prompt.add("agents-md", instructions)
    Attachments(ctx, instructions.for_file).listen()
