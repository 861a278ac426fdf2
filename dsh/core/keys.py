"""The keys that `dsh keys set` stores, readable by their owner alone."""

from contextlib import suppress
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.secrets import Secret
from dsh.core.storage import locked, read_document, write_document

VERSION = 1


class KeyStore:
    def __init__(self, home: Path) -> None:
        # A directory of its own, so that a sandbox can hide it whole, drafts included.
        self.directory = home / "keys"
        self._path = self.directory / "keys.json"

    def read(self) -> dict[str, str]:
        return dict(read_document(self._path, VERSION)["keys"]) if self._path.exists() else {}

    def secrets(self) -> list[Secret]:
        with suppress(DshError, OSError):  # `read` reports a damaged store when a key is needed
            return [Secret(*each) for each in self.read().items()]
        return []

    def put(self, name: str, value: str | None) -> None:
        """Store a key, or with None remove it."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.directory / "lock"):
            keys = {key: each for key, each in (self.read() | {name: value}).items() if each}
            write_document(self._path, VERSION, {"keys": keys}, mode=0o600)
