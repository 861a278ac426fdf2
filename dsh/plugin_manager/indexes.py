"""Remember where a package came from, and look there again."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dsh.core.secrets import without_passwords
from dsh.plugin_manager.uv import absolute, ambient_default
from dsh.profiles.manifest import Indexes


def public(url: str) -> str:
    """A URL fit to store: no user information, and no query, which may be a signature."""
    address, mark, fragment = without_passwords(url).partition("#")
    return address.partition("?")[0] + mark + fragment


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


def to_remember(given: Indexes, old: Indexes) -> Indexes:
    """Each option that was given takes the place of what was remembered for it."""
    ambient = map(absolute, os.environ.get("UV_INDEX", "").split())
    default = public(given.default) or old.default
    return Indexes(
        tuple(dict.fromkeys(map(public, [*(given.extra or old.extra), *ambient]))),
        default,
        tuple(map(public, given.find_links or old.find_links)),
        given.prerelease or old.prerelease,
        "" if default else public(absolute(ambient_default())) or old.ambient,
    )


def combine(given: Indexes, remembered: Sequence[Indexes]) -> Indexes:
    """The command's options, then those of the packages concerned."""
    extra = [url for each in remembered for url in each.extra]
    defaults = list(dict.fromkeys(each.default for each in remembered))
    # One package's default index must not hide the usual one from the others.
    shared = defaults[0] if len(defaults) == 1 else ""
    if not shared and not given.default:
        extra += filter(None, defaults)
    links = (url for each in remembered for url in each.find_links)
    return Indexes(
        (*given.extra, *_reachable(extra)),
        given.default or shared,
        (*given.find_links, *_reachable(links)),
        given.prerelease or next((each.prerelease for each in remembered if each.prerelease), ""),
        next((each.ambient for each in remembered if each.ambient), ""),
    )


def _reachable(urls: Iterable[str]) -> list[str]:
    return [url for url in urls if (path := local_path(url)) is None or path.exists()]
