"""Mount just what an undo needs, from the host, so that it works whatever state a profile is in."""

import asyncio
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, NoReturn

from dsh.core.context import new_kernel
from dsh.core.kernel.state import Entry, Surroundings
from dsh.profiles.host import load_host


def rewind(
    verb: Literal["undo", "redo"], home: Path, session_id: str | None, force: bool
) -> tuple[list[str], list[str]]:
    """Returns a line for each file, and the notes."""
    targets = load_host(home).dsh.plugins
    names = ("sessions", "dsh-checkpoints")
    entries = [Entry(name, name, partial(resolve_name, targets[name]), {}) for name in names]

    async def run() -> tuple[list[str], list[str]]:
        kernel = new_kernel(Surroundings(home, Path.cwd()))
        try:
            await kernel.mount(entries, _fail)
            files, notes = getattr(kernel.ctx.get("checkpoints"), verb)(session_id, force)
            return files, notes
        finally:
            await kernel.dispose()

    return asyncio.run(run())


def _fail(entry: Entry, error: BaseException) -> NoReturn:
    raise error
