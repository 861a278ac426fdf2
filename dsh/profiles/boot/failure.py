"""An exception from a plugin, as plain data that can leave the process that caught it."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from dsh.core.errors import DshError, describe
from dsh.core.kernel.config_keys import ConfigError
from dsh.profiles.boot.origin import Origin, origin_of
from dsh.profiles.metadata.package import Package


class Failure(NamedTuple):
    what: str
    hint: str | None = None
    missing: tuple[str, ...] | None = None
    """Not None when the cause lies in the config: the keys that it lacks."""
    origin: Origin | None = None
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        from dsh.core.redaction import redact

        hint = error.hint if isinstance(error, DshError) else None
        missing = error.missing if isinstance(error, ConfigError) else None
        trace = "".join(traceback.format_exception(error))
        # Here, since only the process that ran the plugin knows its secrets.
        what, hint, trace = redact([describe(error), hint, trace])
        return cls(what, hint, missing, origin_of(error), trace)

    @classmethod
    def from_json(cls, fields: list[Any]) -> Failure:
        what, hint, missing, origin, trace = fields
        keys = None if missing is None else tuple(missing)
        return cls(what, hint, keys, origin and Origin(*origin), trace)

    def describe(self, packages: Iterable[Package]) -> str:
        return f"{self.what} ({self.origin.describe(packages)})" if self.origin else self.what
