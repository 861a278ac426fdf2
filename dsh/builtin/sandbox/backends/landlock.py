"""The Landlock backend: the command restricts itself between fork and exec. It needs no program."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

from dsh import Launch
from dsh.builtin.sandbox.grant import GUARANTEES, Grant
from dsh.builtin.sandbox.network.variables import with_proxy
from dsh.builtin.sandbox.syscalls import metadata, seccomp
from dsh.builtin.sandbox.syscalls.broker import git_handlers, install_filter, run_broker
from dsh.builtin.sandbox.syscalls.linux import checked, libc, syscall
from dsh.builtin.sandbox.syscalls.sockets import Sockets
from dsh.builtin.shared.paths import carve, within

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 3, 1 << 13, 1 << 14
_REMOVE_AND_MAKE, _MAKE_DEVICE = 0x1FF << 4, 1 << 6 | 1 << 11
_SCOPE_SIGNAL, _PATH_BENEATH, _ASK_VERSION = 2, 1, 1
_CAPABILITIES_V3, _DAC_OVERRIDE = 0x20080522, 1 << 1
# The rest of /dev holds the user's terminals and, for root, the disks.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Where tools such as Vite, Babel and tsc write in node_modules.
_NODE_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")


class Landlock:
    name = "landlock"
    mechanism: Final = "rules"
    advice = (
        "Landlock cannot carve a path out, so in a directory that holds a protected one (such as "
        "a repository's top level) commands cannot create, remove or rename entries, though the "
        "write and edit tools work there. It also denies loopback. Installing bubblewrap lifts "
        "both."
    )
    writes_git, is_reusable = True, False

    def __init__(self, abi: int, workspace: Path) -> None:
        self._abi, self._workspace, self._sockets = abi, workspace, Sockets()
        self.grants_hosts = self._sockets.works
        self._rights = _READ_FILE | _WRITE_FILE | _REMOVE_AND_MAKE
        self._rights |= (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
        signals = "nor signal them" if abi >= 6 else "but on this kernel can signal them"
        self.guarantees = [
            *GUARANTEES,
            "They have no network but granted hosts, no loopback, and none of the machine's Unix "
            "sockets.",
            f"They cannot read other processes' memory or environment, {signals}.",
        ]
        self.enclosed = [
            "They can tell whether a path exists, and read other processes' command lines"
            + ("." if abi >= 6 else "; on this kernel they can also signal them.")
        ]

    @contextmanager
    def confine(self, command: Launch, grant: Grant) -> Iterator[Launch]:
        if grant.workspace:
            _make_node_caches(grant)
        tops = filter(None, [grant.workspace, *grant.writable()])
        inside = {top: {x for x in grant.protected if within(x, top)} for top in tops}
        writable = [path for top, protected in inside.items() for path in carve(top, protected)]
        # Root often works in a checkout that another user owns. Landlock binds it all the same.
        kept = _DAC_OVERRIDE if os.geteuid() == 0 else 0

        unix = grant.own_sockets and self._sockets.works
        program = seccomp.compile_filter(self._rules(grant, unix))

        with ExitStack() as stack:
            ruleset = stack.enter_context(self._ruleset(writable, grant))
            handlers = git_handlers(grant, self._workspace, stack)
            handlers.append(metadata.handler(writable))
            if self._sockets.works:
                handlers += self._sockets.handlers(grant, False, stack)
            install_broker = stack.enter_context(run_broker(handlers))

            def restrict() -> None:
                install_broker()
                install_filter(program)
                version = struct.pack("Ii", _CAPABILITIES_V3, 0)
                if libc.capset(version, struct.pack("6I", kept, kept, 0, 0, 0, 0)):
                    checked(libc.capset(version, bytes(24)))
                syscall(_RESTRICT_SELF, ruleset, 0)

            yield command._replace(env=with_proxy(command.env, grant.gateway), before_exec=restrict)

    def probe(self) -> None:
        """Nothing to probe: `find` has checked that it works."""

    def loopback(self, stack: ExitStack) -> None:
        return None

    def _rules(self, grant: Grant, unix: bool) -> list[seccomp.Rule]:
        rules = seccomp.tcp_clients() if grant.gateway else []
        rules += seccomp.isolation(seccomp.INTERNET if grant.network else (), unix)
        if self._abi < 3:  # Landlock does not see truncation yet
            mask = os.O_ACCMODE | os.O_TRUNC
            for call, flags in (("open", 1), ("openat", 2)):
                rules += [
                    seccomp.Rule(call, seccomp.DENY, flags, unwritable | os.O_TRUNC, mask)
                    for unwritable in (os.O_RDONLY, os.O_ACCMODE)
                ]
            rules.append(seccomp.Rule("truncate", seccomp.DENY))
            rules.append(seccomp.Rule("openat2", seccomp.ABSENT))
        return rules

    @contextmanager
    def _ruleset(self, writable: list[Path], grant: Grant) -> Iterator[int]:
        rights = self._rights | _READ_DIR
        attributes = struct.pack("QQQ", rights, 0, _SCOPE_SIGNAL if self._abi >= 6 else 0)
        ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0)
        try:
            for path in _readable(grant):
                _allow(ruleset, path, _READ_FILE | _READ_DIR)
            # Allow listing the whole tree, or a workspace with a hidden path could not be listed.
            for path in (path for path, is_readable in grant.reading() if is_readable):
                _allow(ruleset, path, _READ_DIR)
            for path in [*writable, *(Path("/dev", name) for name in _DEVICES)]:
                _allow(ruleset, path, rights & ~_MAKE_DEVICE)
            yield ruleset
        finally:
            os.close(ruleset)


def _make_node_caches(grant: Grant) -> None:
    """Create node's cache directories, which a command cannot create beside protected packages."""
    for modules in {path.parent for path in grant.protected if path.parent.name == "node_modules"}:
        for name in _NODE_CACHES:
            with suppress(OSError):
                (modules / name).mkdir()


def _readable(grant: Grant) -> Iterator[Path]:
    rules = grant.reading()
    hidden = {Path("/dev"), *(path for path, is_readable in rules if not is_readable)}
    yield Path("/proc")  # Landlock itself keeps other processes' memory and environment private
    for path in (path for path, is_readable in rules if is_readable and path != Path("/dev")):
        yield from carve(path, {each for each in hidden if path in each.parents}, grant.sealed)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return  # gone since it was listed, or out of the user's reach anyway
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _READ_FILE | _WRITE_FILE | _TRUNCATE
        if rights:
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def find(workspace: Path) -> Landlock | None:
    if not seccomp.supported():
        return None
    try:
        return Landlock(syscall(_CREATE_RULESET, 0, 0, _ASK_VERSION), workspace)
    except OSError:
        return None
