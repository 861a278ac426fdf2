"""A project: a directory with a dsh.toml, and the profile in the home that holds its plugins.

A path cannot name that profile, since a checkout may move and another may take its place. So the
first sync leaves a random token in the checkout, where no clone gets it, and the profile is named
after the token. Every start looks for a project, so keep the imports light.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import read_derived, read_document, write_atomic, write_document
from dsh.profiles.adopted import adopted_digest, adopted_file
from dsh.profiles.deployed import Stamp
from dsh.profiles.digests import tree_digest
from dsh.profiles.home import PROJECT_PREFIX, Profile
from dsh.profiles.pointer import read_pointer

MANIFEST, LOCK = "dsh.toml", "dsh.lock"

VERSION = 1
"""Of the records that a project's profile keeps."""

AGENTS = ("claude-code", "codex", "cursor", "gemini")

_MOST_BYTES = 32 * 1024**2


class Files(NamedTuple):
    """The text of dsh.toml and dsh.lock. A missing file is empty."""

    manifest: str = ""
    lock: str = ""

    def differences(self, other: Files) -> list[str]:
        return [name for name, a, b in zip((MANIFEST, LOCK), self, other, strict=True) if a != b]


class Synced(NamedTuple):
    """What a generation of a project's profile was made from."""

    files: Files = Files()
    sources: dict[str, str] = {}
    """The digest of each plugin that lies in the repository, by its path."""
    earlier_manifest: str = ""
    """dsh.toml as it was before the command that made the generation."""

    @classmethod
    def read(cls, generation: Path) -> Synced:
        try:
            record = read_document(generation / "project.json", VERSION)
            return cls(Files(*record["files"]), record["sources"], record["earlier_manifest"])
        except (FileNotFoundError, KeyError, TypeError):  # the next sync then asks about everything
            return cls()

    def write(self, generation: Path) -> None:
        write_document(generation / "project.json", VERSION, self._asdict())


