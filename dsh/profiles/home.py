"""The dsh home, and where each profile's files lie in it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError, did_you_mean

DEFAULT_PROFILE = "headless"

SAFE_PROFILE = ".safe"  # for --safe; not a valid name, so no command can change the profile

PROJECT_PREFIX = ".project-"  # nor is this, so only --project reaches such a profile

EXPORT_MANIFEST = "dsh-profile.json"

NAME_RULE = "letters, digits, '.', '_' and '-', beginning with a letter or digit, at most 64"


def is_profile_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) is not None


def implied_profile() -> str:
    """Return the name of the profile to use without `--profile`."""
    return os.environ.get("DSH_PROFILE") or DEFAULT_PROFILE


def open_home(path: Path) -> Path:
    """Return the home's real path. Refuse a file, and a home of the TypeScript dsh."""
    home = path.expanduser().resolve()
    if home.exists() and not home.is_dir():
        raise DshError(f"the dsh home {home} is not a directory", "set DSH_HOME to a directory")
    if theirs := next(home.glob("profiles/*/package.json"), None):
        raise DshError(
            f"{home} is a home of the TypeScript dsh (it holds {theirs.relative_to(home)})",
            "set DSH_HOME to another directory; this one was left untouched",
        )
    return home


def profile_names(home: Path) -> list[str]:
    names = filter(is_profile_name, (each.name for each in home.glob("profiles/*")))
    return sorted(name for name in names if Profile(home, name).exists())


class Profile(NamedTuple):
    """The paths of one profile, which need not exist."""

    home: Path
    name: str

    @property
    def directory(self) -> Path:
        return self.home / "profiles" / self.name

    @property
    def pointer_file(self) -> Path:
        """Names the live generation."""
        return self.directory / "profile.json"

    @property
    def spare_pointer_file(self) -> Path:
        return self.directory / "profile.json.spare"

    @property
    def creating_file(self) -> Path:
        """Exists until the first switch, to tell a killed creation from a lost profile.json."""
        return self.directory / ".creating"

    @property
    def patch_file(self) -> Path:
        return self.directory / "patch.yml"

    @property
    def generations(self) -> Path:
        return self.directory / "generations"

    @property
    def trash(self) -> Path:
        """Holds the generations that the last change pruned."""
        return self.generations / "trash"

    @property
    def runtimes(self) -> Path:
        """Holds what is installed for hooks and servers. The generations share it."""
        return self.generations / "runtimes"

    @property
    def data(self) -> Path:
        """Holds each row's `ctx.data`."""
        return self.directory / "plugin-data"

    @property
    def wheels(self) -> Path:
        return self.directory / "wheels"

    @property
    def imported(self) -> Path:
        """Holds a record of the files that each import brought."""
        return self.directory / ".imported"

    def pending_import(self, record: int) -> Path:
        """Exists while an import has switched generations, but not yet put its files in place."""
        return self.imported / f"{record}.pending"

    @property
    def is_project(self) -> bool:
        """Whether it holds a project's plugins: see project.py."""
        return self.name.startswith(PROJECT_PREFIX)

    @property
    def checkout_file(self) -> Path:
        """For a project, says where its checkout is."""
        return self.directory / "checkout.json"

    @property
    def token_link(self) -> Path:
        """For a project, a hard link to the token in its checkout."""
        return self.directory / "token"

    @property
    def pending_sync(self) -> Path:
        """For a project, exists until the files in its checkout have followed a switch."""
        return self.directory / "pending.json"

    @property
    def catalog_home(self) -> Path:
        """Holds `catalogs/`. A project's catalogs are kept apart from the user's."""
        return self.directory / "newest" if self.is_project else self.home

    @property
    def title(self) -> str:
        """What messages call it."""
        return "the project" if self.is_project else f"the profile {self.name!r}"

    @property
    def managed(self) -> set[Path]:
        """The entries of the profile's directory that belong to dsh. The rest are the user's."""
        files = {self.pointer_file, self.spare_pointer_file, self.creating_file}
        return files | {self.generations, self.data, self.wheels, self.imported}

    @property
    def lock_file(self) -> Path:
        return self.home / "locks" / f"{self.name}.lock"

    @property
    def cache(self) -> Path:
        return self.home / "cache" / self.name

    @property
    def made_on_demand(self) -> bool:
        return self.name in (DEFAULT_PROFILE, SAFE_PROFILE)

    def exists(self) -> bool:
        if self.pointer_file.exists():
            return True
        return bool(self.finished_generations()) and not self.creating_file.exists()

    def finished_generations(self) -> list[int]:
        """Return the generations that have a manifest, which is written after the trial passes."""
        names = (each.parent.name for each in self.generations.glob("*/manifest.json"))
        return sorted(int(name) for name in names if name.isdecimal())

    def command(self, words: str) -> str:
        """Return `dsh WORDS` for a hint, with `--profile` or `--project` if it needs that."""
        if self.is_project:
            return re.sub(r"^dsh (plugin|config|profile) \w+", r"\g<0> --project", f"dsh {words}")
        implied = self.name in (implied_profile(), SAFE_PROFILE)
        return f"dsh {words}" if implied else f"dsh --profile {self.name} {words}"

    def refused(self, *causes: str) -> str:
        """Return the message for a refused change."""
        listed = "\n  and ".join(causes[:4])
        return f"refused, and {self.title} is unchanged: {listed}"

    def missing(self) -> DshError:
        nearest = did_you_mean(self.name, profile_names(self.home))
        return DshError(
            f"there is no profile {self.name!r} in {self.home}{nearest}",
            f"make it with `dsh profile create {self.name}`, or see `dsh profile list`",
        )


def settings_file(home: Path) -> Path:
    return home / "settings.yaml"
