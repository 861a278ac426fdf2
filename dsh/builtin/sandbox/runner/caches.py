"""A workspace's private caches, which its confined commands fill in the place of the user's.

A cache holds code, so the user's own tools must never use one that a command could write.
"""

import hashlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.protected.toolchains import is_fixed, places
from dsh.builtin.shared.disk import parent_of
from dsh.builtin.shared.paths import entries, within

KEPT_SECONDS = 30 * 24 * 3600
# Most tools follow XDG_CACHE_HOME. The others have a setting that beats it, or do not on macOS.
_DIRECTORIES = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",  # uvx takes a lock there
    "UV_TOOL_BIN_DIR": "uv-bin",
    "PIP_CACHE_DIR": "pip",
    "PRE_COMMIT_HOME": "pre-commit",
    "CONDA_PKGS_DIRS": "conda",
    "npm_config_cache": "npm",
    "npm_config_devdir": "node-gyp",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
}
# What the user has installed under XDG_CACHE_HOME, and so must still be found there.
_INSTALLED = {
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "COREPACK_HOME": "node/corepack",
    "POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs",
    "HF_HOME": "huggingface",
}


class Downloads(NamedTuple):
    """A tool's downloads, which a project builds from, or whose place it records."""

    home: str
    """Where the tool keeps them, for `places`. The first entry counts."""
    parts: tuple[str, ...]
    variables: dict[str, str]
    """What moves them, with {} for the directory that holds the parts."""


_DOWNLOADS = {
    "cargo": Downloads("$CARGO_HOME", ("registry", "git"), {"CARGO_HOME": "{}"}),
    "go": Downloads("$GOPATH", ("pkg",), {"GOPATH": "{}", "GOMODCACHE": "{}/pkg/mod"}),
    "maven": Downloads(".m2", ("repository",), {"MAVEN_OPTS": "-Dmaven.repo.local={}/repository"}),
    "pnpm": Downloads(
        "$PNPM_HOME $XDG_DATA_HOME/pnpm",
        ("store",),
        {"npm_config_store_dir": "{}/store", "pnpm_config_store_dir": "{}/store"},
    ),
}


class PrivateCaches:
    def __init__(self, dsh_home: Path, workspace: Path, plugin: str = "") -> None:
        """A `plugin` gets caches apart, so that no command can leave code there for it to run."""
        self._all, self._workspace = dsh_home.resolve() / "tool-caches", workspace.resolve()
        key = os.fsencode(self._workspace) + (b"\0" + plugin.encode() if plugin else b"")
        self._own = self._all / hashlib.sha256(key).hexdigest()[:16]
        self._is_swept = False

    def added_to(
        self, grant: Grant, can_mount: bool, may_download: bool, uses_pnpm: bool
    ) -> tuple[Grant, dict[str, str]]:
        """Return the grant with the caches, and the variables that lead tools to them."""
        # A command that may not change the workspace must not leave code for one that may.
        own = self._opened() if grant.workspace else []
        cache = own[0] if own else grant.temp / ".cache"
        variables = {name: str(cache / each) for name, each in _DIRECTORIES.items()}
        variables |= dict(_installed(grant))
        moved: dict[Path, Path] = {}
        for name, tool in _DOWNLOADS.items():
            home = next(places(tool.home))
            mounts = self._mounts(name, home, grant) if can_mount and own else {}
            private = [*mounts.values()] or [cache / name / part for part in tool.parts]
            if name == "pnpm":  # it writes to its store even with no network
                is_private = uses_pnpm
            else:  # until a command downloads, the user's own downloads serve, read-only
                has_own = any(os.path.isdir(home / part) for part in tool.parts)
                is_private = may_download or not has_own or any(map(entries, private))
            if is_private:
                top = home if mounts else cache / name
                variables |= {x: value.format(top) for x, value in tool.variables.items()}
                moved |= mounts
        for source in moved.values():
            source.mkdir(exist_ok=True)
        if variables.get("CARGO_HOME") == str(cache / "cargo"):
            self._link_cargo_config(cache / "cargo")
        grant = grant._replace(opened=[*grant.opened, *own], own=[*grant.own, *own], moved=moved)
        return grant, variables

    def _opened(self) -> list[Path]:
        """Mark the caches as used, and return the directory that commands write, if any."""
        try:
            self._all.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._own / "cache").mkdir(parents=True, exist_ok=True)
            os.utime(self._own)
        except OSError:  # such as a full disk
            return []
        if not self._is_swept and (unused := list(filter(_is_unused, entries(self._all)))):
            threading.Thread(target=_remove, args=unused, daemon=True).start()
        self._is_swept = True
        return [self._own / "cache"]

    def _mounts(self, name: str, home: Path, grant: Grant) -> dict[Path, Path]:
        """Map a tool's directories to the private ones to mount there, if that can be done.

        With the same paths inside and outside, cargo does not rebuild every dependency in turn,
        and pnpm accepts a node_modules from the other side. The private ones lie beside `cache`,
        where no command can swap one for a link.
        """
        if not os.path.isdir(home):
            return {}
        mounts = {}
        for part in _DOWNLOADS[name].parts:
            usual = Path(os.path.realpath(home / part))
            # No mount point can be made in a read-only directory.
            is_blocked = not os.path.isdir(usual) and grant.readable()(usual.parent)
            if is_blocked or not is_fixed(home / part, self._workspace):
                return {}
            mounts[usual] = self._own / f"{name}-{part}"
        return mounts

    def _link_cargo_config(self, private: Path) -> None:
        home = next(places("$CARGO_HOME"))
        # Cargo also reads `.cargo` above a project, and would take each list there twice.
        is_above = home.name == ".cargo" and within(self._workspace, home.parent.resolve())
        for name in () if is_above else ("config.toml", "config"):
            if os.path.isfile(home / name):
                with suppress(OSError), parent_of(private / name, create=True) as parent:
                    os.symlink(home / name, name, dir_fd=parent)


def _installed(grant: Grant) -> Iterator[tuple[str, str]]:
    theirs = next(places("$XDG_CACHE_HOME"))
    for name, each in _INSTALLED.items():
        is_there = name not in os.environ and os.path.isdir(theirs / each)
        if is_there and grant.readable()((theirs / each).resolve()):
            yield name, str(theirs / each)


def _is_unused(cache: Path) -> bool:
    with suppress(OSError):
        return cache.suffix == ".trash" or time.time() - cache.lstat().st_mtime > KEPT_SECONDS
    return False


def _remove(*caches: Path) -> None:
    for cache in caches:
        with suppress(OSError):
            # Under a new name, so that no command starts with half a cache.
            trash = cache.rename(cache.with_name(f"{os.urandom(8).hex()}.trash"))
            for _, _, _, directory in os.fwalk(trash):
                os.fchmod(directory, stat.S_IRWXU)  # Go makes its modules read-only
            shutil.rmtree(trash)
