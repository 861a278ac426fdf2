"""The user's uv settings, less the settings that would redirect an install.

Every other setting reaches uv, so a safety setting is obeyed even if dsh has never heard of it.
"""

from __future__ import annotations

import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.proxies import proxy_variables
from dsh.profiles.manifest import Indexes

# These choose another interpreter or directory, change what is resolved or how uv reports it, or
# skip a lock's hashes. A variable is matched by its name as a setting: UV_LINK_MODE as link-mode.
_REDIRECTING = re.compile(
    r"(pip-)?(system-|(no-)?managed-)?python.*|system|break-system-packages|required-version"
    r"|target|prefix|project.*|working-dir.*|venv-.*|link-mode|compile-bytecode|no-editable"
    r"|(override|exclude)(-dependencies)?|dependency-metadata|resolution|universal|no-deps"
    r"|(required-)?environments|(no-)?extra|all-extras|group|upgrade.*|reinstall.*|exact|strict"
    r"|no-sources.*|no-build-isolation.*|(no-)?verify-hashes|generate-hashes|output-file"
    r"|(no-)?emit-.*|no-annotate|annotation-style|no-strip-.*|custom-compile-command"
)

_OTHER_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")

_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "SSL_CERT_FILE", "SSL_CLIENT_CERT", "NETRC")

_LISTS_OF_PATHS = ("UV_CONSTRAINT", "UV_BUILD_CONSTRAINT", "UV_INDEX", "UV_EXTRA_INDEX_URL")

_LOCATIONS = ("url", "index-url", "extra-index-url", "find-links")


class Settings(NamedTuple):
    variables: dict[str, str]
    config: dict[str, Any]
    """The system's uv.toml and the user's, as one."""

    def is_on(self, name: str) -> bool:
        if word := self.variables.get(_variable(name)):
            return _is_true(word)
        return self.config.get("pip", {}).get(name, self.config.get(name)) is True

    def text(self, name: str) -> str:
        in_files = self.config.get("pip", {}).get(name, self.config.get(name))
        return self.variables.get(_variable(name)) or str(in_files or "")

    def listed(self, name: str) -> list[Any]:
        in_files = [*self.config.get("pip", {}).get(name, []), *self.config.get(name, [])]
        return [*self.variables.get(_variable(name), "").split(), *in_files]

    @property
    def ambient(self) -> str:
        """The default index that the environment names."""
        return absolute(
            self.variables.get("UV_DEFAULT_INDEX") or self.variables.get("UV_INDEX_URL")
        )

    @property
    def index_tables(self) -> list[dict[str, Any]]:
        return [each for each in self.listed("index") if isinstance(each, dict)]

    @property
    def indexes(self) -> Indexes:
        """Where uv looks when dsh names no place, with any credentials."""
        tables = [each for each in self.index_tables if "url" in each and not each.get("explicit")]
        defaults = [each["url"] for each in tables if each.get("default")]
        defaults += [each.get("index-url") for each in (self.config.get("pip", {}), self.config)]
        extra = [*self.variables.get("UV_INDEX", "").split(), *self.listed("extra-index-url")]
        links = self.variables.get("UV_FIND_LINKS", "").split(",")
        links += [*self.config.get("pip", {}).get("find-links", [])]
        return Indexes(
            (*extra, *(each["url"] for each in tables if not each.get("default"))),
            self.ambient or next(filter(None, defaults), ""),
            tuple(map(absolute, filter(None, [*links, *self.config.get("find-links", [])]))),
        )


@cache
def user_settings() -> Settings:
    variables = {
        name: value
        for name, value in (os.environ | proxy_variables()).items()
        if name not in _OTHER_ENVIRONMENTS
        and not (name.startswith("UV_") and _REDIRECTING.fullmatch(_setting(name)))
    }
    # uv runs in another directory, so relative paths must become absolute.
    variables |= {name: os.path.abspath(variables[name]) for name in _PATHS if variables.get(name)}
    for name in variables.keys() & _LISTS_OF_PATHS:
        variables[name] = " ".join(map(absolute, variables[name].split()))
    config: dict[str, Any] = {}
    for file in _config_files(variables):
        config = _merged(config, _read(file))
    variables.pop("UV_CONFIG_FILE", None)
    if config.pop("no-cache", False) is True:  # as a variable, one run of uv can turn it off
        variables["UV_NO_CACHE"] = "1"
    return Settings(variables, config)


def absolute(location: str | None, start: Path = Path()) -> str:
    """Turn a path, relative to `start`, into a file URL. A URL stays as it is."""
    if not location or "://" in location:
        return location or ""
    name, equals, path = location.partition("=")
    if equals and re.fullmatch(r"[\w-]+", name):  # an index may be given a name
        return f"{name}={absolute(path, start)}"
    return (start / Path(location).expanduser()).resolve().as_uri()


def _config_files(variables: dict[str, str]) -> list[Path]:
    """Return the files that uv would read outside a project, the strongest first."""
    if named := variables.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if _is_true(variables.get("UV_NO_CONFIG", "")):
        return []
    user = Path(variables.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "uv/uv.toml")
    roots = [*(variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system = [file for root in roots if root and os.path.isfile(file := Path(root, "uv/uv.toml"))]
    if _is_true(variables.get("UV_NO_SYSTEM_CONFIG", "")):
        system = []
    return [*filter(os.path.isfile, [user]), *system[:1]]


def _read(file: Path) -> dict[str, Any]:
    def kept(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [kept(key, each) for each in value]
        if isinstance(value, dict) and key in ("", "pip", "index"):
            return {k: kept(k, each) for k, each in value.items() if not _REDIRECTING.fullmatch(k)}
        if isinstance(value, str) and key == "cache-dir":
            return os.path.abspath(value)
        return (
            absolute(value, file.parent) if isinstance(value, str) and key in _LOCATIONS else value
        )

    try:
        return dict(kept("", tomllib.loads(file.read_text("utf-8-sig"))))
    except (OSError, ValueError) as error:
        message = f"cannot read uv's settings in {file}: {error}"
        raise DshError(message, "correct the file; dsh installs with uv, and obeys it") from error


def _merged(strong: Any, weak: Any) -> Any:
    if isinstance(strong, dict) and isinstance(weak, dict):
        return weak | {key: _merged(each, weak.get(key)) for key, each in strong.items()}
    return [*strong, *weak] if isinstance(strong, list) and isinstance(weak, list) else strong


def _is_true(word: str) -> bool:
    return word.lower() in ("1", "true", "t", "yes", "y", "on")


def _variable(setting: str) -> str:
    return f"UV_{setting.upper().replace('-', '_')}"


def _setting(variable: str) -> str:
    return variable.removeprefix("UV_").lower().replace("_", "-")
