"""The keys that `dsh keys set` stores and the logins of plugins, readable by their owner alone."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.secrets import Secret
from dsh.core.storage import locked, read_document, write_document

VERSION = 1


class KeyStore:
    def __init__(self, home: Path) -> None:
        # A directory of its own, so that a sandbox can hide it whole, drafts included.
        self.directory = home / "keys"
        self._path = self.directory / "keys.json"
        self._logins = Logins(home)

    def read(self) -> dict[str, str]:
        return dict(read_document(self._path, VERSION)["keys"]) if self._path.exists() else {}

    def secrets(self) -> list[Secret]:
        found: list[Secret] = []
        with suppress(DshError, OSError):  # `read` reports a damaged store when a key is needed
            found += [Secret(*each) for each in self.read().items()]
        with suppress(DshError, OSError):
            found += self._logins.secrets()
        return found

    def put(self, name: str, value: str | None) -> None:
        """Store a key, or with None remove it."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.directory / "lock"):
            keys = {key: each for key, each in (self.read() | {name: value}).items() if each}
            write_document(self._path, VERSION, {"keys": keys}, mode=0o600)


class Logins:
    """Tokens that a plugin gets and renews itself, such as OAuth's.

    They are hidden and redacted as keys are. But no variable, placeholder or grant can name one,
    so a config cannot have one sent elsewhere.
    """

    def __init__(self, home: Path) -> None:
        self._path = home / "keys" / "logins.json"

    def read(self) -> dict[str, str]:
        return {name: each["value"] for name, each in self._entries().items()}

    def secrets(self) -> list[Secret]:
        return [Secret(*x) for each in self._entries().values() for x in each["secrets"].items()]

    def replace(
        self, name: str, expected: str | None, value: str | None, secrets: Mapping[str, str]
    ) -> bool:
        """Store `value` if `expected` is still stored, and say whether it was. None is no value.

        `secrets` are the parts of `value` to redact, by the names for their marks.
        """
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self._path.with_name("lock")):
            entries = self._entries()
            if entries.pop(name, {}).get("value") != expected:
                return False
            if value is not None:
                entries[name] = {"value": value, "secrets": dict(secrets)}
            write_document(self._path, VERSION, {"logins": entries}, mode=0o600)
        return True

    def _entries(self) -> dict[str, Any]:
        if not os.path.exists(self._path):  # Path.exists raises where a sandbox denies the path
            return {}
        return dict(read_document(self._path, VERSION).get("logins", {}))
