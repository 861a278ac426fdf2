"""The `credentials` service: the environment, then the stored keys, then plain settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsh.core.keys import KeyStore
from dsh.core.redaction import redact, reserve_key


class Credentials:
    def __init__(self, home: Path, settings: Mapping[str, str] | None = None) -> None:
        """`settings` are values that the user gave as no secret, and so are not redacted."""
        self._store, self._settings = KeyStore(home), settings or {}

    def get(self, name: str) -> str | None:
        """Return the key, stripped of white space from pasting, or None."""
        reserve_key(name)
        return self._find(name)

    def has(self, name: str) -> bool:
        """Whether there is such a key. Unlike `get`, this does not withhold it from `passEnv`."""
        return self._find(name) is not None

    def _find(self, name: str) -> str | None:
        key = os.environ.get(name, "").strip() or self._store.read().get(name, "").strip()
        return key or self._settings.get(name) or None

    def redact(self, value: Any) -> Any:
        """Return text or JSON with each secret replaced by `[redacted: NAME]`."""
        return redact(value)
