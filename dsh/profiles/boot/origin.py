"""Say whose code an exception came from."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Iterable
from typing import NamedTuple

from dsh.profiles.host.host import SOURCE
from dsh.profiles.metadata.package import Package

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
    """The last line of a profile's code that the error passed through; else of a host library."""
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
    """Neither dsh nor the standard library."""
    if not os.path.isabs(file) or file.startswith(f"{SOURCE}/") or "/fallback/dsh/" in file:
        return False
    return bool(re.match(_INSTALLED, file)) or not file.startswith(os.path.dirname(os.__file__))
