"""The program of an isolated plugin's process. Its argument is the pipe's descriptor."""

import asyncio
import faulthandler
import sys
from pathlib import Path

import dsh
from dsh.core.kernel.importing import cache_in


async def serve(descriptor: int) -> None:
    # A profile reaches the host through the fallback, which has the bytecode that the host lacks.
    # That must be known before the rest of dsh is imported.
    if (fallback := Path(dsh.__file__).parents[1]).name == "fallback":
        cache_in(fallback, [str(fallback)])
    from dsh.isolated.child.pipe import Pipe
    from dsh.isolated.child.server import Server

    pipe = Pipe(descriptor)
    pipe.listen(Server(pipe).hear)
    await asyncio.Event().wait()  # the process exits when the pipe closes


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    asyncio.run(serve(int(sys.argv.pop())))