class Project(NamedTuple):
    root: Path

    @property
    def top(self) -> Path:
        """The top of its repository. A home may be a repository, and is not the project's."""
        top = _top_above(self.root) or self.root
        return self.root if Path.home().resolve().is_relative_to(top) else top

    def holds_path(self, path: str | Path) -> bool:
        """Whether a path, with every link followed, is among the repository's files."""
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.top) and ".git" not in real.relative_to(self.top).parts

    def relative(self, path: str | Path) -> str:
        """Spell a path as dsh.toml does."""
        text = os.path.relpath(os.path.realpath(path), self.root)
        return text if text.partition("/")[0] in (".", "..") else f"./{text}"

    def digest(self, relative: str) -> str:
        if adopted_file(relative):
            return adopted_digest(self.root / relative)
        return tree_digest(self.root / relative, working_tree=self.top)

    def edited(self, synced: Synced) -> list[str]:
        """List the plugins in the repository that have changed since they were installed."""
        return [path for path, digest in synced.sources.items() if self.digest(path) != digest]

    def files(self) -> Files:
        return Files(*(_read(self.root / name) for name in (MANIFEST, LOCK)))

    def profile(self, home: Path) -> Profile | None:
        """Return the profile of this checkout. None until this user has synced it."""
        profile = self.claimed(home)
        return profile if profile and profile.exists() else None

    def synced(self, home: Path) -> Synced | None:
        """Return what the live generation was made from."""
        profile = self.profile(home)
        return profile and Synced.read(profile.generations / str(read_pointer(profile).live))

    def is_synced(self, home: Path) -> bool:
        """Whether both files are as the live generation was made from."""
        try:
            return (synced := self.synced(home)) is not None and synced.files == self.files()
        except (DshError, OSError):
            return False

    def is_current(self, home: Path) -> bool:
        """Whether a sync would have nothing to do."""
        profile, synced = self.profile(home), self.synced(home)
        if not (profile and synced) or profile.pending_sync.exists():
            return False
        is_deployed = Stamp.read(profile).is_fresh(self.root, str(read_pointer(profile).live))
        return is_deployed and synced.files == self.files() and not self.edited(synced)

    def claimed(self, home: Path) -> Profile | None:
        """Return the profile that this checkout has a token for, though it may not exist yet."""
        profiles = [Profile(home, PROJECT_PREFIX + token.name) for token in self.tokens()]
        roots = {each: root for each in profiles if (root := last_root(each))}
        for profile in (each for each, root in roots.items() if root == self.root):
            return profile
        # A copy has the original's token too. If the original is still there, the profile is its.
        for profile in (each for each, root in roots.items() if not Project(root).holds(each)):
            with suppress(OSError):
                self._record(profile)
            return profile
        return None

    def claim(self, home: Path) -> Profile:
        """Give this checkout a new token. Returns its profile, which does not exist yet."""
        directory, place = self._token_directories()[-1]
        directory.mkdir(parents=True, exist_ok=True)
        if directory.is_relative_to(self.root / ".dsh"):  # it may become a repository later
            write_atomic(directory / ".gitignore", "*\n")
        token = directory / os.urandom(8).hex()
        write_atomic(token, os.fsencode(place))
        profile = Profile(home, PROJECT_PREFIX + token.name)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        profile.directory.mkdir(parents=True)
        with suppress(OSError):  # on one file system, the link count tells gc that it is in use
            os.link(token, profile.token_link)
        self._record(profile)
        return profile

    def tokens(self) -> list[Path]:
        found = []
        for directory, place in self._token_directories():
            with suppress(OSError):
                names = (
                    x for x in sorted(os.listdir(directory)) if re.fullmatch("[0-9a-f]{16}", x)
                )
                found += [directory / x for x in names if _is_for(directory / x, place)]
        return found

    def holds(self, profile: Profile) -> bool:
        return any(PROJECT_PREFIX + token.name == profile.name for token in self.tokens())

    def _token_directories(self) -> list[tuple[Path, str]]:
        """Return each directory that may hold tokens, with the project's path as they give it."""
        own = self.root / ".dsh" / "checkout"
        found = [(own, ".")] if os.path.realpath(own) == str(own) else []
        if (top := _top_above(self.root)) and (git := _git_directory(top)):
            found.append((git / "dsh", str(self.root.relative_to(top))))
        return found

    def _record(self, profile: Profile) -> None:
        write_document(profile.checkout_file, VERSION, {"root": str(self.root)})


def find_project(cwd: Path) -> Project | None:
    """Return the nearest project at or above `cwd`, within its repository."""
    start = Path(os.path.realpath(cwd))
    for directory in (start, *start.parents):
        if os.path.isfile(directory / MANIFEST):
            return Project(directory)
        if _is_top(directory):
            break
    return None


def last_root(profile: Profile) -> Path | None:
    """Return where a project's checkout was when dsh last ran in it."""
    record = read_derived(profile.checkout_file, root=str)
    return Path(record["root"]) if record else None


def _is_top(directory: Path) -> bool:
    return os.path.lexists(directory / ".git")


def _top_above(directory: Path) -> Path | None:
    return next(filter(_is_top, (directory, *directory.parents)), None)


def _git_directory(top: Path) -> Path | None:
    """In a worktree or a submodule, .git is a file that names the directory."""
    git = top / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():
            git = top / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
        return git if (git / "HEAD").is_file() else None
    return None


def _is_for(token: Path, place: str) -> bool:
    return token.is_file() and token.read_bytes() == os.fsencode(place)


def _read(file: Path) -> str:
    if file.is_symlink():  # a command would show or rewrite a file that is not the repository's
        raise DshError(f"{file} is a link", "put the file itself there")
    try:
        with open(file, "rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise DshError(f"{file} is larger than 32 MiB", "restore it from git")
        return data.decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise DshError(f"{file} is not UTF-8", "save it as UTF-8") from None
