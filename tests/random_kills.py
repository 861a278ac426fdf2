"""Kill changes at random moments: `python -m tests.random_kills [COUNT]`. Too slow for CI."""

import collections
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cli import Dsh
from tests.support.crashes import CHANGES, prepare, recover
from tests.support.index import Index


def main(count):
    chance, tally = random.Random(0), collections.Counter()
    with tempfile.TemporaryDirectory() as root, Index(Path(root, "index")) as index:
        dsh = Dsh(Path(root), Path(root))
        dsh.env["UV_DEFAULT_INDEX"] = index.url
        restore, lengths = prepare(dsh, index), {}
        for change, (command, _) in CHANGES.items():
            started = time.monotonic()
            dsh(*command)
            lengths[change] = time.monotonic() - started
            restore()
        while tally.total() < count:
            change = chance.choice(list(CHANGES))
            with dsh.start(*CHANGES[change][0]) as process:
                time.sleep(chance.uniform(0, lengths[change]))
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            if process.returncode == -signal.SIGKILL:  # one that had finished does not count
                tally[change, recover(dsh, change)] += 1
            restore()
    for (change, state), times in sorted(tally.items()):
        print(f"{change}: {times} left the {state} state")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
