"""The approvals that the user has saved for one workspace."""

import os
from collections.abc import Sequence
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import locked, read_document, write_document

VERSION = 1


class SavedApprovals:
    def __init__(self, home: Path, workspace: Path) -> None:
        # A directory of its own, so that a sandbox can hide it whole, drafts included.
        self._directory, self._workspace = home / "approvals", workspace

    def read(self) -> list[str]:
        """Return the phrases. They are read each time, since another dsh may have removed one."""
        try:
            document = read_document(path := self._path(), VERSION)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise DshError(f"{self._path()} cannot be read: {error.strerror}") from error
        allowed = document.get("allowed")
        is_list = isinstance(allowed, list) and all(isinstance(each, str) for each in allowed)
        if not is_list or document.get("workspace") != str(self._workspace):
            raise DshError(f"{path} does not list this workspace's approvals", "delete it")
        return list(document["allowed"])

    def change(self, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self._directory / "lock"):
                allowed = [x for x in dict.fromkeys([*self.read(), *add]) if x not in remove]
                body = {"workspace": str(self._workspace), "allowed": allowed}
                write_document(self._path(), VERSION, body, mode=0o600)
        except OSError as error:
            raise DshError(f"{self._path()} cannot be written: {error.strerror}") from error

    def _path(self) -> Path:
        from hashlib import sha256  # slow to import, and most runs ask nothing

        return self._directory / f"{sha256(os.fsencode(self._workspace)).hexdigest()[:32]}.json"
