"""What a plugin's servers listed, kept so that a boot need not start them or import the SDK."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh import Context, DshError, Logins, __version__, redact
from dsh_mcp_client.placeholders import variable

VERSION = 2
LOGIN_PREFIX = "mcp "
LIFETIME_SECONDS = 7 * 24 * 3600


class Tool(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any]
    problem: str = ""
    """Why its schema is not valid."""
    extras: Mapping[str, Any] = {}
    """The other fields of its listing, for `dsh serve`."""


class Prompt(NamedTuple):
    name: str
    description: str
    arguments: Mapping[str, bool]
    """Whether each is required."""


class Catalog(NamedTuple):
    tools: Sequence[Tool] = ()
    prompts: Sequence[Prompt] = ()
    has_resources: bool = False
    instructions: str = ""
    tells_changes: bool = False
    pages: Mapping[str, Any] = {}
    """For `dsh serve`: the result of each request for a list of prompts or resources."""


class Failure(NamedTuple):
    message: str
    hint: str
    needs_sign_in: bool
    repeats: int
    """How many starts before it failed too."""


class Terms(NamedTuple):
    """All that is needed of a server's validated config while it is idle."""

    allow: bool | Sequence[str]
    included: Sequence[str] | None
    excluded: Sequence[str]
    timeout: float | None
    variables: Sequence[str]
    keys: Sequence[str]
    command: str | None


class Known(NamedTuple):
    """The outcome of a server's last start."""

    terms: Terms
    catalog: Catalog = Catalog()
    failure: Failure | None = None
    until: float = 0
    """The time up to which a boot may rely on it, if `circumstances` are the same."""
    circumstances: str = ""


class Record:
    """One file for a row in a workspace, since a server may list other tools in each project."""

    def __init__(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx, self._path = ctx, None
        self.servers: dict[str, Known] = {}
        """Every enabled server of this very config, or none."""
        if ctx.grantee and not ctx.trial:
            # Not in the row's own data, which its servers can write.
            self._path = _directory(ctx) / f"{_digest(ctx.workspace)}.json"
            # The config has a digest of the plugin's code, and a runtime is named after its pins.
            runtimes = [each.name for each in ctx.grantee.code]
            self._key = _digest([VERSION, __version__, config, runtimes])

    def read(self) -> None:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(self._path.read_bytes()) if self._path else None
            if stored and stored["key"] == self._key:
                self.servers = {name: _known(*each) for name, each in stored["servers"].items()}

    def write(self) -> None:
        """Errors are ignored: without a record, a boot is only slower."""
        if path := self._path:
            servers = redact(json.loads(json.dumps(self.servers)))
            with suppress(OSError):
                draft = path.with_suffix(f".{os.getpid()}")
                draft.write_text(json.dumps({"key": self._key, "servers": servers}))
                draft.replace(path)
                _remove_expired(path.parent)

    def circumstances(self, name: str, known: Known) -> str:
        """Digest what the outcome of a start depends on, besides the config."""
        ctx, found = self._ctx, list[object]()
        with suppress(DshError):  # a damaged store is reported when a start needs it
            found.append(sorted(ctx.grantee.grants()) if ctx.grantee else None)
            # Reading a key also makes it a secret, which it must be while its server is idle too.
            found += [ctx.credentials.get(each) for each in known.terms.keys]
            found += [variable(ctx, each, "") for each in known.terms.variables]
            if known.failure:  # the user may have installed its program since, or signed in
                found.append(known.terms.command and shutil.which(known.terms.command))
                logins = Logins(ctx.home).read().items()
                found += [x for x in logins if x[0].startswith(f"{LOGIN_PREFIX}{name} ")]
        return _digest(found)


def forget_records(ctx: Context) -> None:
    """Have each workspace's next boot list the row's servers again."""
    shutil.rmtree(_directory(ctx), ignore_errors=True)


def _directory(ctx: Context) -> Path:
    return ctx.data_of(f"records:{ctx.row}")


def _known(terms: Any, catalog: Any, failure: Any, until: float, circumstances: str) -> Known:
    tools, prompts, *rest = catalog
    catalog = Catalog([Tool(*each) for each in tools], [Prompt(*each) for each in prompts], *rest)
    return Known(Terms(*terms), catalog, failure and Failure(*failure), float(until), circumstances)


def _remove_expired(directory: Path) -> None:
    for path in directory.iterdir():
        if path.stat().st_mtime < time.time() - LIFETIME_SECONDS:
            path.unlink()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:32]
