"""A generation on disk, and the files in it."""

from pathlib import Path
from typing import NamedTuple, Self

from dsh.profiles.generation.environment import Environment
from dsh.profiles.home import Profile
from dsh.profiles.host.host import Host


def lock_name(isolated: str) -> str:
    """As the standard names the locks that lie side by side."""
    return f"pylock.{isolated}.toml" if isolated else "pylock.toml"


class Generation(NamedTuple):
    directory: Path
    isolated: str = ""
    """The isolated plugin whose lock and environments are meant, if not the profile's own."""

    @classmethod
    def of(cls, profile: Profile, name: int | str) -> Self:
        """`name` is a number, unless the profile has not switched to it, or never will."""
        return cls(profile.generations / str(name))

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def manifest_file(self) -> Path:
        return self.directory / "manifest.json"

    @property
    def lock_file(self) -> Path:
        return self.directory / lock_name(self.isolated)

    @property
    def claims_file(self) -> Path:
        return self.directory / "claims.json"

    @property
    def marks_file(self) -> Path:
        return self.directory / "marks.json"

    @property
    def environments_directory(self) -> Path:
        return self.directory / (f"isolated/{self.isolated}" if self.isolated else "envs")

    def part(self, isolated: str) -> Self:
        return self._replace(isolated=isolated)

    def environment(self, host: Host) -> Environment:
        return Environment(self.environments_directory / host.key)

    def environments(self) -> list[Environment]:
        """One for each host that has opened this generation."""
        return [Environment(root) for root in self.environments_directory.glob("*")]

    def every_environment(self) -> list[Environment]:
        """Those of its isolated plugins too."""
        return [*self.environments(), *map(Environment, self.directory.glob("isolated/*/*"))]

    def move_to(self, place: Self) -> Self:
        self.directory.rename(place.directory)
        return place
