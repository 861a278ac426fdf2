"""What the reader of each format says of a plugin: its name, and where its parts lie."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Server = dict[str, Any]
"""One of the `servers` of dsh-mcp-client, as the plugin wrote it."""


class Omission(NamedTuple):
    what: str
    why: str
    is_fault: bool = True
    """False for a sound part that dsh has no use for."""


class Description(NamedTuple):
    name: str = ""
    """Empty if no manifest gives one."""
    version: str = ""
    description: str = ""
    tops: Sequence[str] = (".",)
    """The files and directories that are copied."""
    skills: Sequence[str] = ()
    """Each is a skill, or a directory of them."""
    commands: Sequence[str] = ()
    agents: Sequence[str] = ()
    servers: Mapping[str, Server] = {}
    left_out: Sequence[Omission] = ()
    is_strict: bool = False
    """Whether the format rules out `skill.md` for SKILL.md."""


def as_name(text: str) -> str:
    """As much of `text` as a package's name can hold. It may be nothing."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:64].strip("-")
