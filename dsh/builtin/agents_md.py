"""`agents-md`: the instructions in AGENTS.md files.

The file in DSH_HOME, and the files from the repository's root down to the workspace, join the
system prompt when a turn starts. Any other AGENTS.md is sent as a message once the model touches a
file below it, since a change to the prompt would spoil the provider's cache.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dsh import Agent, Context, Event, Next, Session, ToolCall, ToolResult, cut_end, redact
from dsh.builtin.sandbox import credential_stores
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.shared.paths import within

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_BYTES = 64 * 1024


inject = ["prompt"]

# An AGENTS.md below these directories belongs to a dependency, not to the project.
_NOT_THE_PROJECT = {"node_modules", "site-packages", ".git"}


class InstructionFile(NamedTuple):
    path: Path
    text: str
    is_whole: bool

    def within(self, size: int) -> str:
        """Return at most about `size` bytes of the text. A cut text ends with where to read on."""
        if self.is_whole and len(self.text.encode()) <= size:
            return self.text
        note = f"\n[cut to fit the context window; for the rest, read {self.path} from line "
        # Redact before cutting, since half a secret would not be recognised.
        data = redact(self.text).encode()[: max(size - len(note.encode()) - len("99999]"), 0)]
        text = cut_end(data.decode(errors="ignore"))
        if (end := text.rfind("\n") + 1) > len(text) // 2:
            text = text[:end]
        line = text.count("\n") + 1
        return f"{text.rstrip()}{note}{line}]"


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
        self._sent: WeakKeyDictionary[Session, dict[str, str]] = WeakKeyDictionary()
        """The texts that each model has been sent, by their headings."""
        self._fresh: WeakKeyDictionary[Session, list[Path]] = WeakKeyDictionary()
        """The files that were touched since each model's last answer."""

    def __call__(self) -> str:
        """Return the prompt's section."""
        return self.shortened(sys.maxsize)

    def shortened(self, size: int) -> str:
        return "\n\n".join(_fit_files(self._for_prompt(), size))

    def _for_prompt(self) -> list[tuple[str, InstructionFile]]:
        workspace = self._ctx.workspace
        root = repository_root(workspace)
        files = [self._files.read(self._ctx.home, None)]
        files += [self._files.read(directory, root) for directory in down_to(root, workspace)]
        titled: dict[
            str, tuple[str, InstructionFile]
        ] = {}  # keyed by text, since one file may link to another
        for found in filter(None, files):
            whose = "user" if found.path.parent == self._ctx.home else "project"
            source = found.path.name if found.path.parent == workspace else found.path
            titled.setdefault(found.text, (f"The {whose}'s instructions, from {source}:", found))
        return list(titled.values())

    async def after_call(
        self, call: ToolCall, result: ToolResult, next: Next[ToolResult]
    ) -> ToolResult:
        value, agents = result.value, self._ctx.get("agents")
        if call.name in ("read", "write", "edit") and isinstance(value, Mapping):
            agent = agents.of(call.session) if hasattr(agents, "of") else None
            if agent and isinstance(value.get("path"), str):
                self._fresh.setdefault(agent.session, []).append(Path(value["path"]))
                self._touched(agent, Path(value["path"]))
        return await next()

    def after_event(self, session: Session, event: Event) -> None:
        """Forget the instructions that a compaction removed, so that they are sent again when next
        needed. For a file that the model has just read, and may be about to change, that is now."""
        if event.type == "assistant/message":
            self._fresh.pop(session, None)
        elif event.type == "session/replace" and (sent := self._sent.get(session)):
            left = {each.text.partition("\n")[0] for each in session.messages if each.origin}
            self._sent[session] = {heading: sent[heading] for heading in sent.keys() & left}
            if agent := self._ctx.require("agents").of(session):
                for file in self._fresh.pop(session, ()):
                    self._touched(agent, file)

    def _touched(self, agent: Agent, file: Path) -> None:
        workspace = self._ctx.workspace
        if file.parent == workspace or not file.is_relative_to(root := repository_root(workspace)):
            return
        files = []
        for directory in down_to(root, file.parent):
            if workspace.is_relative_to(directory):  # the prompt has it
                continue
            if directory.name in _NOT_THE_PROJECT:
                break
            if (found := self._files.read(directory, root)) and found.path != file:
                heading = f"The project's instructions for files in {directory}, from {found.path}:"
                files.append((heading, found))
        sent = self._sent.setdefault(agent.session, {})
        if all(sent.get(heading) == found.text for heading, found in files):
            return
        for (heading, found), message in zip(
            files, _fit_files(files, self._room(agent)), strict=True
        ):
            if sent.get(heading) != found.text:
                sent[heading], logged = found.text, redact(message)
                # After a resume, the history may have it already.
                if not any(each.origin and each.text == logged for each in agent.session.messages):
                    agent.send(message)

    def _room(self, agent: Agent) -> int:
        """Return the bytes that instructions may take: about a sixth of the window.

        Any more would trigger the compaction that removes them, and they would be sent again at
        every step.
        """
        compaction = self._ctx.get("dsh-compaction")
        window = compaction.fullness(agent).window if compaction else None
        return window * 3 // 5 if window else sys.maxsize


def _fit_files(files: Sequence[tuple[str, InstructionFile]], size: int) -> list[str]:
    """Return each file under its heading. The largest are cut equally until all fit `size`."""
    size -= sum(len(f"\n\n{heading}\n\n".encode()) for heading, _ in files)
    texts: dict[str, str] = {}
    for heading, found in sorted(files, key=lambda each: len(each[1].text.encode())):
        texts[heading] = found.within(size // (len(files) - len(texts)))
        size -= len(texts[heading].encode())
    return [f"{heading}\n\n{texts[heading]}" for heading, _ in files]


def apply(ctx: Context) -> None:
    instructions = Instructions(ctx)
    ctx.prompt.add("agents-md", instructions)
    ctx.on("tools/post-execute", instructions.after_call)
    ctx.on("session/event", instructions.after_event)
