"""Fork a trial's process and talk to it: a pickled request goes in, and JSON lines come out."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import select
import signal
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from dsh.plugin_manager.trial.filesystem import TrialFilesystem
from dsh.profiles.boot.step import MountStep

if TYPE_CHECKING:  # the fork comes before these are imported
    from dsh.core.kernel.sides import ProjectFacts
    from dsh.profiles.host import Host

# macOS aborts a forked process that uses its frameworks, as asking for the system's proxies does.
MUST_EXEC = sys.platform == "darwin"
_AFTER_EXEC = """
import os, sys
requests, report, sys.path[:] = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
try:
    from dsh.plugin_manager.trial.child import serve
    for descriptor in (requests, report):
        os.set_inheritable(descriptor, False)
    serve(requests, report)
finally:
    os._exit(1)
"""


class TrialOptions(NamedTuple):
    libraries: bool = True
    """Also load the host's libraries, which import some of the profile's if they find them."""
    sandbox: bool = False
    """Describe the sandbox, and start every isolated plugin."""
    is_staged: bool = False
    """No other process uses this generation."""
    describe: Collection[str] = ()
    """The rows for which to report the config's schema."""
    mount: bool = True
    """If false, the plugins are only imported."""


class TrialRequest(NamedTuple):
    filesystem: TrialFilesystem
    real_home: Path
    steps: list[MountStep]
    editable_paths: list[str]
    trusted_paths: tuple[Path, ...]
    profile_names: set[str]
    """The name of the profile's directory, with and without links followed."""
    data: Path
    project: ProjectFacts
    bundles: dict[str, list[Path]]
    disabled: frozenset[str]
    options: TrialOptions

    @property
    def stack_file(self) -> Path:
        """The file to which the process dumps its stack if it crashes or hangs."""
        return self.filesystem.scratch / "stack"


class Facts(NamedTuple):
    """What the trial's process finds once it has mounted the rows."""

    services: Mapping[str, str] = {}
    """The owner of each name, as in the next three fields."""
    tools: Mapping[str, str] = {}
    routes: Mapping[str, str] = {}
    fallback_routes: Sequence[str] = ()
    """The routes that are served too, but that any plugin may take."""
    commands: Mapping[str, str] = {}
    injects: Mapping[str, Sequence[str]] = {}
    """The services that each row injects. A row whose import failed is absent."""
    marks: Mapping[str, Any] = {}
    """By row, the `Marks` of its plugin as JSON. An isolated row's marks come in its schema."""
    guards: Mapping[str, str] = {}
    """The plugins of dsh that are marked as a whole, each with the meaning of its mark."""
    records: Mapping[str, str] = {}
    """By path, the new cache files of isolated rows, to be written if the trial passes."""
    left_out: Sequence[str] = ()
    clashes: Sequence[str] = ()
    """The names that a project's row and one of the user's both claimed."""
    sandbox: tuple[str | None, list[str]] | None = None
    """Its backend and its guarantees."""
    sandbox_trouble: tuple[str, str] | None = None
    """A message and a hint."""

    @property
    def served_routes(self) -> list[str]:
        return [*self.routes, *self.fallback_routes]

    def registered(self) -> Iterator[tuple[str, str, str]]:
        """Yield the kind, the name and the owner of everything that was registered."""
        owners = (self.tools, self.routes, self.services, self.commands)
        for kind, names in zip(("tool", "route", "service", "command"), owners, strict=True):
            yield from ((kind, name, owner) for name, owner in names.items())


class TrialProcess:
    """A process for one trial. It is forked early, and imports the runtime while uv runs."""

    def __init__(self) -> None:
        (their_requests, requests), (self._report, their_report) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            _become_child(their_requests, their_report)
        os.close(their_requests)
        os.close(their_report)
        self._requests = open(requests, "wb")  # noqa: SIM115  (closing it ends the child)
        self._status: int | None = None
        self.used = self._is_prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self, host: Host) -> Self:
        """Make the child import the host's plugins. Call this before `run`."""
        if not (self.used or self._is_prepared):
            self._send(host)
        self._is_prepared = True
        return self

    def run(self, request: TrialRequest, seconds: float) -> Iterator[list[Any]]:
        """Yield the child's messages. If it ends or hangs, the last one is `["stopped", why]`."""
        self.used = True
        self._send(request)
        homes = str(request.filesystem.home), str(request.real_home)  # never show a copy's path
        pending = b""
        while select.select([self._report], [], [], seconds)[0]:
            if not (data := os.read(self._report, 65536)):
                status = self.stop()
                how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
                yield ["stopped", f"it ended the process ({how})"]
                return
            *lines, pending = (pending + data).split(b"\n")
            for message in (json.loads(line.decode().replace(*homes)) for line in lines):
                if message == ["done"]:
                    return
                yield message
        os.kill(self._pid, signal.SIGUSR1)  # the child dumps its stack, and ends
        select.select([self._report], [], [], 1)
        yield ["stopped", f"it hangs (no progress in {seconds:g} s; DSH_TRIAL_TIMEOUT sets this)"]

    def stop(self) -> int:
        """End the child, and whatever its plugins started. Returns its exit status."""
        self.used = True
        if self._status is None:
            for kill in (os.kill, os.killpg):  # it may not have a group of its own yet
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(self._pid, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            os.close(self._report)
            with contextlib.suppress(BrokenPipeError):
                self._requests.close()
        return self._status

    def _send(self, message: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._requests)
            self._requests.flush()


@cache
def first_process() -> TrialProcess:
    """Return the process for this command's first trial. The first call forks it."""
    return TrialProcess()


def _become_child(requests: int, report: int) -> NoReturn:
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        # Close inherited files, above all the profile's lock, which must end with the parent.
        for descriptor in {*map(int, os.listdir("/dev/fd"))} - {0, 1, 2, requests, report}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        if MUST_EXEC:
            for descriptor in (requests, report):
                os.set_inheritable(descriptor, True)
            # -P keeps the workspace's files from being imported in the place of Python's.
            python = [sys.executable, "-P", "-c", _AFTER_EXEC]
            os.execv(sys.executable, [*python, str(requests), str(report), *sys.path])
        from dsh.plugin_manager.trial.child import serve

        serve(requests, report)
    finally:
        os._exit(1)  # never run the parent's clean-up
