"""Run the bundled uv, with the user's own settings and none of their project's."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import tomli_w
from uv import find_uv_bin

from dsh.core.errors import DshError, indent
from dsh.core.grants import allows
from dsh.core.secrets import without_secrets
from dsh.plugin_manager.resolve.indexes import NO_CUTOFF, address, is_gone, locations
from dsh.plugin_manager.resolve.uv_settings import absolute, user_settings
from dsh.profiles.manifest import AddedPackage, Indexes


class UvError(DshError):
    def __init__(self, doing: str, output: str) -> None:
        super().__init__(f"{doing}:\n{indent(output)}" if output else doing)
        self.output = output

    @property
    def one_line(self) -> str:
        return " ".join(self.output.split()) or "uv failed"


class Uv(NamedTuple):
    """The options to run uv with."""

    directory: Path
    """Where uv runs."""
    given: Indexes = Indexes()
    """The command's index options, with any credentials."""
    offline: bool = False
    no_build: bool = False
    lock: int | None = None
    """The profile's lock. An installing uv holds it too, since uv may outlive a killed dsh."""
    indexes: Indexes = Indexes()
    """Where this uv looks, besides the places in the user's settings."""
    variables: Mapping[str, str] = {}
    no_scripts: bool = False
    """Run no build scripts: this uv works for an isolated plugin without the grant `build`."""
    only_looks: bool = False
    """Run none for any package, whatever its grants: the change is only to be shown."""

    @property
    def is_offline(self) -> bool:
        return self.offline or user_settings().is_on("offline")

    @property
    def may_build(self) -> bool:
        return not (self.no_build or self.no_scripts)

    @property
    def cutoff(self) -> str:
        """The `exclude-newer` in force, if there is one."""
        ours = self.given.exclude_newer or self.indexes.exclude_newer
        cutoff = ours or user_settings().text("exclude-newer")
        return "" if cutoff == NO_CUTOFF else cutoff

    def granting(self, added: AddedPackage | None) -> Uv:
        """Return a uv that runs build scripts only if the package's grants allow them."""
        is_confined = added is not None and not allows(added.in_force, "build")
        return self._replace(no_scripts=is_confined or self.only_looks)

    def without_cutoff(self) -> Uv:
        return self._replace(given=self.given._replace(exclude_newer=NO_CUTOFF))

    def refresh_flags(self, names: Iterable[str]) -> list[str]:
        """Return the flags that make uv ask the index about these packages, and not its cache."""
        return [] if self.is_offline else [f"--refresh-package={name}" for name in names]

    def run(self, doing: str, *words: str | Path, lock: bool = False) -> str:
        """Run uv and return its messages. If it fails, the error starts with `doing`."""
        self.directory.mkdir(parents=True, exist_ok=True)
        flags = ["--no-python-downloads", "--color=never"]
        if self.offline:
            flags.append("--offline")
        with (
            self._config() as config,
            subprocess.Popen(
                [find_uv_bin(), config, *flags, *words],
                cwd=self.directory,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                pass_fds=[self.lock] if lock and self.lock is not None else [],
            ) as process,
        ):
            try:
                output = without_secrets(process.communicate()[1])
            finally:
                process.kill()
        if process.returncode:
            raise UvError(doing, output)
        return output

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a private directory, fit for secrets. After a kill, the next change deletes it."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="build-", dir=self.directory) as directory:
            yield Path(directory)

    def with_login(self, location: str) -> str:
        """Add credentials to a remembered URL, if the command or the settings have them."""
        known = [location, *locations(self.given), *locations(user_settings().indexes)]
        spellings = [each for each in known if address(each) == address(location)]
        return next((each for each in spellings if each != without_secrets(each)), location)

    @contextmanager
    def _config(self) -> Iterator[str]:
        """Yield the flag that gives uv the user's settings, and stops its search for others."""
        if not (config := user_settings().config):
            yield "--no-config"
            return
        with self.scratch() as scratch:
            (scratch / "uv.toml").write_text(tomli_w.dumps(config), "utf-8")
            yield f"--config-file={scratch / 'uv.toml'}"

    def _environment(self) -> dict[str, str]:
        settings, indexes = user_settings(), self.indexes
        variables = dict(settings.variables)
        for name in ("UV_INDEX_URL", "UV_CONSTRAINT"):  # passed on below, and by the solver
            variables.pop(name, None)

        def joined(name: str, separator: str, ours: Iterable[str]) -> str:
            theirs = map(absolute, filter(None, variables.get(name, "").split(separator)))
            return separator.join(dict.fromkeys(map(self.with_login, [*ours, *theirs])))

        extra, links = (filterfalse(is_gone, x) for x in (indexes.extra, indexes.find_links))
        ours = {
            # Through the environment, which keeps passwords out of the process list.
            "UV_INDEX": joined("UV_INDEX", " ", extra),
            "UV_FIND_LINKS": joined("UV_FIND_LINKS", ",", links),
            "UV_DEFAULT_INDEX": self.with_login(
                indexes.default or indexes.ambient or settings.ambient
            ),
            "UV_PRERELEASE": indexes.prerelease,
            "UV_EXCLUDE_NEWER": self.given.exclude_newer or indexes.exclude_newer,
            "UV_NO_BUILD": "" if self.may_build else "1",
            # The same source then gives the same wheel, so adding it again changes nothing.
            "SOURCE_DATE_EPOCH": "315532800",
            "UV_NO_WRAP": "1",
        }
        return (
            variables | {name: value for name, value in ours.items() if value} | {**self.variables}
        )


def with_options(
    uv: Uv,
    index: Sequence[str] = (),
    default_index: str | None = None,
    find_links: Sequence[str] = (),
    prerelease: str | None = None,
    offline: bool = False,
    no_build: bool = False,
    exclude_newer: str | None = None,
) -> Uv:
    """Give `uv` the index options of a command line."""
    extra, links = tuple(map(absolute, index)), tuple(map(absolute, find_links))
    given = Indexes(extra, absolute(default_index), links, prerelease or "")
    if exclude_newer is not None:
        given = given._replace(exclude_newer=_checked_cutoff(uv, exclude_newer.strip()))
    return uv._replace(given=given, offline=offline, no_build=no_build)


def _checked_cutoff(uv: Uv, text: str) -> str:
    """Return `text` if uv accepts it as a date or a duration, and raise if not."""
    try:
        words = ("pip", "compile", "-", f"--exclude-newer={text}", "--python", sys.executable)
        uv.run("cannot run uv", *words)
    except UvError as error:
        if "--exclude-newer" not in error.output:
            raise
        raise DshError(
            f"--exclude-newer cannot be {text!r}",
            "give an age in hours, days or weeks ('7 days'), a date (2026-01-31), a time "
            "(2026-01-31T12:00:00Z), or false to lift it",
        ) from error
    return text
