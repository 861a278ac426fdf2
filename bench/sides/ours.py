"""dsh, installed from its wheel, with a home of its own."""

import json
from pathlib import Path
from typing import Any

from bench.measure import Sample, disk_kib, environment, require
from bench.packages import bundle_wheel, is_installed, new_name, tool_wheel, trial_mark
from bench.sides.base import PLUGINS, TASK, Side, check_results
from dsh.profiles.generation import Generation


class Dsh(Side):
    def __init__(self, executable: Path, directory: Path) -> None:
        super().__init__(executable, directory)
        self._cache = directory / "uv-cache"  # beside the home, so that hard links work
        self.env = environment(DSH_HOME=self.home, UV_CACHE_DIR=self._cache)
        self._bundles: list[str] = []
        self.tool = "say_back"
        """The trivial tool that a turn calls."""
        self.log = Path()
        """The log of the latest turn."""

    def fill(self, bundles: int = 0, *requirements: str) -> "Dsh":
        """Make the profile, with that many tiny bundles and those packages."""
        self.run("profile", "create", "headless")
        self._bundles = [new_name() for _ in range(bundles)]
        wheels = [bundle_wheel(self.directory, name) for name in self._bundles]
        if wheels or requirements:
            self.run("plugin", "add", *wheels, *requirements)
        for name in [*self._bundles, *requirements]:
            require(self._holds(name), f"dsh did not install {name}")
        return self

    def turn(self, calls: int | None = None) -> Sample:
        """One sandboxed bash call, or else `calls` calls of a trivial tool."""
        sample, self.log = self.logged("sessions/*.jsonl", "run", "--patch", self._overlay(calls))
        results = [event["data"] for event in self.events("tool/result")]
        check_results([result["content"][0]["text"] for result in results], calls)
        if calls is None:
            require(results[0]["value"]["sandbox"], "dsh ran bash outside a sandbox")
        lines = set(sample.err.splitlines())
        require(all(f"mounted {name}" in lines for name in self._bundles), "a bundle did not mount")
        return sample

    def resume(self) -> Sample:
        """Add a turn of one call to the latest session, then put its log back as it was."""
        before, steps = self.log.read_bytes(), len(self.events("tool/result"))
        sample = self.run("run", "--patch", self._overlay(1), "--resume", self.log.stem, TASK)
        added = [event["data"] for event in self.events("tool/result")[steps:]]
        check_results([result["content"][0]["text"] for result in added], 1)
        # The scripted model writes the number of messages that it was sent into the call's id.
        whole = added[0]["call_id"] == f"call-{2 * steps + 3}-1"
        require(whole, "the resumed model was not sent the whole history")
        self.log.write_bytes(before)
        return sample

    def events(self, kind: str) -> list[dict[str, Any]]:
        with self.log.open(encoding="utf-8") as lines:
            return [event for event in map(json.loads, lines) if event.get("type") == kind]

    def add(self, name: str) -> Sample:
        wheel = bundle_wheel(self.directory, name)
        before = disk_kib(self.home, self._cache)
        sample = self._change(name, True, "plugin", "add", wheel)
        require(trial_mark(self.directory, name).exists(), f"no trial boot mounted {name}")
        return sample._replace(disk_kib=disk_kib(self.home, self._cache) - before)

    def add_isolated(self, name: str) -> Sample:
        return self._change(
            name, True, "plugin", "add", "--isolated", tool_wheel(self.directory, name)
        )

    def remove(self, name: str) -> Sample:
        return self._change(name, False, "plugin", "remove", name)

    def _change(self, name: str, present: bool, *words: str | Path) -> Sample:
        before = self._live()
        sample = self.run(*words)
        require(self._live() != before, f"dsh {words[1]} did not switch the generation")
        require(self._holds(name) == present, f"dsh {words[1]} left {name} as it was")
        return sample

    def _live(self) -> int:
        return int(json.loads((self.home / "profiles/headless/profile.json").read_bytes())["live"])

    def _holds(self, name: str) -> bool:
        # Not `dsh profile python`: a command between two timed ones might warm a cache for them.
        generation = self.home / f"profiles/headless/generations/{self._live()}"
        return any(
            is_installed(venv.root, name) for venv in Generation(generation).every_environment()
        )

    def _overlay(self, calls: int | None) -> Path:
        path = self.directory / f"turn-{calls or 'bash'}.yml"
        rows = ["- id: agent-default-model\n  config: {provider: lab-scripted, model: bench}"]
        if calls is None:
            rows += ["- {id: model, name: scripted-llm}"]
        else:
            plugin = json.dumps(str(PLUGINS / "steps.py"))
            rows += [
                f"- {{id: model, name: {plugin}, config: {{calls: {calls}, tool: {self.tool}}}}}"
            ]
            rows += [f"- {{id: agents, config: {{maxSteps: {calls + 1}}}}}"]
        if not path.exists():  # a user's patch is not new at each start
            path.write_text("\n".join(rows), encoding="utf-8")
        return path
