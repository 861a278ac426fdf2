"""Account for the files that belong to no part that was taken, so that none goes unmentioned."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate

from dsh.core.skill_file import SkillFile
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.layouts import UNSUPPORTED

_LINE = 190

# Files for people and for a repository's tools. No agent loads them.
_INERT = re.compile(
    r"""(docs?|tests?|assets|images|\.github|\.vscode)(/.*)?
      | (.*/)?( (readme|licen[cs]e|copying|notice|changelog|release.notes|contributing
                |code_of_conduct|codeowners|authors|security)([.-][^/]*)?
              | \.(git(ignore|attributes|modules|keep)|editorconfig)
              | [^/]*\.(png|jpe?g|gif|svg|webp|ico)
              | agents/openai\.yaml )""",
    re.VERBOSE | re.IGNORECASE,
)

# Keys of front matter that would change what happens, and that dsh does not follow.
_DROPPED_KEYS = {
    "hooks": "only a whole plugin's hooks run",
    "mcpServers": "only a whole plugin's servers start",
    "mcp-servers": "only a whole plugin's servers start",
    "memory": "a subagent keeps no memory",
    "isolation": "a subagent works in the workspace",
    "shell": "its commands run in bash",
}
# Keys that only tune how the same work is done, with what dsh does instead.
_IGNORED_KEYS = {
    "allowed-tools": "it approves nothing",
    "permissionMode": "the session's holds",
    "model": "skills and commands use the session's",
    "effort": "the model's own holds",
    "background": "the caller waits",
    "is_background": "the caller waits",
    "handoffs": "there are no such buttons",
    "initialPrompt": "an agent is only ever a subagent",
}
_DEFAULTS = ("", "false", "inherit", "default", "[]", "{}")

# Where some agent looks for a kind of part that dsh runs.
_ELSEWHERE = re.compile(
    r"""(com\.github\.copilot/)?
        ( (commands|agents|rules|steering)/(.*/)?[^/]*\.(md|mdc|markdown|toml)
        | (hooks/)?hooks\.json | \.?mcp\.json )""",
    re.VERBOSE,
)


def is_inert(path: str) -> bool:
    return bool(_INERT.fullmatch(path))


def account_for(
    files: Collection[str], taken: Collection[str], known: Collection[str], title: str
) -> tuple[list[Omission], list[str]]:
    """Return the parts that the reader of the format `title` passed by, and the other files.

    `taken` are the paths that the account covers already; "." is a skill in the root. The `known`
    files are no parts of their own, since another manifest's reader accounts for them.
    """
    rest = [x for x in files if not any(each in taken for each in (x, *_folders(x)))]
    left_out, plain = [], []
    elsewhere: list[str] = []
    for path in rest:
        if path in known or ("." in taken and path.endswith(".md")):
            plain.append(path)
        elif part := next((x for x in UNSUPPORTED.values() if re.fullmatch(x.files, path)), None):
            left_out.append(Omission(f"its {part.title}", part.why, False))
        elif not _INERT.fullmatch(path):
            (elsewhere if _ELSEWHERE.fullmatch(path) else plain).append(path)
    why = f"it is not read in {title}, or not named by the manifest"
    left_out += (Omission(line, why, False) for line in in_lines(highest_folders(elsewhere, taken)))
    return left_out, [] if "." in taken else highest_folders(plain, taken)


def in_lines(names: Iterable[str]) -> list[str]:
    """Join names into as few lines as an account shows uncut."""
    lines: list[str] = []
    for name in names:
        if lines and len(lines[-1]) + len(name) < _LINE:
            lines[-1] += f", {name}"
        else:
            lines.append(name)
    return lines


def highest_folders(files: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Name `files` by the highest folders that hold nothing of `taken`."""
    mixed = {folder for path in taken for folder in _folders(path)}
    names = (next((f"{x}/" for x in _folders(path) if x not in mixed), path) for path in files)
    return list(dict.fromkeys(names))


def _folders(path: str) -> list[str]:
    """List the folders above a path, the highest first."""
    return [*accumulate(path.split("/")[:-1], posixpath.join)]


def unused_keys(
    texts: Mapping[str, SkillFile], agents: Mapping[str, SkillFile]
) -> tuple[list[Omission], list[str]]:
    """Return the keys of front matter that are left out, and words on those that are ignored."""
    files: dict[str, list[str]] = {}
    for path, file in {**texts, **agents}.items():
        for key, value in file.fields.items():
            is_followed = (key, value) == ("shell", "bash") or (key == "model" and path in agents)
            if not is_followed and value.lower() not in _DEFAULTS:
                files.setdefault(key, []).append(path)
    left_out = [
        Omission(f"`{key}` in {line}", why, False)
        for key, why in _DROPPED_KEYS.items()
        for line in in_lines(files.get(key, []))
    ]
    return left_out, [f"{key} ({why})" for key, why in _IGNORED_KEYS.items() if key in files]
