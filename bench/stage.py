"""Install each side in a virtual environment of its own, and hand out fresh homes."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from uv import find_uv_bin

from bench.machine import fill_repository
from bench.measure import Failed, environment, require, run
from bench.model_server import ModelServer
from bench.sides import agents, pipx
from bench.sides.ours import Dsh

CHECKOUT = Path(__file__).parents[1]
T = TypeVar("T")


class Stage:
    def __init__(self, work: Path, scratch: Path, nowhere: str, runs: int, peers: bool) -> None:
        self._work, self._scratch, self.nowhere, self._peers = work, scratch, nowhere, peers
        self.runs = runs
        self.skipped: dict[str, str] = {}
        """What was left out, and why."""

    def install_dsh(self) -> None:
        built = self._directory()
        self._uv("build", "--wheel", "--python", sys.executable, "--out-dir", built, CHECKOUT)
        self._venv("dsh", *map(str, built.glob("*.whl")))

    def dsh(self) -> Dsh:
        """With a home that does not exist yet."""
        return Dsh(self._work / "venvs/dsh/bin/dsh", self._directory())

    def pipx(self) -> pipx.Pipx | None:
        return self._peer("pipx", "add", pipx.PIPX, lambda venv: pipx.Pipx(venv, self._directory()))

    def program(self, name: str, requirements: tuple[str, ...], pattern: str) -> Path | None:
        """A peer's executable, which matches `pattern` in its environment."""
        return self._peer(name, "an install", requirements, lambda venv: next(venv.glob(pattern)))

    def on_the_wire(self) -> dict[str, agents.Agent]:
        setting = self._setting
        found: dict[str, agents.Agent | None] = {
            "dsh": self.dsh_on_the_wire(),
            "Codex": self._peer(
                "codex",
                "a turn",
                agents.CODEX,
                lambda x: agents.Codex(x, self._directory(), setting),
            ),
            "pi": self._peer(
                "pi", "a turn", (agents.PI,), lambda x: agents.Pi(x, self._directory(), setting)
            ),
        }
        return {name: agent for name, agent in found.items() if agent}

    def dsh_on_the_wire(self, home_size: int = 1) -> agents.Dsh:
        setting = self._setting._replace(home_size=home_size)
        return agents.Dsh(self._work / "venvs/dsh/bin/dsh", self._directory(), setting)

    @cached_property
    def _setting(self) -> agents.Setting:
        fill_repository(repository := self._directory(), tracked=2_000, installed=20_000)
        return agents.Setting(ModelServer(), self.nowhere, repository)

    def _peer(
        self, name: str, doing: str, requirements: tuple[str, ...], make: Callable[[Path], T]
    ) -> T | None:
        if not self._peers or name in self.skipped:
            return None
        venv, wanted = self._work / "venvs" / name, "\n".join([sys.version, *requirements])
        stamp, left_out = venv / "installed.txt", name
        try:
            if not stamp.exists() or stamp.read_text() != wanted:
                print(f"installing {requirements[0]}", file=sys.stderr)
                (self._npm if name in ("pi", "skills", "claude") else self._venv)(
                    name, *requirements
                )
                stamp.write_text(wanted)
            left_out = f"{name} ({doing})"
            return make(venv)
        except Failed as error:
            self.skipped[left_out] = str(error)
            return None

    def _venv(self, name: str, *requirements: str) -> None:
        venv = self._work / "venvs" / name
        self._uv("venv", "--clear", "--no-project", "--python", sys.executable, venv)
        self._uv("pip", "install", "--compile-bytecode", "--python", venv, *requirements)

    def _npm(self, name: str, *packages: str) -> None:
        version = run("node", "--version", cwd=self._scratch, env=environment()).out
        require(int(version[1:].partition(".")[0]) >= 22, "it needs Node 22 or newer on PATH")
        words = ("install", "--ignore-scripts", "--prefix", self._work / "venvs" / name)
        run("npm", *words, *packages, cwd=self._scratch, env=environment())

    def _uv(self, *words: str | Path) -> None:
        run(find_uv_bin(), *words, cwd=self._scratch, env=environment())

    def _directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))
