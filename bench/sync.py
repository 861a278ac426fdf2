"""A teammate's first sync of a project, beside APM and `skills`, and a sync with nothing to do."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.machine import QUIET, commit_all, write_plugin
from bench.measure import Job, Sample, environment, interleave, require, run
from bench.report import Row
from bench.stage import Stage

APM, SKILLS = ("apm-cli==0.35.0",), ("skills@1.7.4",)

_PLUGINS, _SKILLS_EACH = 20, 3
_HOST = "https://git.example.invalid/team"  # git is told that this is a folder


class Team:
    """One installer's project. Each run is a fresh clone, with an empty home and no cache."""

    def __init__(self, executable: Path, hub: Path, nowhere: str, *sync: str) -> None:
        self._executable, self._hub, self._nowhere, self._sync = executable, hub, nowhere, sync
        self.checkout = self._lead = self._new_user()
        self.checkout.mkdir()
        self.git("init")

    def run(self, *words: str) -> Sample:
        return run(self._executable, *words, cwd=self.checkout, env=self._environment())

    def git(self, *words: str | Path) -> None:
        run("git", *words, cwd=self.checkout, env=self._environment())

    def commit(self, *files: str) -> None:
        self.git("add", *files)
        self.git("commit", "--message=plugins")

    def first_sync(self, places: Sequence[str]) -> Sample:
        if self.checkout != self._lead:
            shutil.rmtree(self.checkout.parent)
        self.checkout = self._new_user()
        self.checkout.mkdir()
        self.git("clone", self._lead, ".")
        sample = self.run(*self._sync)
        for place in places:
            count = len([*self.checkout.glob(f"{place}/*/SKILL.md")])
            require(count == _PLUGINS * _SKILLS_EACH, f"{place} has {count} skills")
        return sample

    def _new_user(self) -> Path:
        home = Path(tempfile.mkdtemp(dir=self._hub.parent))
        identity = "[user]\nname = bench\nemail = bench@example.invalid\n"
        redirect = f'[url "{self._hub.as_uri()}"]\ninsteadOf = {_HOST}\n'
        (home / ".gitconfig").write_text(identity + redirect)
        return home / "checkout"

    def _environment(self) -> dict[str, str]:
        home, proxies = self.checkout.parent, ("https_proxy", "http_proxy")
        own = environment(HOME=home, DSH_HOME=home / ".dsh", UV_CACHE_DIR=home / "uv")
        kept = {
            name: x
            for name, x in own.items()
            if not name.startswith(("XDG_", "GIT_", "UV_OFFLINE"))
        }
        return kept | QUIET | dict.fromkeys(proxies, self._nowhere)


def cold(stage: Stage) -> Iterator[Row]:
    for work, together in (("20 repositories", False), ("one repository", True)):
        hub, both = _publish(stage, together), (".claude/skills", ".agents/skills")
        places = [("all", f"plugins/{x}") if together else (x, "") for x in _names()]
        jobs: dict[str, Job] = {"dsh": partial(_dsh(stage, hub, places).first_sync, both)}
        if apm := stage.program("apm", APM, "bin/apm"):
            team = Team(apm, hub, stage.nowhere, "install", "--frozen")
            needs = [{"git": f"{_HOST}/{x}.git"} | ({"path": y} if y else {}) for x, y in places]
            about = {"name": "project", "version": "1.0.0", "targets": ["claude", "codex"]}
            text = json.dumps(about | {"dependencies": {"apm": needs}})
            (team.checkout / "apm.yml").write_text(text)
            team.run("install")
            team.commit("apm.yml", "apm.lock.yaml")
            jobs["APM"] = partial(team.first_sync, both)
        if skills := stage.program("skills", SKILLS, "node_modules/.bin/skills"):
            team = Team(skills, hub, stage.nowhere, "experimental_install")
            for name in dict(places):
                options = ("--skill", "*", "--full-depth", "--agent", "claude-code", "codex", "-y")
                team.run("add", f"{_HOST}/{name}.git", *options)
            team.commit("skills-lock.json")
            jobs["`skills`"] = partial(team.first_sync, both[1:])  # it restores only that folder
        taken = interleave(jobs, stage.runs)
        yield Row(f"First sync of {_PLUGINS} plugins, from {work}", taken.pop("dsh"), taken, 0.5)


def idle(stage: Stage) -> Iterator[Row]:
    team = _dsh(stage, _publish(stage, together=False), [(name, "") for name in _names()])

    def job() -> Sample:
        sample = team.run("sync")
        require("Nothing to change" in sample.err, "the sync had something to do")
        return sample

    jobs: dict[str, Job] = {"dsh": job, "dsh --version": partial(team.run, "--version")}
    taken = interleave(jobs, stage.runs * 3)  # the command is short, and the spread wide
    yield Row("Sync with nothing to do", taken.pop("dsh"), taken, 2.0)


def _dsh(stage: Stage, hub: Path, places: Sequence[tuple[str, str]]) -> Team:
    team = Team(stage.dsh().executable, hub, stage.nowhere, "sync", "--frozen", "--yes")
    specs = (f"git+{_HOST}/{x}.git" + (f"#subdirectory={y}" if y else "") for x, y in places)
    team.run("init", "--agent=claude-code", "--agent=codex")
    team.run("plugin", "add", "--project", *specs)
    team.commit("dsh.toml", "dsh.lock")
    return team


def _names() -> list[str]:
    return [f"kit{number}" for number in range(_PLUGINS)]


def _publish(stage: Stage, together: bool) -> Path:
    hub = stage.dsh().directory / "hub"
    for name in _names():
        root = hub / "all.git/plugins" / name if together else hub / f"{name}.git"
        write_plugin(root, name, _SKILLS_EACH)
    for repository in hub.iterdir():
        commit_all(repository)
    return hub
