"""Tell dsh which grant the plugin lacks when an access fails. The sandbox does the denying."""

import os
import re
import socket
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from dsh.core.grants import allows

_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}
_LOOPBACK = r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0|None"
_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate"}
_READS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class DenialReporter:
    def __init__(
        self,
        grants: Collection[str],
        code: Sequence[str],
        writable: Sequence[str],
        workspace: str,
        hidden: Collection[str],
        tell: Callable[[str], None],
    ) -> None:
        """Start watching through an audit hook.

        `writable` are the plugin's data and temporary directories, which may lie in the workspace.
        `hidden` are the files of secrets that the sandbox hides from the plugin.
        """
        self._grants, self._tell, self._hidden = grants, tell, {*hidden}
        self._code, self._writable, self._workspace = map(_roots, (code, writable, [workspace]))
        self._probing = threading.local()
        self._has_proxy = "http_proxy" in os.environ
        self._told: set[str] = set()
        sys.addaudithook(self._audit)

    def forget(self) -> None:
        """Forget which denials were reported, so that the next request reports them again."""
        self._told = set()

    def denied(self, grant: str) -> None:
        if not allows(self._grants, grant) and grant not in self._told:
            self._told.add(grant)
            self._tell(grant)

    def failed(self, error: BaseException, text: str) -> None:
        """Infer denials from an error. Variables, `stat` and subprocesses raise no audit event."""
        if isinstance(error, KeyError) and re.fullmatch(r"'[A-Z][A-Z0-9_]*'", str(error)):
            self.denied(f"key={error.args[0]}")
        if re.search("not resolve host|Network is unreachable|name resolution", text):
            self.denied("network")
        if "Read-only file system" in text and self._workspace[0] in text:
            self.denied("write")
        for path in re.findall(r"""(?<![\w:/.])/[^\s'":,()]+""", text)[:5]:
            self._touched(path, writes=False)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event.startswith("socket.") and self._needs_whole_network(event, args):
            self.denied("network")
        is_about_file = (event in _READS or event in _CHANGES) and not isinstance(args[0], int)
        if is_about_file and not getattr(self._probing, "now", False):
            self._touched(os.path.abspath(os.fsdecode(args[0] or ".")), _is_write(event, args))

    def _needs_whole_network(self, event: str, args: tuple[Any, ...]) -> bool:
        """dsh itself notes the hosts of what goes through its proxy, or to the loopback."""
        if event == "socket.__new__":
            return args[1] == socket.AF_INET and not self._has_proxy
        if event in _LOOKUPS:
            return not re.fullmatch(_LOOPBACK, str(args[0]))
        if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
            return not re.fullmatch(_LOOPBACK, str(args[1][0]))
        return False

    def _touched(self, path: str, writes: bool) -> None:
        inside = f"{path}/".startswith
        if writes:
            is_meant = "__pycache__" not in path and not inside(self._writable)
            if inside(self._workspace) and is_meant:
                self.denied("write")
        elif path in self._hidden:
            self.denied(f"read={path}")
        elif not (inside((*self._code, *self._writable, *self._workspace)) or self._can_read(path)):
            self.denied(f"read={path}")  # dsh knows whether there is such a file

    def _can_read(self, path: str) -> bool:
        self._probing.now = True
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except (OSError, ValueError):
            return False
        finally:
            self._probing.now = False
        return True


def _is_write(event: str, args: tuple[Any, ...]) -> bool:
    return event in _CHANGES or (event == "open" and bool(args[2] & _WRITING))


def _roots(directories: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.join(each, "") for each in directories)
