"""Run dsh with each of the rights that decide how a trial is kept from the home."""

import functools
import subprocess

_ORDINARY = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000"]
RIGHTS = {
    "as it is": [],
    "ordinary user": _ORDINARY,
    "no namespaces": [*_ORDINARY, "--disable-userns"],
}


@functools.cache
def available(rights):
    try:
        return subprocess.run([*RIGHTS[rights], "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
