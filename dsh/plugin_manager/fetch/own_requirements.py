"""Read the requirements that a plugin declares for its own code.

Only names and versions are taken. The plugin's settings for uv and npm are never used, since they
could run code, or send the user's credentials elsewhere.
"""

from __future__ import annotations

import copy
import json
import posixpath
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.plugin_manager.resolve.runtimes import NPM, PYTHON, Need, check_requirement
from dsh.profiles.metadata import parse
from dsh.profiles.packages import normalized

_INLINE = r"(?m)^# /// script *\n((?:#.*\n)+?)# /// *$"

_NOT_THE_PLUGIN = r"\$\{?\w*(PROJECT_DIR|DATA|HOME|PWD|WORKSPACE\w*)\b.*"

_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", "")


class OwnFiles:
    """A plugin's files, by their paths from its root, which is `.`."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._directories = {str(x) for path in files for x in PurePosixPath(path).parents}

    def find(self, word: str, here: str | None) -> str | None:
        """Return the file or directory that a command's word names, if it is the plugin's.

        A leading variable is taken for the root, or for the directory of the script that set it.
        """
        if not word or re.fullmatch(_NOT_THE_PLUGIN, word):
            return None
        variable = re.match(r"(\$\{[^}]*\}|\$\(.*\)|\$\w+)(/|$)", word)
        rest = word[variable.end() :] if variable else word
        starts = [here] if not variable else ["."] if "ROOT" in variable[0] else [here, "."]
        paths = (posixpath.normpath(posixpath.join(x, rest)) for x in starts if x is not None)
        return next((x for x in paths if x in self._files or x in self._directories), None)

    def file(self, word: str, here: str | None) -> str | None:
        return found if (found := self.find(word, here)) in self._files else None

    def text(self, path: str) -> str:
        file = self._files.get(posixpath.normpath(path))
        return file.read_text("utf-8-sig", "replace") if file else ""

    def interpreter(self, path: str) -> list[str]:
        """Return the words of a file's `#!` line."""
        with open(self._files[path], "rb") as file:
            line = file.readline(300).decode(errors="replace")
        return line[2:].split() if line.startswith("#!") else ["sh"] * path.endswith(".sh")

    def module(self, path: str, here: str | None) -> str | None:
        """Return the file that `python -m` runs. PYTHONPATH often names the root or its src/."""
        starts = (here or ".", f"{here or '.'}/src")
        found = (self.file(path + end, x) for x in starts for end in (".py", "/__main__.py"))
        return next(filter(None, found), None)

    def is_project(self, directory: str) -> bool:
        return "project" in self._document(f"{directory}/pyproject.toml")

    def python_project(self, path: str | None) -> str | None:
        """Return the nearest directory at or above `path` that has a Python project."""
        return next(filter(self.is_project, self._upwards(path)), None)

    def python_for(self, script: str) -> Need | None:
        """Return what `python SCRIPT` needs. None if it imports only the standard library."""
        lines = re.findall(r"(?m)^\s*(?:from +(\S+) +import|import +(.+))", self.text(script))
        names = (x.strip() for source, plain in lines for x in (source or plain).split(","))
        if all(re.split(r"[. ;]", name)[0] in sys.stdlib_module_names for name in names):
            return None
        for directory in self._upwards(script):
            if self.is_project(directory):
                need = self.python(directory, [])
            else:
                need = Need(PYTHON, self._listed_in(directory), directory)
            if need.requires:
                return need
        return None

    def python(self, directory: str, extra: Sequence[str], groups: Sequence[str] = ()) -> Need:
        """Return a project's requirements, with those of the extras and groups that are named."""
        path = posixpath.normpath(f"{directory}/pyproject.toml")
        document = self._document(path)
        try:
            project = document["project"]
            optional = project.get("optional-dependencies", {})
            chosen = [*optional] if "*" in groups else groups
            tables = document.get("dependency-groups", {}) | optional
            lines = [*project.get("dependencies", []), *(x for g in chosen for x in tables[g])]
            if "dependencies" in project.get("dynamic", []) and not (
                lines := self._listed_in(directory)
            ):
                raise DshError(f"only a build can tell what {path} requires")
            locked = self._document(f"{directory}/uv.lock").get("package", [])
            about = (normalized(project["name"]), str(project.get("version", "0")))
            requires = [*_with_sources(lines, document), *extra]
            return Need(PYTHON, requires, directory, _constraints(locked), about)
        except (KeyError, TypeError, AttributeError) as error:
            raise DshError(f"{path} or its uv.lock is not valid: {error!r}") from None

    def inline_requirements(self, script: str) -> list[str] | None:
        """Return the requirements in a script's inline metadata, or None if it has none."""
        if not (block := re.search(_INLINE, self.text(script))):
            return None
        try:
            document = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
            return list(_with_sources(document.get("dependencies", []), document))
        except (ValueError, TypeError, AttributeError) as error:
            raise DshError(f"the inline metadata of {script} is not valid: {error}") from None

    def listed(self, path: str, seen: Sequence[str] = ()) -> list[str]:
        """Return the lines of a requirements.txt, and of those that it includes."""
        if (path := posixpath.normpath(path)) not in self._files or path in seen:
            raise DshError(f"the plugin has no {path}, or that includes itself")
        lines = []
        for line in re.sub(r"(?m)(^|\s)#.*", "", self.text(path)).replace("\\\n", " ").split("\n"):
            line = re.sub(r"\s--hash[= ]\S+", "", line).strip()
            if included := re.fullmatch(r"(?:-r|--requirement=?) *(\S+)", line):
                lines += self.listed(posixpath.join(path, "..", included[1]), [*seen, path])
            elif line and not re.match(r"--(?!editable)|-[ifc]", line):  # no setting is taken
                lines.append(line)
        return lines

    def entry_point(self, directory: str, name: str) -> tuple[str, ...]:
        """Return the command that runs one of a project's scripts, if it has that one."""
        scripts = self._document(f"{directory}/pyproject.toml").get("project", {}).get("scripts")
        target = scripts.get(name) if isinstance(scripts, dict) else None
        if not (found := re.fullmatch(r"([\w.]+) *: *([\w.]+)", str(target))):
            return ()
        call = f"pkgutil.resolve_name('{found[1]}:{found[2]}')()"
        return "python", "-Pc", f"import pkgutil, sys; sys.argv[0] = {name!r}; sys.exit({call})"

    def import_paths(self, directory: str) -> tuple[str, ...]:
        paths = (posixpath.normpath(f"{directory}/{each}") for each in ("src", "."))
        return tuple(each for each in paths if each in self._directories)

    def npm(self, directory: str) -> Need | None:
        """Return a package.json's requirements. None if it has none, or ships node_modules."""
        path = posixpath.normpath(f"{directory}/package.json")
        document = self._document(path)
        if posixpath.normpath(f"{directory}/node_modules") in self._directories:
            return None
        locks = (
            self._document(f"{directory}/{x}.json") for x in ("npm-shrinkwrap", "package-lock")
        )
        try:
            by_bun = self._bun_versions(directory)
            tables = {
                key: {name: by_bun.get(name, each) for name, each in document.get(key, {}).items()}
                for key in ("dependencies", "optionalDependencies")
            }
            requires = [
                f"{name}@{each}" for table in tables.values() for name, each in table.items()
            ]
            for each in _leaves(overrides := document.get("overrides") or {}):
                if not each.startswith("$"):  # that refers to one of the requirements
                    check_requirement(NPM, f"override@{each}")
            locked = _registry_packages(next(filter(None, locks), {}).get("packages", {}))
        except (TypeError, AttributeError) as error:
            raise DshError(f"{path} or its lock is not valid: {error!r}") from None
        manifest = tables | {"overrides": overrides}
        return (
            Need(NPM, requires, directory, manifest=manifest, locked=locked) if requires else None
        )

    def npm_for(self, script: str) -> Need | None:
        """Return what a script needs. None if it loads only Node's modules, as a bundle does."""
        if posixpath.splitext(script)[1] not in _SCRIPTS:
            return None
        need = next(filter(None, map(self.npm, self._upwards(script))), None)
        loaded = re.findall(
            r"""\b(?:from|import|require)\s*\(?\s*["'`]([^"'`]+)""", self.text(script)
        )
        names = [x for table in (need.manifest.values() if need else ()) for x in table]
        starts = (".", "#", "$", *(f"{name}/" for name in names))
        is_needed = any(f"{each}/".startswith(starts) for each in loaded)
        return need if is_needed or re.search(r"require\([^\"'`]", self.text(script)) else None

    def npm_script(self, directory: str | None, names: Sequence[str]) -> str:
        scripts = self._document(f"{directory}/package.json").get("scripts")
        return "".join(str(scripts.get(x, "")) for x in names) if isinstance(scripts, dict) else ""

    def _bun_versions(self, directory: str) -> dict[str, str]:
        """Return the versions at the top of a bun.lock, which npm cannot read."""
        entries = r'(?m)^\s*"([^"]+)": \["\1@(\d[^"]*)"'
        return dict(re.findall(entries, self.text(f"{directory}/bun.lock")))

    def _listed_in(self, directory: str) -> list[str]:
        path = posixpath.normpath(f"{directory}/requirements.txt")
        return self.listed(path) if path in self._files else []

    def _upwards(self, path: str | None) -> list[str]:
        places = map(str, (PurePosixPath(path), *PurePosixPath(path).parents) if path else ())
        return [each for each in places if each in self._directories]

    def _document(self, path: str) -> dict[str, Any]:
        """Read a JSON or TOML file. One that is missing is empty."""
        try:
            text = self.text(path)
            document = json.loads(text or "{}") if path.endswith(".json") else tomllib.loads(text)
            return dict(document)
        except (ValueError, TypeError, RecursionError) as error:
            raise DshError(f"{posixpath.normpath(path)} is not valid: {error}") from None


