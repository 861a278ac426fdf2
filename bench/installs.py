"""Adding plugins: from a catalog beside the agents' own installers, and packages beside pipx."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.machine import QUIET, commit_all, write_plugin
from bench.measure import Job, Sample, environment, interleave, require, run
from bench.packages import new_name
from bench.report import Row
from bench.sides.agents import CODEX, CODEX_PROGRAM
from bench.sides.base import time_add
from bench.stage import Stage

CLAUDE_CODE = ("@anthropic-ai/claude-code@2.1.358",)

_PLUGINS, _SKILLS_EACH, _CATALOG = 20, 5, "team"
_MORE_ROUNDS = 3  # for the short rows


class CatalogClient(NamedTuple):
    executable: Path
    add_catalog: tuple[str, ...]
    add: tuple[str, ...]
    takes_many: bool = False
    """Whether one command can add several plugins."""

    def install(self, catalog: Path, names: Sequence[str], nowhere: str) -> Sample:
        """The time is the sum of the commands', and the memory is that of the largest."""
        home = Path(tempfile.mkdtemp(dir=catalog.parent))
        own = environment(HOME=home, https_proxy=nowhere, http_proxy=nowhere)
        env = {name: x for name, x in own.items() if not name.startswith("XDG_")} | QUIET
        specs = [f"{name}@{_CATALOG}" for name in names]
        batches = [specs] if self.takes_many else [[spec] for spec in specs]
        commands = [(*self.add_catalog, str(catalog)), *((*self.add, *x) for x in batches)]
        taken = [run(self.executable, *words, cwd=home, env=env) for words in commands]
        skills = {file.parent.name for file in home.rglob("kit*-skill*/SKILL.md")}
        require(len(skills) == len(names) * _SKILLS_EACH, f"{home} has {len(skills)} skills")
        shutil.rmtree(home)
        return Sample(sum(each.ms for each in taken), max(each.mib for each in taken))


def catalog(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh()
    names = [f"kit{number}" for number in range(_PLUGINS)]
    source = _publish(dsh.directory / "catalog", names)
    sides = {"dsh": CatalogClient(dsh.executable, ("catalog", "add"), ("plugin", "add"), True)}
    marketplace = ("plugin", "marketplace", "add")
    if codex := stage.program("codex", CODEX, CODEX_PROGRAM):
        sides["Codex"] = CatalogClient(codex, marketplace, ("plugin", "add"))
    if claude := stage.program("claude", CLAUDE_CODE, "node_modules/*/claude-code-*/claude"):
        sides["Claude Code"] = CatalogClient(claude, marketplace, ("plugin", "install"))
    for work, chosen, targets in (
        (f"Add a catalog and its {_PLUGINS} plugins", names, {"Codex": 0.5}),
        ("Add a catalog and one plugin", names[:1], {"Codex": 5, "Claude Code": 1}),
    ):
        jobs = {n: partial(x.install, source, chosen, stage.nowhere) for n, x in sides.items()}
        taken = interleave(jobs, stage.runs)
        yield Row(work, taken.pop("dsh"), taken, targets)


def package(stage: Stage) -> Iterator[Row]:
    jobs: dict[str, Job] = {"dsh": partial(time_add, stage.dsh().fill())}
    if pipx := stage.pipx():
        jobs["`pipx inject`"] = partial(time_add, pipx)
    taken = interleave(jobs, stage.runs * _MORE_ROUNDS)
    yield Row("Add a local Python package", taken.pop("dsh"), taken, 0.7)


def isolated(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill()

    def ours() -> Sample:
        sample = dsh.add_isolated(name := new_name())
        dsh.remove(name)
        return sample

    jobs: dict[str, Job] = {"dsh": ours}
    if pipx := stage.pipx():
        jobs["`pipx install`"] = lambda: pipx.install(new_name())
    taken = interleave(jobs, stage.runs)
    yield Row("The same, isolated", taken.pop("dsh"), taken)


def _publish(root: Path, names: Sequence[str]) -> Path:
    for name in names:
        write_plugin(root / "plugins" / name, name, _SKILLS_EACH)
    plugins = [{"name": name, "source": f"./plugins/{name}"} for name in names]
    (root / ".claude-plugin").mkdir()
    listing = {"name": _CATALOG, "owner": {"name": "The team"}, "plugins": plugins}
    (root / ".claude-plugin/marketplace.json").write_text(json.dumps(listing))
    commit_all(root)
    return root
