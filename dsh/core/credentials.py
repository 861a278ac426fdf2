"""The `credentials` service: the environment first, then the stored keys."""

import contextlib
import os
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.keys import KeyStore

# Anything shorter is a stand-in, such as `ollama` or `EMPTY`, and hiding it would garble results.
MIN_KEY_LENGTH = 8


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

    def redact(self, value: Any) -> Any:
        """Text or JSON with `[redacted: NAME]` in the place of each key that dsh knows."""
        names = self.asked.union(name for name in os.environ if name.endswith("API_KEY"))
        known = [(name, os.environ.get(name, "")) for name in sorted(names)]
        with contextlib.suppress(DshError, OSError):  # `get` reports a store that cannot be read
            known += self._store.read().items()
        marks = {key.strip(): f"[redacted: {name}]" for name, key in known}
        for key in sorted(marks, key=len, reverse=True):  # one may be a part of another
            if len(key) >= MIN_KEY_LENGTH:
                value = _replaced(value, key, marks[key])
        return value


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, dict):
        return {key.replace(old, new): _replaced(each, old, new) for key, each in value.items()}
    return [_replaced(each, old, new) for each in value] if isinstance(value, list) else value
