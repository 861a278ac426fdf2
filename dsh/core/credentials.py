"""The `credentials` service: the environment first, then the stored keys."""

import os
from pathlib import Path

from dsh.core.keys import KeyStore


class Credentials:
    def __init__(self, home: Path) -> None:
        self._store = KeyStore(home)
        self.asked: set[str] = set()
        """The names that were asked for: secrets, whatever they look like."""

    @property
    def directory(self) -> Path:
        """Where stored keys lie: no tool may read it."""
        return self._store.directory

    def get(self, name: str) -> str | None:
        """The key, without the white space that pasting adds, or None."""
        self.asked.add(name)
        return os.environ.get(name, "").strip() or self._store.read().get(name, "").strip() or None