def _with_sources(lines: Sequence[str], document: Mapping[str, Any]) -> Iterator[str]:
    """Apply `tool.uv.sources`. By name alone, such a package would be taken from a stranger."""
    listed = document.get("tool", {}).get("uv", {}).get("sources", {})
    sources = {normalized(name): each for name, each in listed.items()}
    for line in lines:
        found = copy.copy(parse(line))
        if found and (source := sources.get(normalized(found.name))):
            if "git" in source:
                ref = next((f"@{source[x]}" for x in ("rev", "tag", "branch") if x in source), "")
                inside = (
                    f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
                )
                found.url = f"git+{source['git']}{ref}{inside}"
            elif "url" in source:
                found.url = source["url"]
            else:
                raise DshError(f"it takes {found.name} from a path or an index of its own")
            found.specifier = SpecifierSet()
            line = str(found)
        yield line


def _constraints(packages: Sequence[Mapping[str, Any]]) -> list[str]:
    """Hold each package to its version in uv.lock, where that has just one."""
    names = [each["name"] for each in packages]
    single = (x for x in packages if names.count(x["name"]) == 1 and "registry" in x["source"])
    return [f"{each['name']}=={each['version']}" for each in single]


def _registry_packages(packages: Mapping[str, Any]) -> dict[str, Any]:
    """Keep a lock's versions and hashes, and drop its URLs, so that the user's registry serves."""
    return {
        path: {key: each for key, each in entry.items() if key != "resolved"}
        for path, entry in packages.items()
        if path.startswith("node_modules/") and ".." not in path.split("/")
        if entry.get("integrity") and not (entry.get("dev") or entry.get("link"))
        if re.fullmatch(r"(https?://\S+/-/\S+)?", entry.get("resolved", ""))
        if re.fullmatch(r"\d[\w.+-]*", entry.get("version", ""))
    }


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        return (leaf for each in value.values() for leaf in _leaves(each))
    return iter([value])
