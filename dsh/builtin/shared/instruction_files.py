"""Give the model files of standing instructions, such as AGENTS.md, in the room that it has."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dsh import (
    Agent,
    Context,
    Event,
    Next,
    Session,
    SkillFile,
    ToolCall,
    ToolResult,
    cut_end,
    redact,
)
from dsh.builtin.shared.gitignore import compile_glob

MAX_BYTES = 64 * 1024
MAX_TOTAL_BYTES = 8 * MAX_BYTES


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


Titled = tuple[str, InstructionFile]
"""A file under its heading, which is one line."""


def fit_files(files: Sequence[Titled], size: int) -> list[str]:
    """Return each file under its heading. The largest are cut equally until all fit `size`."""
    size -= sum(len(f"\n\n{heading}\n\n".encode()) for heading, _ in files)
    texts: dict[str, str] = {}
    for heading, found in sorted(files, key=lambda each: len(each[1].text.encode())):
        texts[heading] = found.within(size // (len(files) - len(texts)))
        size -= len(texts[heading].encode())
    return [f"{heading}\n\n{texts[heading]}" for heading, _ in files]


def path_globs(file: SkillFile) -> list[str]:
    """Return a file's `paths`. Unlike a row's patterns, `*.md` means only the files at the top."""
    listed = file.listed("paths") if "paths" in file.fields else []
    return [f"{x}**" if x.endswith("/") else x if "/" in x else f"/{x}" for x in listed]


def fits(globs: Sequence[str], directory: Path, file: Path) -> bool:
    """Whether a file fits any of the globs, which start at `directory`."""
    for glob in globs if file.is_relative_to(directory) else ():
        with suppress(re.error):  # a pattern that makes no sense fits nothing
            if compile_glob(glob).fullmatch(str(file.relative_to(directory))):
                return True
    return False


class Attachments:
    """Sends the instructions for a file as messages, once the model has touched the file.

    A change to the prompt would spoil the provider's cache.
    """

    def __init__(self, ctx: Context, for_file: Callable[[Path], Sequence[Titled]]) -> None:
        self._ctx, self._for_file = ctx, for_file
        self._sent: WeakKeyDictionary[Session, dict[str, str]] = WeakKeyDictionary()
        """The texts that each model has been sent, by their headings."""
        self._fresh: WeakKeyDictionary[Session, list[Path]] = WeakKeyDictionary()
        """The files that were touched since each model's last answer."""

    def listen(self) -> None:
        self._ctx.on("tools/post-execute", self._after_call)
        self._ctx.on("session/event", self._after_event)

    async def _after_call(
        self, call: ToolCall, result: ToolResult, next: Next[ToolResult]
    ) -> ToolResult:
        value, agents = result.value, self._ctx.get("agents")
        if call.name in ("read", "write", "edit") and isinstance(value, Mapping):
            agent = agents.of(call.session) if hasattr(agents, "of") else None
            if agent and isinstance(value.get("path"), str):
                self._fresh.setdefault(agent.session, []).append(Path(value["path"]))
                self._touched(agent, Path(value["path"]))
        return await next()

    def _after_event(self, session: Session, event: Event) -> None:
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
        files = self._for_file(file)
        sent = self._sent.setdefault(agent.session, {})
        if all(sent.get(heading) == found.text for heading, found in files):
            return
        for (heading, found), message in zip(
            files, fit_files(files, self._room(agent)), strict=True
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
        return min(window * 3 // 5, MAX_TOTAL_BYTES) if window else MAX_TOTAL_BYTES
