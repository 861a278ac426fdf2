"""Run the real dsh, and strike as it is about to do one particular thing.

    python -P saboteur.py kill|full|sync PATTERN DSH-ARGUMENTS...

An audit hook sees each rename, link, directory, write and process start. At the first that matches
PATTERN, `kill` sends SIGKILL to the process group, and `full` fails it and every later write.
`sync` takes a file in place of PATTERN, in which it lists what is synced. As a switch is about to
happen, it prints each file and directory of the new generation that is not listed as it is now.
"""

import errno
import json
import os
import re
import signal
import sys
from pathlib import Path

from dsh.cli.entry import main

ACTION, PATTERN = sys.argv[1:3]
WATCHED = (
    "os.rename",
    "os.link",
    "os.mkdir",
    "shutil.rmtree",
    "subprocess.Popen",
    "os.fork",
    "open",
)
PID = os.getpid()  # the trial process is a fork, and has this hook too
struck = False


def hook(event, args):
    global struck
    if os.getpid() != PID or event not in WATCHED:
        return
    if event == "open" and not args[2] & os.O_CREAT:
        return
    line = f"{event} {' '.join(map(str, args[1] if event == 'subprocess.Popen' else args[:2]))}"
    if "__pycache__" in line or not (struck or re.search(PATTERN, line)):
        return
    if ACTION == "kill":
        os.killpg(0, signal.SIGKILL)
    elif event not in ("shutil.rmtree", "subprocess.Popen"):
        struck = True
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def identity(file):
    status = os.stat(file)
    return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}\n"


def fsync(descriptor, real=os.fsync):
    real(descriptor)
    with open(PATTERN, "a") as synced:
        synced.write(identity(descriptor))


def check_synced(event, args):
    if event == "os.rename" and str(args[1]).endswith("/profile.json"):
        draft, synced = Path(args[0]), Path(PATTERN).read_text().splitlines(keepends=True)
        generation = draft.with_name("generations") / str(json.loads(draft.read_text())["live"])
        for path in (draft, generation.parent, generation, *generation.rglob("*")):
            if not path.is_symlink():
                print("SYNCED" if identity(path) in synced else "UNSYNCED", path, file=sys.stderr)


del sys.argv[1:3]
if ACTION == "sync":
    os.fsync = fsync
sys.addaudithook(check_synced if ACTION == "sync" else hook)
main()
