"""Run scripts, with limits on their time and output, in shells that last for a turn.

A sandbox takes longer to start than most hooks take to run. So a shell serves one script after
another, for as long as a new shell would get the same access.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh import Context, DshError, Program, Session

MAX_OUTPUT = 2**20

_END = f"dsh-hook-{os.urandom(8).hex()}"
# `set -m` gives each script a process group, so that what it leaves running can be killed.
_LOOP = f"""set -m
while IFS= read -r -d '' script && IFS= read -r -d '' input; do
    "$BASH" -c -- "$script" bash <"$input" &
    wait $! 2>/dev/null
    code=$?
    kill -KILL -- -$! 2>/dev/null
    printf '{_END}%03d' $code
    printf '{_END}%03d' $code >&2
done"""

ARGV = ("bash", "-c", _LOOP)


# With this first line, a hook of Claude Code's asks not to be waited for.
_DETACHES = re.compile(rb'\s*\{\s*"async"\s*:\s*true\b[^\n{}]*\}\r?\n')


class Script(NamedTuple):
    text: str
    input: bytes
    seconds: float
    detach: Callable[[], None]
    """Called if the script says that it goes on in the background."""


class Outcome(NamedTuple):
    code: int | None
    """None if the script did not end by itself."""
    stdout: str
    stderr: str
    fault: str
    """Why it did not."""
    denials: Sequence[DshError]


class Shells:
    def __init__(self, ctx: Context, start: Callable[[Session | None], Awaitable[Program]]) -> None:
        self._ctx, self._start = ctx, start
        self._idle: list[tuple[Session | None, Program]] = []

    async def run(self, session: Session | None, script: Script, inputs: Path) -> Outcome:
        """Raise DshError if no shell starts. `inputs` is a directory that the shells may read."""
        shell, outcome = await self._take(session), None
        try:
            with tempfile.NamedTemporaryFile(dir=inputs) as file:
                file.write(script.input)
                file.flush()
                shell.stdin.write(os.fsencode(f"{script.text}\0{file.name}\0"))
                outcome = await _outcome(shell, script)
            return outcome
        finally:
            if outcome and not outcome.fault and session and session.root.history.in_turn:
                self._idle.append((session.root, shell))
            else:
                await shell.stop()

    async def stop_idle(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(shell.stop() for _, shell in idle))

    async def _take(self, session: Session | None) -> Program:
        while self._idle:
            root, shell = self._idle.pop()
            if root is (session and session.root) and shell.is_as_new(session):
                return shell
            await shell.stop()
        return await self._start(session)


async def _outcome(shell: Program, script: Script) -> Outcome:
    limit = MAX_OUTPUT + 2 * len(script.input)  # a hook may print its input back, changed
    stdout, stderr, code, fault = bytearray(), bytearray(), None, ""
    try:
        async with asyncio.timeout(script.seconds), asyncio.TaskGroup() as readers:
            readers.create_task(_read(shell.stderr, stderr, limit))
            ending = readers.create_task(_read(shell.stdout, stdout, limit, script.detach))
        if (code := ending.result()) is None:
            fault = "its shell has ended"
            # If dsh has ended the sandbox, or none started, the hook had no chance to answer.
            if await shell.wait() == 126 or shell.lapse():
                code = 126
                stderr += (shell.lapse() or "").encode()
    except* TimeoutError:
        fault = f"it was stopped after {script.seconds:g} s"
    except* BufferError:
        fault = f"it was stopped after printing over {limit // 2**20} MiB"
    out, err = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    # A hook that succeeds may print a tool's errors as its answer. They are not its own.
    errors = err[-10_000:] + (out[-10_000:] if code else "")
    return Outcome(code, out, err, fault, shell.denials(errors))


async def _read(
    stream: asyncio.StreamReader,
    output: bytearray,
    limit: int,
    detach: Callable[[], None] | None = None,
) -> int | None:
    """Read one script's output. Returns its exit code, or None if the shell ends first."""
    while chunk := await stream.read(2**16):
        output += chunk
        if detach and (line := _DETACHES.match(bytes(output[:200]))):
            del output[: line.end()]
            detach()
        at = output.rfind(_END.encode(), -len(chunk) - len(_END) - 3)
        if at >= 0 and len(code := output[at + len(_END) :][:3]) == 3 and code.isdigit():
            del output[at:]
            return int(code)
        if len(output) > limit:
            raise BufferError
    return None
