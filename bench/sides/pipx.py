"""The Python peer of `dsh plugin add`."""

from pathlib import Path

from uv import find_uv_bin

from bench.measure import Sample, environment, require
from bench.packages import app_wheel, bundle_wheel, is_installed
from bench.sides.base import Side

PIPX = ("pipx==1.21.8",)


class Pipx(Side):
    """With its uv backend, the faster of its two, and the same uv as the benchmark's."""

    def __init__(self, venv: Path, directory: Path) -> None:
        super().__init__(venv / "bin/pipx", directory)
        self.env = environment(
            PIPX_HOME=self.home,
            PIPX_BIN_DIR=directory / "bin",
            PIPX_MAN_DIR=directory / "man",
            PIPX_COMPLETION_DIR=directory / "completions",
            PIPX_DEFAULT_BACKEND="uv",
            UV_CACHE_DIR=directory / "uv-cache",
            UV_OFFLINE="1",
        )
        self.env["PATH"] = f"{Path(find_uv_bin()).parent}:{self.env['PATH']}"
        self.run("install", app_wheel(directory, "app"))

    def add(self, name: str) -> Sample:
        return self._change(name, True, "inject", "app", bundle_wheel(self.directory, name))

    def remove(self, name: str) -> Sample:
        return self._change(name, False, "uninject", "app", name)

    def install(self, name: str) -> Sample:
        """In an environment of its own."""
        sample = self.run("install", app_wheel(self.directory, name))
        require(is_installed(self.home / "venvs" / name, name), f"pipx did not install {name}")
        self.run("uninstall", name)
        return sample

    def _change(self, name: str, present: bool, *words: str | Path) -> Sample:
        sample = self.run(*words)
        is_done = is_installed(self.home / "venvs/app", name) == present
        require(is_done, f"pipx {words[0]} left {name} as it was")
        return sample
