"""The macOS backend: a profile for `sandbox-exec` that denies whatever it does not name.

It has never run on a Mac. The tests check only the profile's text and the proxy's port.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple

from dsh import Host, Launch, ToolError
from dsh.builtin.sandbox.grant import GUARANTEES, Grant
from dsh.builtin.sandbox.network.variables import with_proxy
from dsh.builtin.shared.paths import within

_PROGRAM = "/usr/bin/sandbox-exec"
# For one operation, the last rule that matches decides. A rule that names an operation, such as
# file-read-metadata, outranks any rule for its family, such as file-read*.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-map-executable ipc-posix-sem sysctl-read)
(allow signal process-info* (target same-sandbox))
; These hold other processes' arguments and environment.
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
; Java and V8 ask about the processor by writing.
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading.
(deny system-fcntl (fcntl-command 80 110))
; Users and groups, and the user's temporary directory, without which Apple's git does not start.
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper"))
; Resolving a path examines each directory on the way, and the loader opens the root.
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* (subpath "/private/var/select") (subpath "/private/var/db/dyld"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
; Only pseudo-terminals that the command opens have the extension. The user's do not.
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl
  (literal "/dev/ptmx")
  (require-all (extension "com.apple.sandbox.pty") (regex #"^/dev/ttys[0-9]+$")))"""
# Go, pip and Apple's libraries have this service check a server's certificate.
_CERTIFICATES = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
_NETWORK = """(allow network* (remote ip) (local ip))
(allow system-socket)
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow file-read* (literal "/private/var/run/resolv.conf"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd"))"""
_USER_TEMP_DIR, _USER_CACHE_DIR = 65537, 65538  # for confstr; Python has no names for them


class Rule(NamedTuple):
    action: str
    path: Path
    match: str = "subpath"


class Seatbelt:
    name = "sandbox-exec"
    mechanism: Final = "names"
    guarantees = [
        *GUARANTEES,
        "They have no network but granted hosts, no loopback and no Unix sockets.",
        "This backend has not been tested on a Mac.",
    ]
    enclosed = ["They can tell whether a path exists."]
    advice = ""
    writes_git, grants_hosts, is_reusable = False, True, False

    def probe(self) -> None:
        """Nothing to probe: `find` has checked that it works."""

    def loopback(self, stack: ExitStack) -> None:
        return None

    @contextmanager
    def confine(self, command: Launch, grant: Grant) -> Iterator[Launch]:
        if grant.git:
            raise ToolError(f"{self.name} cannot grant gitWrite; use outsideSandbox", "DENIED")
        # mktemp and xcrun ignore $TMPDIR, and ask the system for the user's directories. With
        # this variable, it answers with a subdirectory, which no unconfined program uses.
        env = {**command.env, "DIRHELPER_USER_DIR_SUFFIX": grant.temp.name}
        scratch = [each / grant.temp.name for each in _user_directories()]
        rules = [*_reading(grant), *(Rule("allow file-read*", each) for each in scratch)]
        rules += _writing(grant._replace(own=[*grant.own, *scratch]))
        # Paths go in as parameters, so no name can be read as part of the profile.
        lines = [f'({x.action} ({x.match} (param "P{n}")))' for n, x in enumerate(rules)]
        parameters = [f"-DP{n}={rule.path}" for n, rule in enumerate(rules)]
        with ExitStack() as stack:
            if grant.network:
                lines += [_NETWORK, _CERTIFICATES]
            elif grant.gateway:
                proxy = stack.enter_context(grant.gateway).listen()
                env = with_proxy(env, grant.gateway, proxy)
                lines += _loopback_ports([proxy, *grant.gateway.hosts])
                lines += [_CERTIFICATES] if grant.gateway.hosts else []
            argv = [_PROGRAM, "-p", "\n".join([_BASE, *lines]), *parameters, "--", *command.argv]
            yield command._replace(argv=argv, env=env)


def _reading(grant: Grant) -> Iterator[Rule]:
    for path, is_readable in grant.reading():
        yield Rule("allow file-read*" if is_readable else "deny file-read*", path)


def _writing(grant: Grant) -> Iterator[Rule]:
    tops = [*filter(None, [grant.workspace]), *grant.writable()]
    hidden = [path for path, is_readable in grant.reading() if not is_readable]
    kept = [x for x in (*grant.protected, *hidden) if any(within(x, top) for top in tops)]
    ways = dict.fromkeys(tops, True) | dict.fromkeys(kept, False)
    for path, is_writable in sorted(ways.items()):  # outermost first, so that the nearest decides
        yield Rule("allow file-write*" if is_writable else "deny file-write*", path)
    # Rules go by names, so renaming a directory would take what it holds out of their reach.
    leading = {x for path in kept for x in path.parents if any(within(x, top) for top in tops)}
    for path in sorted({*leading, *tops}):
        yield Rule("deny file-write-unlink", path, "literal")


def _user_directories() -> Iterator[Path]:
    for name in (_USER_TEMP_DIR, _USER_CACHE_DIR):
        with suppress(OSError):
            if directory := os.confstr(name):
                yield Path(directory).resolve()


def _loopback_ports(hosts: list[Host]) -> Iterator[str]:
    """Allow connections to granted ports of this machine. A profile can name no other address."""
    for host in hosts:
        if host.name in ("127.0.0.1", "::1"):
            for port in [host.port] if host.port else [80, 443]:
                yield f'(allow network-outbound (remote tcp "localhost:{port}"))'


def find(workspace: Path) -> Seatbelt | None:
    try:
        probe = [_PROGRAM, "-p", f"{_BASE}(allow file-read*)", "/usr/bin/true"]
        subprocess.run(probe, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return Seatbelt()
