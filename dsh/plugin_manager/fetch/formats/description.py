"""The description of a plugin, which the reader of each format fills in."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Server = dict[str, Any]
"""An entry of dsh-mcp-client's `servers`, with its placeholders not yet expanded."""

Hook = dict[str, Any]
"""An entry of dsh-hooks's `hooks`."""


class Rule(NamedTuple):
    """A file of standing instructions: a rule, a steering file or a context file."""

    path: str
    always: bool = False
    globs: Sequence[str] = ()
    """The rule applies once the model works on a file that fits one of these."""
    description: str = ""
    """With neither `always` nor `globs`, the model chooses the rule by this, as it does a skill."""


class Option(NamedTuple):
    """A setting that the plugin asks its user for."""

    key: str
    variable: str
    """The environment variable or stored key that holds its value."""
    default: str | None = None
    """None if the user must give a value."""
    is_secret: bool = False
    is_list: bool = False
    """Whether an argument that names it is repeated for each value, and left out if it has none."""


class Dependency(NamedTuple):
    """Another plugin that this one needs."""

    name: str
    catalog: str = ""
    """Empty for the plugin's own catalog."""
    version: str = ""


class Omission(NamedTuple):
    """A part of a plugin that dsh leaves out."""

    what: str
    why: str
    is_fault: bool = True
    """False if the part is valid, and dsh merely has no use for it."""


class Description(NamedTuple):
    """Paths are relative to the plugin's root."""

    name: str = ""
    """Empty if no manifest gives a name."""
    version: str = ""
    summary: str = ""
    included: Sequence[str] = (".",)
    """The files and directories to copy into the wheel."""
    skills: Sequence[str] = ()
    """Each path is a skill's folder, or a directory of such folders."""
    commands: Sequence[str] = ()
    agents: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    hooks: Sequence[Hook] = ()
    servers: Mapping[str, Server] = {}
    has_programs: bool = False
    """Whether its agent puts the plugin's bin/ on the PATH of commands."""
    bundles: Sequence[str] = ()
    """The paths and URLs of MCPB bundles, whose servers are added once they have been fetched."""
    sha256: str = ""
    """For a single server, the hash that it gives for the file of the package that it launches."""
    options: Sequence[Option] = ()
    variables: Sequence[str] = ()
    """The environment variables that the servers cannot start without."""
    dependencies: Sequence[Dependency] = ()
    left_out: Sequence[Omission] = ()
    sources: Sequence[str] = ()
    """The files that the reader read: the manifest, and those of hooks and servers."""
    is_strict: bool = False
    """Whether SKILL.md must be spelled in capitals, and have a description."""
    agent: str = ""
    """Whose tool names and placeholders the text uses: a name that `dsh.tools_named` takes.

    The files stay as they are. The row `skills:NAME` reads Gemini's commands as TOML, with their
    `{{args}}`, `!{...}` and `@{...}`, and drops `.agent` and `.prompt` from a file's name.
    """


def as_name(text: str) -> str:
    """Reduce `text` to the characters of a package name. The result may be empty."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:64].strip("-")
