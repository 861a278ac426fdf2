"""Run a script in a shell of its own, with limits on its time and its output."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from dsh import Context, DshError, Program, Session

MAX_OUTPUT = 2**20

# The shell reads its script from stdin, ahead of the input, so it can start before either is known.
ARGV = ("bash", "-c", 'IFS= read -r -d "" && eval "$REPLY"')

_MOST_SPARES = 4


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str
    fault: str
    """Why the script was ended, if it did not end by itself."""
    denials: Sequence[DshError]


class Shells:
    """Starting a sandbox takes longer than most hooks do, so spare shells await the next call."""

    def __init__(self, ctx: Context, start: Callable[[Session | None], Awaitable[Program]]) -> None:
        self._ctx, self._start = ctx, start
        self._spares: list[tuple[Session | None, Program]] = []

    async def run(
        self, session: Session | None, script: str, given: bytes, seconds: float, again: bool
    ) -> Outcome:
        """Raise DshError if no shell starts. `again` says that another script may follow soon."""
        shell = await self._take(session)
        try:
            shell.stdin.write(script.encode(errors="surrogateescape") + b"\0" + given)
            shell.stdin.close()
            if again and len(self._spares) < _MOST_SPARES:
                with suppress(DshError):  # the next hook starts its own, and says why not
                    self._spares.append((session and session.root, await self._start(session)))
            # A hook may print its input back, changed.
            return await _outcome(shell, seconds, MAX_OUTPUT + 2 * len(given))
        finally:
            await shell.stop()

    async def discard_spares(self) -> None:
        spares, self._spares = self._spares, []
        await asyncio.gather(*(shell.stop() for _, shell in spares))

    async def _take(self, session: Session | None) -> Program:
        while self._spares:
            root, shell = self._spares.pop(0)
            if root is (session and session.root) and shell.is_as_new(session):
                return shell
            self._ctx.spawn(shell.stop())
        return await self._start(session)


async def _outcome(shell: Program, seconds: float, limit: int) -> Outcome:
    stdout, stderr, code, fault = bytearray(), bytearray(), 0, ""

    async def read(stream: asyncio.StreamReader, into: bytearray) -> None:
        while chunk := await stream.read(2**16):
            into += chunk
            if len(into) > limit:
                raise BufferError

    try:
        async with asyncio.timeout(seconds), asyncio.TaskGroup() as readers:
            readers.create_task(read(shell.stdout, stdout))
            readers.create_task(read(shell.stderr, stderr))
            code = await shell.wait()
    except* TimeoutError:
        fault = f"it was stopped after {seconds:g} s"
    except* BufferError:
        fault = f"it was stopped after printing over {limit // 2**20} MiB"
    out, err = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    if code < 0:
        fault = f"it was killed: {shell.lapse() or f'by signal {-code}'}"
    # A hook that succeeds may print a tool's errors as its answer. They are not its own.
    errors = err[-10_000:] + (out[-10_000:] if code else "")
    return Outcome(code, out, err, fault, shell.denials(errors))
