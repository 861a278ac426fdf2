import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from dsh.testing import Harness


def tree(root, leave_out=(".git",)):
    """Every path below `root`, with its mode and its content or its link's target."""
    found = {}
    for directory, directories, files in os.walk(root):
        directories[:] = [name for name in directories if name not in leave_out]
        for path in (os.path.join(directory, name) for name in (*directories, *files)):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = oct(mode), content
    return found


def bash(command):
    return "bash", {"command": command, "description": "test"}


@contextmanager
def between_calls(harness, actions):
    """Run `actions[n]` just before call number n, from 0, as a user would while a model thinks."""
    numbers = itertools.count()

    async def before(call, next):
        if action := actions.get(numbers.__next__()):
            action()
        return await next()

    stop = harness.ctx.on("tools/pre-execute", before)
    yield
    stop()


def second_session(machine, *calls, **config):
    """Run a turn in another harness on the same home and workspace, to its end."""

    def run():
        with Harness(machine.home, machine.workspace) as other:
            for name in ("permissions", "sandbox", "tool-bash", "tool-read", "tool-write"):
                other.mount(name)
            other.mount("dsh-checkpoints", config)
            other.turn(calls=calls).session.close()

    with ThreadPoolExecutor(1) as pool:  # this thread's event loop is running
        pool.submit(run).result()
