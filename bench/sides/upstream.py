"""The TypeScript dsh, with its telemetry off and every URL that it knows on loopback."""

import json
import os
import shutil
from pathlib import Path

from bench.measure import Failed, Sample, require, run
from bench.packages import bundle_tarball
from bench.sides.base import PLUGINS, Side, check_results

REQUIREMENTS = ("deepseek-harness-runtime-bin==0.2.1rc2", "zstandard")

_URLS = (
    *("DEEPSEEK_BASE_URL", "DEEPSEEK_SEARCH_BASE_URL", "DEEPSEEK_WEB_API_BASE_URL"),
    *("DSH_TELEMETRY_OTLP_URL", "DSH_PRODUCT_ANALYTICS_OTLP_URL", "npm_config_registry"),
)
_LOCATE = "import deepseek_harness_runtime as r; print(r.bundled_runtime_path())"
_READ_LOG = "import sys, zstandard; sys.stdout.buffer.write(zstandard.open(sys.argv[1]).read())"


class Upstream(Side):
    def __init__(self, venv: Path, directory: Path, nowhere: str) -> None:
        self._python = venv / "bin/python"
        # The executable itself: the `dsh` command beside it is a Python shim, and slower.
        located = run(self._python, "-c", _LOCATE, cwd=venv, env={})
        super().__init__(Path(located.out.strip()), directory)
        self._profile = self.home / "profiles/headless"
        # Little is inherited, so that no key, proxy or registry of the user's reaches it.
        self.env = dict.fromkeys(_URLS, nowhere) | {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "DSH_HOME": str(self.home),
            "DSH_TELEMETRY_DISABLED": "1",
            "COREPACK_ENABLE_NETWORK": "0",
            "npm_config_update_notifier": "false",
        }

    def need(self, program: str, major: int = 0) -> None:
        """Raise Failed, with the reason, unless `program` is on PATH and new enough."""
        found = shutil.which(program)
        if found is None:
            raise Failed(f"{program} is not on PATH")
        version = run(found, "--version", cwd=self.workspace, env=self.env).out.strip()
        if major and int(version.lstrip("v").partition(".")[0]) < major:
            raise Failed(f"it needs {program} {major} or newer, and PATH has {version}")

    def turn(self, calls: int | None = None) -> Sample:
        """One sandboxed bash call, or else `calls` calls of a trivial tool."""
        words = ("--profile", "headless", "--patch", self._overlay(calls))
        sample, log = self.logged("sessions/*/*/*.jsonl.zstd", *words)
        lines = run(self._python, "-c", _READ_LOG, log, cwd=self.workspace, env={}).out
        events = map(json.loads, lines.splitlines())
        results = [event["data"]["message"] for event in events if event["type"] == "tool/result"]
        check_results([result["content"][0]["text"] for result in results], calls)
        return sample

    def add(self, name: str) -> Sample:
        return self._change(name, True, "add", bundle_tarball(self.directory, name))

    def remove(self, name: str) -> Sample:
        return self._change(name, False, "remove", name)

    def _change(self, name: str, present: bool, *words: str | Path) -> Sample:
        sample = self.run("plugin", "--profile", "headless", *words)
        manifest = json.loads((self._profile / "package.json").read_bytes())
        listed = name in manifest["dsh"]["profile"]["bundles"]
        on_disk = (self._profile / "node_modules" / name).exists()
        require(listed == on_disk == present, f"upstream's {words[0]} left {name} as it was")
        return sample

    def _overlay(self, calls: int | None) -> Path:
        # Only a file inside the profile can import upstream's own packages.
        path = self._profile / "bench" / f"turn-{calls or 'bash'}.yml"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PLUGINS / "upstream_model.mjs", path.parent)
            config = {"tool": "bash" if calls is None else "say_back", "calls": calls or 1}
            rows = [
                {"insert": [{"id": "model", "name": "./upstream_model.mjs", "config": config}]},
                {"id": "agent-default-model", "config": {"provider": "bench", "model": "bench"}},
            ]
            path.write_text(json.dumps(rows))
        return path
