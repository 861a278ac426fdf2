"""Run the real dsh, and strike as it is about to do one particular thing.

    python -P saboteur.py kill|full|trace PATTERN DSH-ARGUMENTS...

An audit hook sees each rename, link, directory, write and process start. At the first that matches
PATTERN, `kill` sends SIGKILL to the process group, and `full` fails it and every later write.
"""

import errno
import os
import re
import signal
import sys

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
    if ACTION == "trace":
        print(f"TRACE {line}", file=sys.stderr)
    elif ACTION == "kill":
        os.killpg(0, signal.SIGKILL)
    elif event not in ("shutil.rmtree", "subprocess.Popen"):
        struck = True
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


del sys.argv[1:3]
sys.addaudithook(hook)
main()
