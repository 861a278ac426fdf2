"""Run the bundled uv, with the user's network settings and none of their project's."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import without_passwords
from dsh.core.terminal import show
from dsh.profiles.manifest import Indexes

# Which uv variables pass: how to reach an index, and where to cache. The rest (UV_PYTHON,
# UV_OVERRIDE, UV_LINK_MODE, ...) are about the user's own projects.
_PASSED = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NO_INDEX"),
    *("UV_HTTP_", "UV_REQUEST_TIMEOUT", "UV_CONCURRENT_", "UV_OFFLINE", "UV_EXCLUDE_NEWER"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_TLS_", "UV_INSECURE_HOST", "UV_NO_PROGRESS"),
    *("UV_KEYRING_PROVIDER", "UV_CREDENTIALS_DIR", "UV_NO_BUILD_PACKAGE"),
    *("UV_CACHE_DIR", "UV_NO_CACHE", "UV_CONFIG_FILE", "UV_NO_CONFIG"),
)
_DROPPED = ("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")
_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "SSL_CERT_FILE", "SSL_CLIENT_CERT")


class UvError(DshError):
    def __init__(self, doing: str, output: str) -> None:
        super().__init__(f"{doing}:\n{indent(output)}" if output else f"{doing}; see uv's output")
        self.output = output


def indent(text: str) -> str:
    return "\n".join(f"  {line}".rstrip() for line in text.strip().splitlines())


def progress(text: str) -> None:
    if sys.stderr.isatty():
        show(text)


class Uv(NamedTuple):
    directory: Path
    """Where uv runs: not in the user's project, whose settings it would obey."""
    indexes: Indexes = Indexes()
    offline: bool = False
    no_build: bool = False
    lock: int | None = None
    """The profile's lock, which an installing uv shares, lest it outlive a killed dsh."""
    variables: Mapping[str, str] = {}
    """For the build backends that uv starts."""
    preload: Sequence[str] = ()
    """Modules that the next step needs, to import while waiting for uv."""

    def run(self, doing: str, *words: str | Path, watch: bool = False, lock: bool = False) -> None:
        """`doing` opens the error. With `watch`, a terminal sees uv's own progress."""
        from uv import find_uv_bin

        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "uv.toml").touch()  # ends uv's search through the parent directories
        flags = ["--no-python-downloads", *["--offline"] * self.offline]
        live = watch and sys.stderr.isatty()
        with subprocess.Popen(
            [find_uv_bin(), *flags, *([] if live else ["--color=never"]), *words],
            cwd=self.directory,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=None if live else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            pass_fds=[self.lock] if lock and self.lock is not None else [],
        ) as process:
            try:
                for module in self.preload:
                    import_module(module)
                output = process.communicate()[1]
            finally:
                process.kill()
        if process.returncode:
            raise UvError(doing, without_passwords(output or ""))

    def _environment(self) -> dict[str, str]:
        variables = {
            name: os.path.abspath(value) if name in _PATHS and value else value
            for name, value in os.environ.items()
            if name.startswith(_PASSED) or not name.startswith(_DROPPED)
        }
        # The same source then gives the same wheel, so adding it again changes nothing.
        variables |= {"SOURCE_DATE_EPOCH": "315532800", "UV_NO_WRAP": "1", **self.variables}

        # Through the environment, which keeps passwords out of the process list.
        def put(name: str, separator: str, ours: Sequence[str]) -> None:
            theirs = map(absolute, filter(None, variables.pop(name, "").split(separator)))
            if locations := _distinct([*ours, *theirs]):
                variables[name] = separator.join(locations)

        put("UV_INDEX", " ", self.indexes.extra)
        put("UV_FIND_LINKS", ",", self.indexes.find_links)
        theirs = absolute(ambient_default())
        if chosen := self.indexes.default or theirs or self.indexes.ambient:
            variables.pop("UV_INDEX_URL", None)
            variables["UV_DEFAULT_INDEX"] = _distinct([chosen, theirs])[0]
        if self.indexes.prerelease:
            variables["UV_PRERELEASE"] = self.indexes.prerelease
        return variables


def with_options(
    uv: Uv,
    index: Sequence[str] = (),
    default_index: str | None = None,
    find_links: Sequence[str] = (),
    prerelease: str | None = None,
    offline: bool = False,
    no_build: bool = False,
) -> Uv:
    """`uv` with the index options of a command line."""
    extra, links = tuple(map(absolute, index)), tuple(map(absolute, find_links))
    indexes = Indexes(extra, absolute(default_index or ""), links, prerelease or "")
    return uv._replace(
        indexes=indexes,
        offline=offline or os.environ.get("UV_OFFLINE") in ("1", "true"),
        no_build=no_build,
    )


def ambient_default() -> str:
    return os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or ""


def absolute(location: str) -> str:
    """An index as a URL, since uv does not run where the user's relative paths start."""
    if not location or "://" in location:
        return location
    return Path(location).expanduser().resolve().as_uri()


def _distinct(locations: Sequence[str]) -> list[str]:
    """One of each, in order, in the spelling that carries credentials if any does."""
    found: dict[str, str] = {}
    for location in locations:
        bare = without_passwords(location)
        if bare != location or bare.rstrip("/") not in found:
            found[bare.rstrip("/")] = location
    return list(found.values())
