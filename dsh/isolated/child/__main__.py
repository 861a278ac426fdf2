"""The program of an isolated plugin's process. Its argument is the pipe's descriptor."""

import asyncio
import faulthandler
import sys

from dsh.isolated.child.pipe import Pipe
from dsh.isolated.child.server import Server


async def serve(pipe: Pipe) -> None:
    pipe.listen(Server(pipe).hear)
    await asyncio.Event().wait()  # the process exits when the pipe closes


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    asyncio.run(serve(Pipe(int(sys.argv.pop()))))
