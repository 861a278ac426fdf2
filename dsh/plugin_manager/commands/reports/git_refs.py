"""Find whether the git ref that a package was added with has moved."""

import os
import re
import subprocess
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.proxies import proxy_variables
from dsh.core.secrets import without_secrets
from dsh.plugin_manager.fetch.conversion import convert
from dsh.plugin_manager.fetch.git import parse_address
from dsh.plugin_manager.fetch.specs import spec_of
from dsh.plugin_manager.resolve.uv import Uv
from dsh.profiles.generation import LockEntry, Snapshot
from dsh.profiles.manifest import AddedPackage

_SECONDS = 60


class GitSource(NamedTuple):
    url: str
    ref: str
    """Empty for the default branch."""
    commit: str


class MovedRef(NamedTuple):
    ref: str
    is_tag: bool
    installed: str
    latest: str


def git_source(location: str, commit: str) -> GitSource:
    """Parse a location of the form git+URL@ref#fragment."""
    address = parse_address(location)
    return GitSource(address.url, address.ref, commit)


def moved(source: GitSource, *, offline: bool) -> MovedRef | None:
    """Return where a branch or tag points now, if that is not the installed commit."""
    ref = source.ref or "HEAD"
    if re.fullmatch(r"[0-9a-f]{7,}", ref.lower()) and source.commit.startswith(ref.lower()):
        return None
    if offline and not source.url.startswith("file:"):
        raise DshError("uv is set to be offline")
    # In uv's order. The entry with ^{} is the commit behind an annotated tag.
    names = [f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref]
    listed = _list_refs(source.url, names)
    name = next((each for each in names if each in listed), None)
    if name is None:
        raise DshError(f"{source.url} no longer has {ref}")
    if listed[name] == source.commit:
        return None
    return MovedRef(ref, name.startswith("refs/tags/"), source.commit, listed[name])


def _list_refs(url: str, names: list[str]) -> dict[str, str]:
    # The URL may be from someone's export, and git's other transports run commands.
    variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    try:
        done = subprocess.run(
            ["git", "ls-remote", "--", url, *names],
            cwd="/",  # so that no repository's own settings apply
            env=os.environ | proxy_variables() | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except FileNotFoundError:
        raise DshError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise DshError(f"{url} did not answer in {_SECONDS} s") from None
    if done.returncode:
        cause = without_secrets(done.stderr).strip().partition("\n")[0]
        raise DshError(f"cannot read {url}: {cause}")
    return {name: commit for commit, name in map(str.split, done.stdout.splitlines())}


def newer_commit(added: AddedPackage, live: Snapshot, uv: Uv) -> MovedRef | None:
    """Return a newer commit only if it changes the plugin, whose repository may hold hundreds."""
    spec = spec_of(added, live.profile.catalog_home, live.host)
    if spec.kind != "git":
        return None
    source = git_source(spec.location, added.commit)
    is_pinned = added.catalog and re.fullmatch(r"[0-9a-f]{7,}", source.ref)
    if is_pinned and not added.commit.startswith(source.ref):
        news: MovedRef | None = MovedRef(added.catalog, False, added.commit, source.ref)
    else:
        news = moved(source, offline=uv.is_offline)
    return news if news and other_build(added, live, uv) else None


def other_build(added: AddedPackage, live: Snapshot, uv: Uv) -> LockEntry | None:
    """Convert a plugin from its source again. Returns its pin, unless that is the installed one."""
    spec = spec_of(added, live.profile.catalog_home, live.host)
    # Converting runs nothing. It keeps its wheel in a profile, so use a scratch home.
    new = convert(spec, live.profile._replace(home=uv.directory / "home"), uv)
    return new.pin if new and new.pin != live.inventory.pins.get(added.name) else None
