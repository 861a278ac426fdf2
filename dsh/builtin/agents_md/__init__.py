"""`agents-md`: the instructions in AGENTS.md, and in Claude Code's CLAUDE.md files and rules.

The file in DSH_HOME, and the files from the repository's root down to the workspace, join the
system prompt when a turn starts. Any other is sent as a message once the model touches a file that
it is for, since a change to the prompt would spoil the provider's cache.
"""

import sys
from pathlib import Path

from dsh import Context, Event, Session
from dsh.builtin.agents_md.files import Collection, Source
from dsh.builtin.agents_md.notice import tell_of_programs
from dsh.builtin.shared.instruction_files import (
    MAX_TOTAL_BYTES,
    Attachments,
    Titled,
    fit_files,
    fits,
)
from dsh.builtin.shared.messages import Warnings

inject = ["prompt"]


class Instructions:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._warnings = ctx, Warnings()
        self._in_prompt: set[object] = set()
        self._waiting: list[tuple[Path, Source]] = []
        """The rules that the last prompt left for some files, each with its directory."""

    def __call__(self) -> str:
        """Return the prompt's section."""
        return self.shortened(sys.maxsize)

    def shortened(self, size: int) -> str:
        found, self._waiting = Collection(self._ctx, self._warnings), []
        found.add_users()
        for directory in found.repository.directories():
            for source in found.sources(directory):
                if source.globs:
                    self._waiting.append((directory, source))
                else:
                    found.add(source)
        self._in_prompt = found.seen
        if sum(len(file.text.encode()) for _, file in found.files) > MAX_TOTAL_BYTES:
            message = f"the project's instructions are cut to {MAX_TOTAL_BYTES >> 10} KiB"
            self._warnings.once(message, "import less, or give rules `paths`")
        return "\n\n".join(fit_files(found.files, min(size, MAX_TOTAL_BYTES)))

    def for_file(self, file: Path) -> list[Titled]:
        found = Collection(self._ctx, self._warnings, self._in_prompt)
        others = found.repository.others_above(file)
        nested = [(directory, x) for directory in others for x in found.sources(directory)]
        for directory, source in (*self._waiting, *nested):
            if source.globs and fits(source.globs, directory, file):
                found.add(source, f" for {', '.join(source.globs)}")
            elif not source.globs and source.file.path != file:
                found.add(source, f" for files in {directory}")
        return found.files


def apply(ctx: Context) -> None:
    def after_event(session: Session, event: Event) -> None:
        # Not at the boot, which also serves commands whose stderr nobody reads.
        if event.type == "turn/start" and not (session.parent or ctx.trial):
            tell_of_programs(ctx)

    instructions = Instructions(ctx)
    ctx.on("session/event", after_event)
    ctx.prompt.add("agents-md", instructions)
    Attachments(ctx, instructions.for_file).listen()
