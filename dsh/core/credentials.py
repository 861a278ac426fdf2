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
        """The key, without the white space that pasting adds, or None."""
        reserve_key(name)
        return os.environ.get(name, "").strip() or self._store.read().get(name, "").strip() or None

    def redact(self, value: Any) -> Any:
        """Text or JSON with `[redacted: NAME]` in the place of each secret."""
        return redact(value)
