"""What tools may touch, and how commands are held to that. This package has two rows.

| `permissions/` | The row `permissions`: decides what a call may do, and gives it a `Grant` |
| `runner/`      | The row `sandbox`: runs a program with that grant                         |
| `protected/`   | Finds the paths to hide or to keep read-only                              |
| `backends/`    | Enforces a grant with bubblewrap, Landlock or sandbox-exec                |
| `syscalls/`    | Filters the system calls that the Linux backends do not confine           |
| `network/`     | The proxy through which a confined process reaches its hosts              |
| `git_writes/`  | Makes git's writes for a command that has `gitWrite`                      |
"""

from dsh.builtin.sandbox.permissions.hosts import about_hosts
from dsh.builtin.sandbox.permissions.modes import STRICTEST_FIRST
from dsh.builtin.sandbox.protected.stores import HiddenPaths, credential_stores, logins_of
from dsh.builtin.sandbox.runner import Sandbox
from dsh.builtin.sandbox.runner.environment import withheld_variables

__all__ = [
    "STRICTEST_FIRST",
    "HiddenPaths",
    "Sandbox",
    "about_hosts",
    "credential_stores",
    "logins_of",
    "withheld_variables",
]
