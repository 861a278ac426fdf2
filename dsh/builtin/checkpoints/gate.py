"""Let a call run only if an undo could take it back, or the user has said that it need not."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from dsh import Ask, Context, DshError, ToolCall, ToolError, warn
from dsh.builtin.checkpoints.history import COMMAND, FILE_TOOL, UNGUARDED
from dsh.builtin.checkpoints.pulse import Call
from dsh.builtin.checkpoints.recording import Recording
from dsh.builtin.sandbox.paths import holds_home, within

_FIX = "raise maxFileMib or maxStoreMib on the row 'checkpoints' to have it copied"


@asynccontextmanager
async def covered(ctx: Context, call: ToolCall, recording: Recording) -> AsyncIterator[None]:
    running = await _admit(ctx, call, recording)
    async with recording.during(running) if running else nullcontext():
        yield


async def _admit(ctx: Context, call: ToolCall, recording: Recording) -> Call | None:
    """Make the checkpoint, and ask about what it lacks. None if the call is not to be recorded."""
    workspace = recording.workspace
    # Without dsh's own row, nothing is confined and no tool is known.
    permissions = found if hasattr(found := ctx.get("permissions"), "hold") else None
    asks = permissions is not None and permissions.mode(call.session) != "full-access"
    target = permissions.target(call) if permissions and call.name in ("write", "edit") else None
    if target and not within(target, workspace):
        return None
    if holds_home(workspace):  # it is read-only, so each write there has been asked about
        message = "the workspace holds the whole home directory"
        _go_without(recording, DshError(message, "start dsh in a project's directory"))
        return None

    path = str(target.relative_to(workspace)) if target and not _has_links(target) else None
    wanted = [target] if target else permissions.asked_to_write(call) if permissions else []
    failure = await recording.prepare(path)
    released = [x for x in recording.uncopied() if any(_overlap(x, each) for each in wanted)]
    if asks and released and not failure:
        await _ask(ctx, call, _about_uncopied(released))
        failure = await recording.prepare(path)  # the user may have saved files meanwhile
    if failure:
        if asks:
            reason = f"this call could not be undone: {failure.message}; {failure.hint}"
            await _ask(ctx, call, Ask(reason, ("changes while no checkpoint can be made",)))
        _go_without(recording, failure)
        return None

    if permissions:
        permissions.hold(recording.uncopied())
    if path:
        return Call(FILE_TOOL, path)
    is_confined = permissions and (target or (call.name == "bash" and permissions.confines(call)))
    return Call(COMMAND if is_confined and not released else UNGUARDED)


def _has_links(file: Path) -> bool:
    """If so, a file tool changes it under its other names too."""
    return os.path.isfile(file) and file.stat().st_nlink > 1


def _overlap(one: Path, other: Path) -> bool:
    return within(one, other) or within(other, one)


def _about_uncopied(paths: list[Path]) -> Ask:
    more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
    names = ", ".join(map(str, paths[:5])) + more
    reason = f"undo keeps no copy of {names}, so a change there is final ({_FIX})"
    return Ask(reason, tuple(f"changing {path} with no undo" for path in paths))


async def _ask(ctx: Context, call: ToolCall, question: Ask) -> None:
    if (approval := ctx.get("approval")) is None:
        raise ToolError(f"{question.reason} (there is nobody to ask)", "DENIED")
    await approval.require(call, question)


def _go_without(recording: Recording, failure: DshError) -> None:
    if recording.problem is None:
        warn(f"this turn has no checkpoint, and cannot be undone: {failure.message}", failure.hint)
        recording.problem = failure.message
