"""Collect the files of instructions that directories hold, with the files that those import."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dsh import Context, DshError, printable, read_skill
from dsh.builtin.agents_md.markdown import imports, only_imports, without_comments
from dsh.builtin.sandbox import HiddenPaths
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.instruction_files import MAX_BYTES, InstructionFile, Titled, path_globs
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.shared.paths import within
from dsh.builtin.shared.repository import Repository, is_deployed, why_private

MAX_HOPS = 4
MAX_FILES = 200
"""For the rules of one directory, and for the imports of one collection."""
_MAX_MENTIONS = 1000
_AGENTS, _CLAUDE = "AGENTS.md", "CLAUDE.md"


class Source(NamedTuple):
    """A file that was read."""

    file: InstructionFile
    real: Path
    globs: Sequence[str] = ()
    """For a rule, the files that it is kept for. They start at the directory of its `.claude`."""


class Collection:
    """The instructions for one prompt, or for one file. No text is in it twice."""

    def __init__(self, ctx: Context, warnings: Warnings, known: Iterable[object] = ()) -> None:
        """`known` is the `seen` of what the model has already."""
        self._ctx, self._warnings = ctx, warnings
        self.repository = Repository(ctx.workspace)
        self.files: list[Titled] = []
        self.seen = {*known}
        """The resolved path and the text of each file."""
        self._imported: set[Path] = set()

    def add_users(self) -> None:
        """Add DSH_HOME's file. It may link anywhere, since people keep it with their dotfiles."""
        files = (self._ctx.home / name for name in (_AGENTS, _CLAUDE))
        named = next(filter(os.path.lexists, files), None)
        if named and (source := self._read(named, Path(os.path.realpath(named)))):
            self._keep(f"The user's instructions, from {named}:", source)

    def add(self, source: Source, scope: str = "") -> None:
        """Add a project's file, and what it imports. `scope` says which files it is for."""
        self._keep(f"The project's instructions{scope}, from {self._shown(source)}:", source)
        self._add_imports(source)

    def sources(self, directory: Path) -> Iterator[Source]:
        """Yield a directory's files, the most personal last."""
        agents, claude = self._own(directory / _AGENTS), self._own(directory / _CLAUDE)
        # Unless it imports AGENTS.md, a CLAUDE.md beside it says much the same for another agent.
        if agents and claude and agents.real not in (real for _, real in self._targets(claude)):
            claude = None
        yield from filter(None, (agents, claude))
        folder = directory / ".claude"
        if os.path.lexists(folder) and not self.repository.is_home(directory):
            yield from filter(None, [self._own(folder / _CLAUDE)])
            yield from filter(None, map(self._rule, self._rule_files(folder / "rules")))
        yield from filter(None, [self._own(directory / "CLAUDE.local.md")])

    def _keep(self, heading: str, source: Source) -> None:
        marks = {source.real, source.file.text}
        if self.seen.isdisjoint(marks) and not only_imports(source.file.text):
            self.files.append((printable(heading).replace("\n", " "), source.file))
        self.seen |= marks

    def _shown(self, source: Source) -> Path:
        path, workspace = source.file.path, self.repository.workspace
        return path.relative_to(workspace) if path.parent == workspace else path

    def _add_imports(self, first: Source) -> None:
        """Go breadth first, so that a file's hops are those of its shortest route."""
        queue = [(first, 0)]
        for importer, hops in queue:
            for named, real in self._targets(importer):
                if real in self._imported or real == first.real:
                    continue
                left_out = f"the import of {named} in {importer.file.path} is left out"
                if why := self._why_private(named, real, importer.real):
                    self._warnings.once(f"{left_out}: it leads to {real}, {why}")
                elif hops == MAX_HOPS:
                    self._warnings.once(f"{left_out}: imports go {MAX_HOPS} deep")
                elif len(self._imported) == MAX_FILES:
                    self._warnings.once(f"only the first {MAX_FILES} imports are read")
                    return
                else:
                    self._imported.add(real)
                    if source := self._read(real, real):
                        shown = self._shown(source)
                        self._keep(f"The project's instructions, imported from {shown}:", source)
                        queue.append((source, hops + 1))

    def _targets(self, source: Source) -> Iterator[tuple[Path, Path]]:
        """Yield the path and the resolved path of each existing file that a text imports."""
        for text in islice(dict.fromkeys(imports(source.file.text)), _MAX_MENTIONS):
            if os.path.isfile(named := source.real.parent / os.path.expanduser(text)):
                yield Path(os.path.normpath(named)), Path(os.path.realpath(named))

    def _own(self, named: Path) -> Source | None:
        """Read a file that is taken for its name, if it exists."""
        if not os.path.lexists(named):
            return None
        real = Path(os.path.realpath(named))
        is_usual = real == named and named.name in (_AGENTS, _CLAUDE)
        if not is_usual and (why := self._why_private(named, real, named)):
            if real != named:  # otherwise the user has hidden this very file
                message = f"{named} is left out: it links to {real}, {why}"
                self._warnings.once(message, "copy the text into the project")
            return None
        return self._read(named, real)

    def _rule_files(self, top: Path) -> list[Path]:
        """List the Markdown files at any depth. A link may lead to a directory, but only once."""
        files: list[Path] = []
        pending, seen = [top], set()
        for directory in pending:
            real = Path(os.path.realpath(directory))
            if real in seen or not os.path.isdir(real):
                continue
            seen.add(real)
            if not within(real, limit := self.repository.limit(top.parents[1])):
                message = f"{directory} is left out: it links to {real}, outside {limit}"
                self._warnings.once(message, "copy the rules into the project")
                continue
            _, directories, names = next(os.walk(real), ("", [], []))
            pending += (directory / x for x in sorted(directories) if not x.startswith("."))
            files += (directory / x for x in sorted(names) if x.endswith(".md") and x[0] != ".")
            if max(len(files), len(seen)) > MAX_FILES:
                self._warnings.once(f"only the first {MAX_FILES} rules in {top} are read")
                break
        return files[:MAX_FILES]

    def _rule(self, named: Path) -> Source | None:
        if is_deployed(str(named)):
            return None
        if not (source := self._own(named)) or not source.file.text.startswith("---"):
            return source
        try:
            rule = read_skill(named.with_name("rule.md"), content=source.file.text.encode())
        except DshError:  # it opens with a ruler, or has nothing below its front matter
            return source
        return Source(source.file._replace(text=rule.body), source.real, path_globs(rule))

    def _read(self, named: Path, real: Path) -> Source | None:
        try:
            with open_regular(real) as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            self._warnings.once(f"{named} is left out: {error.strerror}")
            return None
        if b"\0" in data:
            self._warnings.once(f"{named} is left out: it is not UTF-8 text", "save it as UTF-8")
            return None
        if len(data) > MAX_BYTES:
            self._warnings.once(
                f"only the first {MAX_BYTES >> 10} KiB of {named} are used", "shorten it"
            )
        text = re.sub("\r\n?", "\n", data[:MAX_BYTES].decode("utf-8-sig", "replace"))
        # Claude Code promises authors that the model does not see their comments.
        is_claudes = real.name != _AGENTS and real.suffix == ".md"
        text = (without_comments(text) if is_claudes else text).strip()
        return Source(InstructionFile(named, text, len(data) <= MAX_BYTES), real) if text else None

    def _why_private(self, named: Path, real: Path, source: Path) -> str:
        return why_private(named, real, self.repository.limit(source.parent), self._hidden.hides)

    @cached_property
    def _hidden(self) -> HiddenPaths:
        return HiddenPaths(self._ctx)
