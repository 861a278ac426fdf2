"""What the sides have in common: a directory of their own, and the work that they are given."""

from pathlib import Path
from typing import Protocol

from bench.measure import Sample, require, run
from bench.packages import new_name

PLUGINS = Path(__file__).parents[1] / "plugins"
TASK = "please greet"


class Side:
    env: dict[str, str]

    def __init__(self, executable: Path, directory: Path) -> None:
        self.executable, self.directory = executable, directory
        self.home, self.workspace = directory / "home", directory / "workspace"
        # Its own repository's root, so that no harness looks further up for instructions.
        (self.workspace / ".git").mkdir(parents=True)

    def run(self, *words: str | Path) -> Sample:
        return run(self.executable, *words, cwd=self.workspace, env=self.env)

    def logged(self, logs: str, *words: str | Path) -> tuple[Sample, Path]:
        """Run a turn, and find its log: the one new file of the home that matches `logs`."""
        before = set(self.home.glob(logs))
        sample = self.run(*words, TASK)
        new = set(self.home.glob(logs)) - before
        require(len(new) == 1, f"{self.executable} wrote {len(new)} session logs in one turn")
        return sample, new.pop()


class Installer(Protocol):
    def add(self, name: str) -> Sample: ...
    def remove(self, name: str) -> Sample: ...


def time_add(installer: Installer) -> Sample:
    sample = installer.add(name := new_name())
    installer.remove(name)
    return sample


def check_results(texts: list[str], calls: int | None) -> None:
    """`calls` is the number of trivial calls in the turn, or None for the one bash call."""
    expected = ["hello from dsh"] if calls is None else [f"got {n + 1}" for n in range(calls)]
    require(
        [text.strip() for text in texts] == expected,
        f"the log should hold {len(expected)} tool results, ending in {expected[-1]!r}, "
        f"but holds {len(texts)}, ending in {texts[-1:]}",
    )
