"""The macOS backend: a profile for `sandbox-exec` that denies whatever it does not name."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from dsh import Launch
from dsh.builtin.sandbox.grant import GUARANTEES, Grant
from dsh.builtin.shared.paths import within

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow file-read-metadata process-exec process-fork sysctl-read ipc-posix-sem user-preference-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """(allow network* (remote ip) (local ip))
(allow system-socket)
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent"))"""


class Seatbelt:
    name = "sandbox-exec"
    mechanism: Final = "names"
    guarantees = [
        *GUARANTEES,
        "They have no network, no loopback and no Unix sockets.",
        "This backend has not been tested on a Mac.",
    ]
    enclosed = ["They can tell whether a path exists."]
    advice = ""
    writes_git = grants_hosts = False

    def probe(self) -> None:
        """Nothing to probe: `find` has checked that it works."""

    def loopback(self, stack: ExitStack) -> None:
        return None

    @contextmanager
    def confine(self, command: Launch, grant: Grant) -> Iterator[Launch]:
        rules = []  # the last matching rule decides
        if workspace := grant.workspace:
            leading = {x for path in grant.protected for x in path.parents if within(x, workspace)}
            rules.append(("allow file-write*", "subpath", workspace))
            rules += [("deny file-write*", "subpath", path) for path in grant.protected]
            rules += [("deny file-write-unlink", "literal", path) for path in sorted(leading)]
        for path, readable in grant.reading():
            rules.append((f"{'allow' if readable else 'deny'} file-read*", "subpath", path))
        rules += [("allow file-read* file-write*", "subpath", path) for path in grant.writable()]

        # Paths go in as parameters, so no name can be read as part of the profile.
        lines = [f'({verb} ({kind} (param "P{n}")))' for n, (verb, kind, _) in enumerate(rules)]
        parameters = [f"-DP{n}={path}" for n, (_, _, path) in enumerate(rules)]
        profile = "\n".join([_BASE, *[_NETWORK] * grant.network, *lines])
        yield command._replace(argv=[_PROGRAM, "-p", profile, *parameters, "--", *command.argv])


def find(workspace: Path) -> Seatbelt | None:
    try:
        probe = [_PROGRAM, "-p", f"{_BASE}(allow file-read*)", "/usr/bin/true"]
        subprocess.run(probe, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return Seatbelt()
