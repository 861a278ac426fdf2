"""Parse and describe the grants of an isolated or a converted plugin."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dsh.core.errors import DshError, did_you_mean

if TYPE_CHECKING:
    from dsh.core.hosts import Host

_PLAIN = {
    "network": "use the network",
    "write": "write in the workspace",
    "build": "run build scripts, unconfined, when it is installed",
    "all": "run with all your rights, unconfined",
}
_VERBS = {"network": "reach", "read": "read", "write": "write", "key": "have the key"}
_FORMS = (
    "the grants are network=HOST, network, write, read=PATH, write=PATH, key=NAME, build and all"
)


CONTAINER_PROGRAMS = ("docker", "podman")
"""These need a socket of the machine, and so the grant `all`."""


class Grantee(NamedTuple):
    """The converted plugin whose bundle inserted a row. The row's programs get its grants."""

    name: str
    grants: Callable[[], Sequence[str]]
    """Reads its current grants, which another dsh may have changed since the boot."""
    allow: str = ""
    """The `plugin allow` command, less the grant. Empty while the plugin is being added."""
    predates_grants: bool = False
    """Whether dsh 0.2.0 added it. Its grants are then `all`."""
    code: Sequence[Path] = ()
    """What was installed for its programs, which they may read."""
    path: Sequence[Path] = ()
    """The directories to put first on their `PATH`."""
    at_boot: Sequence[str] = ()
    """Its grants in the generation that the row comes from."""


def checked(text: object, here: Path | None = None) -> str:
    """Validate a grant and return its stored form. A typed path is relative to `here`."""
    kind, has_value, value = str(text).strip().partition("=")
    if kind in _PLAIN and not has_value:
        return kind
    if kind == "network":
        return f"network={_host(value)}"
    if kind == "key" and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", value):
        return f"key={value}"
    if kind in ("read", "write") and value.isprintable() and value:
        if here:
            path, home = Path(os.path.abspath(here / os.path.expanduser(value))), Path.home()
            # Store it with ~, so that it works for whoever imports the profile.
            return f"{kind}={'~' / path.relative_to(home) if path.is_relative_to(home) else path}"
        if re.match(r"/|~(/|$)", value) and ".." not in value.split("/"):
            return f"{kind}={os.path.normpath(value)}"
        raise DshError(
            f"the path of {kind}={value} must start with / or ~/, and hold no ..", _FORMS
        )
    if kind in ("key", "read", "write"):  # what follows `key=` may be the secret itself
        form = "key=NAME, with the name of a variable" if kind == "key" else f"{kind}=PATH"
        raise DshError(f"write this grant as {form}", _FORMS)
    nearest = did_you_mean(kind, [*_PLAIN, "read=PATH", "key=NAME"])
    raise DshError(f"there is no grant {kind + has_value!r}{nearest}", _FORMS)


def meaning(grant: str) -> str:
    """Describe a grant in words that can follow "may"."""
    kind, _, value = grant.partition("=")
    return _PLAIN.get(grant) or f"{_VERBS[kind]} {value}"


def values(grants: Iterable[str], kind: str) -> list[str]:
    return [each.partition("=")[2] for each in grants if each.startswith(f"{kind}=")]


def paths(grants: Iterable[str], kind: str) -> list[Path]:
    return [Path(each).expanduser() for each in values(grants, kind)]


def allows(grants: Collection[str], grant: str) -> bool:
    if grant in grants or "all" in grants:
        return True
    if not grant.startswith("network="):
        return False
    host, granted = _host(grant.partition("=")[2]), map(_host, values(grants, "network"))
    return "network" in grants or any(each.covers(host) for each in granted)


def common(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """Return the grants that both lists allow."""
    either = dict.fromkeys([*first, *second])
    return tuple(each for each in either if allows(first, each) and allows(second, each))


def to_allow(command: str, *grants: str) -> str:
    """Complete a `plugin allow` command. With none, name the options of the running command."""
    if command:
        return f"{command} {shlex.join(grants)}"
    return "run the command again with " + " ".join(f"--allow {shlex.quote(x)}" for x in grants)


def _host(text: str) -> "Host":
    from dsh.core.hosts import Host  # slow to import, and most profiles grant no host

    try:
        return Host.parse(text)
    except ValueError as error:
        raise DshError(f"in the grant network=HOST, {error}", _FORMS) from None
