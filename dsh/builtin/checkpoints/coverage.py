"""The two kinds of directory that a checkpoint leaves out: caches, and those too large to copy."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dsh.builtin.checkpoints.config import Config
from dsh.builtin.checkpoints.entries import parents
from dsh.builtin.checkpoints.repository import Repository
from dsh.builtin.shared import gitignore

_CACHE_NAME = re.compile(
    r"node_modules|bower_components|__pycache__|__pypackages__|.+\.egg-info|\.(venv|tox|nox|hypothesis"
    r"|gradle|next|nuxt|turbo|parcel-cache|svelte-kit|angular|dart_tool|stack-work|zig-cache)"
)
# Users also keep their own files under these names, so the name alone does not make a cache.
_OUTPUT_NAME = re.compile(
    r"[._]?build|dist|dist-newstyle|target|obj|deps|vendor|Pods|htmlcov|coverage|\.cache"
)
_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.py|(package|composer)\.json|Cargo\.toml|go\.mod|pom\.xml|Gemfile"
    r"|build\.(gradle|gradle\.kts|sbt)|Makefile|CMakeLists\.txt|meson\.build|mix\.exs|Podfile"
    r"|Package\.swift|pubspec\.yaml|dune-project|.+\.(csproj|fsproj|cabal)"
)
_MADE_BY_A_TOOL = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")

FILES_IN_A_DIRECTORY = 50_000
# A data directory is left out whole once `_MOST_PARTS` of its entries have been left out. It counts
# as data if git tracks at most `_FEW_TRACKED` files in it, such as a README and a .gitkeep.
_MOST_PARTS, _FEW_TRACKED = 10, 5


class Coverage:
    def __init__(self, workspace: Path, repository: Repository, config: Config) -> None:
        self._workspace, self._repository, self._config = workspace, repository, config
        self._rules: dict[str, list[gitignore.Rule]] = {}

    def looks_like_cache(self, directory: str) -> bool:
        """Whether a directory's name or contents mark an environment, a cache or build output."""
        parent, _, name = directory.rpartition("/")
        path = f"{self._workspace}/{directory}"
        if has_cache_name(directory) or os.path.lexists(f"{path}/CACHEDIR.TAG"):
            return True
        if any(os.path.lexists(f"{path}/{each}") for each in _MADE_BY_A_TOOL):
            return bool(re.search("env|build", name)) or self._is_ignored(directory)
        if _OUTPUT_NAME.fullmatch(name) and self._is_ignored(directory):
            with suppress(OSError):
                return any(map(_MANIFEST.fullmatch, os.listdir(self._workspace / parent)))
        return False

    def holds_tracked(self, directory: str) -> bool:
        return directory in self._tracked_below

    def too_large(self, is_cache: Callable[[str], bool]) -> set[str]:
        """Return the directories to leave out so that the other untracked files fit the limits."""
        large: set[str] = set()
        self._weigh("", is_cache, large)
        return large

    def _weigh(self, directory: str, is_cache: Callable[[str], bool], large: set[str]) -> float:
        """Return the share of its allowance that a directory takes, without what joins `large`.

        Stops once the whole directory must be left out, so a huge directory is never read in full.
        """
        allowed = 1 if directory else 2
        is_data = directory and self._tracked_below[directory] <= _FEW_TRACKED
        own, gone, inside = self._weigh_files(directory, allowed)
        parts: dict[str, float] = {}
        total = own
        for child in inside:
            if own > allowed or (is_data and gone > _MOST_PARTS):
                break
            if not is_cache(child):
                parts[child] = self._weigh(child, is_cache, large)
                total += parts[child]
                gone += child in large
            while total > allowed and parts:
                large.add(heaviest := max(parts, key=parts.__getitem__))
                total, gone = total - parts.pop(heaviest), gone + 1
        if own > allowed or (is_data and gone > _MOST_PARTS):
            large.add(directory)
            return 0
        return total

    def _weigh_files(self, directory: str, allowed: float) -> tuple[float, int, list[str]]:
        """Return the share of the directory's own files, how many of them are too large, and its
        subdirectories."""
        count = size = oversized = 0
        share, inside = 0.0, []
        with suppress(OSError), os.scandir(self._workspace / directory) as found:
            for each in found:
                path = os.path.join(directory, each.name)
                if each.name == ".git" or path in self._tracked:
                    continue
                if each.is_dir(follow_symlinks=False):
                    inside.append(path)
                elif (length := _size(each)) > self._config.max_file_mib << 20:
                    oversized += 1
                else:
                    count, size = count + 1, size + length
                    share = max(count / FILES_IN_A_DIRECTORY, size / directory_bytes(self._config))
                    if share > allowed:
                        break
        return share, oversized, sorted(inside)

    def _is_ignored(self, directory: str) -> bool:
        """Whether a rule ignores this directory itself. An ignored parent does not count."""
        path, above = self._workspace / directory, parents(directory)
        if gitignore.ignores_its_content(path, gitignore.rules_of(path)):
            return True
        for parent in above:
            if os.path.lexists(self._workspace / parent / ".git"):
                break
            if self._has_rule(parent):
                return False
        return self._has_rule(directory)

    def _has_rule(self, directory: str) -> bool:
        rules = self._rules_in(os.path.dirname(directory))
        return gitignore.is_ignored(str(self._workspace / directory), True, rules)

    def _rules_in(self, directory: str) -> list[gitignore.Rule]:
        if directory not in self._rules:
            path = self._workspace / directory
            if os.path.lexists(path / ".git"):  # a repository of its own, with rules of its own
                above = []
            elif directory:
                above = self._rules_in(os.path.dirname(directory))
            else:
                above = gitignore.inherited_rules(path, path)
            self._rules[directory] = above + gitignore.rules_of(path)
        return self._rules[directory]

    @cached_property
    def _tracked(self) -> set[str]:
        return self._repository.tracked()

    @cached_property
    def _tracked_below(self) -> Counter[str]:
        """How many tracked files each directory holds, at any depth."""
        below: Counter[str] = Counter()
        for directory, count in Counter(x.rpartition("/")[0] for x in self._tracked).items():
            below.update(dict.fromkeys([directory, *parents(directory)], count))
        return below


def has_cache_name(directory: str) -> bool:
    return bool(_CACHE_NAME.fullmatch(os.path.basename(directory)))


def directory_bytes(config: Config) -> int:
    return (config.max_store_mib << 20) // 4


def _size(file: os.DirEntry[str]) -> int:
    try:
        return file.stat(follow_symlinks=False).st_size
    except OSError:
        return 0
