"""The `credentials` service: the environment first, then the stored keys."""

import os
from pathlib import Path
from typing import Any

from dsh.core.keys import KeyStore
from dsh.core.redaction import redact, reserve_key


class Credentials:
    def __init__(self, home: Path) -> None:
        self._store = KeyStore(home)

    def get(self, name: str) -> str | None:
        """Return the key, stripped of white space from pasting, or None."""
        reserve_key(name)
        return os.environ.get(name, "").strip() or self._store.read().get(name, "").strip() or None

    def redact(self, value: Any) -> Any:
        """Return text or JSON with each secret replaced by `[redacted: NAME]`."""
        return redact(value)
