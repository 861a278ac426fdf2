"""A plugin's exception as plain data, with the package and line that raised it."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from dsh.core.errors import DshError, describe
from dsh.core.kernel.config_keys import ConfigError
from dsh.profiles.host import SOURCE
from dsh.profiles.packages import Package

_INSTALLED = r".*/(?:site-packages|dist-packages|fallback)/"


class Origin(NamedTuple):
    file: str
    line: int

    def package(self, packages: Iterable[Package]) -> str | None:
        for package in packages:
            roots = (f"{path}/" for path in package.paths if self.file.startswith(f"{path}/"))
            module = self._short().removeprefix(next(roots, "")).replace("/", ".")
            if module.startswith(tuple(f"{name}." for name in package.imports)):
                return package.name
        return None

    def describe(self, packages: Iterable[Package]) -> str:
        place = f"at {self._short()}:{self.line}"
        package = self.package(packages)
        return f"raised by the package {package}, {place}" if package else place

    def _short(self) -> str:
        return re.sub(_INSTALLED, "", self.file)


def origin_of(error: BaseException) -> Origin | None:
    """Return the traceback's last line in a plugin's code, or else in a library of the host."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    foreign = [Origin(*place) for place in places if _is_foreign(place[0])]
    # The host's libraries are seen through the fallback, or were imported before it was entered.
    host = ("/fallback/", f"{SOURCE.parent}/")
    theirs = [each for each in foreign if not any(part in each.file for part in host)]
    return next(reversed(theirs or foreign), None)


def _is_foreign(file: str) -> bool:
    """Whether the file belongs to neither dsh nor the standard library."""
    if not os.path.isabs(file) or file.startswith(f"{SOURCE}/") or "/fallback/dsh/" in file:
        return False
    return bool(re.match(_INSTALLED, file)) or not file.startswith(os.path.dirname(os.__file__))


class Failure(NamedTuple):
    what: str
    hint: str | None = None
    missing: tuple[str, ...] | None = None
    """For an error in the config, the keys that it lacks. None for any other error."""
    origin: Origin | None = None
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        from dsh.core.redaction import redact

        hint = error.hint if isinstance(error, DshError) else None
        missing = error.missing if isinstance(error, ConfigError) else None
        trace = "".join(traceback.format_exception(error))
        # Redact now: only the process that ran the plugin knows its secrets.
        what, hint, trace = redact([describe(error), hint, trace])
        return cls(what, hint, missing, origin_of(error), trace)

    @classmethod
    def from_json(cls, fields: list[Any]) -> Failure:
        what, hint, missing, origin, trace = fields
        keys = None if missing is None else tuple(missing)
        return cls(what, hint, keys, origin and Origin(*origin), trace)

    def describe(self, packages: Iterable[Package]) -> str:
        return f"{self.what} ({self.origin.describe(packages)})" if self.origin else self.what
