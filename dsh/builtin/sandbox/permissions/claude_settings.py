"""The `deny` and `ask` rules in a project's Claude Code settings.

Such rules can only forbid, so even a cloned repository's are safe. Other settings are ignored.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.gitignore import translate
from dsh.builtin.shared.paths import git_directory, route, tree_above

_FILES = (".claude/settings.json", ".claude/settings.local.json")
_MAX_BYTES = 4 << 20
_READING, _WRITING = ("read", "grep", "glob"), ("edit", "write", "multiedit", "notebookedit")
_OF_ITS_SANDBOX = {"filesystem": ("denyRead", "denyWrite"), "network": ("deniedDomains",)}


class PathPattern(NamedTuple):
    anchor: str
    """A directory, with no slash at its end."""
    glob: str
    """The pattern, relative to `anchor`."""
    regex: re.Pattern[str]
    directories_only: bool

    def fits(self, path: str) -> bool:
        is_below = path.startswith(f"{self.anchor}/")
        return is_below and self.regex.fullmatch(path, len(self.anchor) + 1) is not None

    def covering(self, path: Path) -> Path | None:
        """Return the parent of `path`, or `path`, that matches, by a link's name or its target."""
        for end in dict.fromkeys([Path(os.path.normpath(path)), *route(path)]):
            for step in (*reversed(end.parents), end):
                is_file = self.directories_only and step == end and not os.path.isdir(end)
                if self.fits(str(step)) and not is_file:
                    return step
        return None


class Rule(NamedTuple):
    text: str
    file: Path
    asks: bool
    tool: str
    specifier: str = ""
    patterns: tuple[PathPattern, ...] = ()

    @property
    def hides(self) -> bool:
        """Whether the rule forbids reading, and therefore writing too."""
        return self.tool.lower() in _READING

    @property
    def reason(self) -> str:
        return f"the rule {self.text} in {self.file} {'asks first' if self.asks else 'forbids it'}"


class Settings(NamedTuple):
    rules: list[Rule]
    unenforced: list[str]
    """Each entry that dsh cannot enforce, with the cause."""


def settings_files(workspace: Path) -> list[Path]:
    """Return where the project's settings may be: here, above, or in a worktree's main checkout."""
    tops = [workspace, *workspace.parents]
    if (tree := tree_above(workspace)) and (git := git_directory(tree)).parent.name == "worktrees":
        tops.append(git.parents[2])
    home = Path(os.path.realpath(os.path.expanduser("~")))  # its settings are the user's own
    return [top / name for top in dict.fromkeys(tops) if top != home for name in _FILES]


def read_settings(file: Path, workspace: Path) -> Settings:
    """Read a file's rules. Raise OSError or ValueError if it may hold rules but is unreadable."""
    with open_regular(file.resolve()) as stream:
        content = stream.read(_MAX_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if not re.search(rb"\b(deny|ask)\b", content.replace(b"\0", b"")):
            return Settings([], [])
        raise ValueError(f"it is not valid JSON: {error}") from None
    found = Settings([], [])
    for kind in ("deny", "ask"):
        entries = _at(document, "permissions", kind) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            try:
                found.rules.append(_rule(entry, file, kind == "ask", workspace))
            except (ValueError, re.error) as error:
                found.unenforced.append(f"{str(entry)[:200]} ({error})")
    for part, lists in _OF_ITS_SANDBOX.items():
        given = (name for name in lists if _at(document, "sandbox", part, name))
        found.unenforced.extend(f"sandbox.{part}.{x} (only `permissions` is read)" for x in given)
    return found


def _at(document: Any, *keys: str) -> Any:
    with suppress(KeyError, TypeError):
        for key in keys:
            document = document[key]
        return document
    return None


def _rule(entry: object, file: Path, asks: bool, workspace: Path) -> Rule:
    text = entry.strip() if isinstance(entry, str) and entry.strip().isprintable() else ""
    if not (parts := re.fullmatch(r"([\w*.:-]+)(?:\((.*)\))?", text)):
        raise ValueError("a rule is Tool or Tool(specifier)")
    tool, specifier = parts[1], (parts[2] or "").strip()
    if tool.lower() not in (*_READING, *_WRITING) or not specifier:
        return Rule(text, file, asks, tool, "" if specifier == "*" else specifier)
    if specifier.startswith("!"):
        raise ValueError("dsh takes no exception to a rule")
    if re.match(r"(file_path|notebook_path|path|pattern|offset|limit|replace_all) *:", specifier):
        raise ValueError("dsh takes only a path here")
    patterns = dict.fromkeys(_patterns(specifier, file.parents[1], workspace))
    return Rule(text, file, asks, tool, specifier, tuple(patterns))


def _patterns(specifier: str, project: Path, workspace: Path) -> Iterator[PathPattern]:
    """Parse a .gitignore pattern, but `//` is the root, and `secrets/**` matches at any depth."""
    tops = [str(project), str(workspace)]
    if start := re.match(r"//|~(/|$)", specifier):
        tops = ["/" if start[0] == "//" else os.path.expanduser("~")]
        specifier = f"/{specifier[start.end() :]}"
    glob = re.sub(r"(/|/\*\*)+$", "", specifier)
    directories_only = glob != specifier
    *above, name = (glob.removeprefix("./") if directories_only else glob).split("/")
    if name in ("", ".", ".."):  # all that is in a directory
        above, name, directories_only = [*above, name], "*", False
    segments = [*(above or ["**"]), "*" if name == "**" else name]
    # Leading segments with no wildcard join the anchor, since they may be links or `..`.
    plain = next((n for n, x in enumerate(segments) if re.search(r"[*?[\\]", x)), len(segments) - 1)
    glob = "/".join(filter(None, segments[plain:]))
    regex = re.compile(translate(f"/{glob}"), re.IGNORECASE if sys.platform == "darwin" else 0)
    for top in tops:
        anchor = "/".join([top.rstrip("/"), *filter(None, segments[:plain])]) or "/"
        for each in (os.path.normpath(anchor), os.path.realpath(anchor)):
            yield PathPattern(each.rstrip("/"), glob, regex, directories_only)
