"""dsh and the fastest native agents, each on the same model server and with a home of its own."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bench.machine import LAST_LINE, NOTES, fill_home
from bench.measure import Sample
from bench.model_server import ModelServer
from bench.sides.base import TASK, Side
from bench.terminal import until_shown

CODEX = ("openai-codex-cli-bin==0.173.0",)
CODEX_PROGRAM = "lib/*/site-packages/codex_cli_bin/bin/codex"
PI = "@earendil-works/pi-coding-agent@1.11.0"

Call = tuple[str, Mapping[str, str]]
_WINDOW = 1_000_000  # so that nobody compacts
_CODEX_CONFIG = """\
model = "m"
model_provider = "loopback"
model_context_window = {window}
check_for_update_on_startup = false
web_search = "disabled"
model_providers.loopback = {{name = "loopback", base_url = "{url}", wire_api = "responses"}}
analytics.enabled = false
feedback.enabled = false
otel = {{exporter = "none", trace_exporter = "none", metrics_exporter = "none"}}

[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false
"""


class Setting(NamedTuple):
    """What the agents share."""

    server: ModelServer
    nowhere: str
    """A URL that refuses every connection."""
    repository: Path
    home_size: int = 1
    """As a multiple of a lived-in home."""


class Agent(Side):
    words: tuple[str, ...]
    """Before the task."""

    def __init__(self, executable: Path, directory: Path, setting: Setting) -> None:
        super().__init__(executable, directory)
        self._server, self.workspace = setting.server, setting.repository
        fill_home(self.home, setting.home_size)
        # Little is inherited, and whatever is not the server leads to a port that refuses.
        self.env = dict.fromkeys(("https_proxy", "http_proxy"), setting.nowhere) | {
            "no_proxy": "127.0.0.1",
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
        }

    def shell(self, command: str) -> Call:
        raise NotImplementedError

    def read(self, file: str) -> Call:
        """Its cheapest way to get at a file."""
        return self.shell(f"cat {file}")

    def turn(self) -> Sample:
        """What the command prints stands nowhere in the command."""
        return self._turn(1, self.shell("echo hello $((6 * 7))"), "hello 42")

    def reading(self, steps: int) -> Sample:
        return self._turn(steps, self.read(NOTES), LAST_LINE)

    def running(self, steps: int) -> Sample:
        return self._turn(steps, self.shell(f"cat {NOTES}"), LAST_LINE)

    def forget_repository(self) -> None:
        """Delete what earlier runs have kept of the repository, if anything."""

    def _turn(self, steps: int, call: Call, expected: str) -> Sample:
        with self._server.asking(steps, *call, expected):
            return self.run(*self.words, TASK)

    def _write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


class Dsh(Agent):
    words = ("run",)

    def __init__(self, executable: Path, directory: Path, setting: Setting) -> None:
        super().__init__(executable, directory, setting)
        self.env["DEEPSEEK_BASE_URL"] = setting.server.url
        self.env["DEEPSEEK_API_KEY"] = "sk-for-the-benchmark"
        # The server asks for one call again and again. The row stays on, so that its time counts.
        self._write("dsh/patch.yml", "- {id: repeats, config: {tellAfter: 9998, stopAfter: 9999}}")
        self.env["DSH_HOME"] = str(self.home / "dsh")

    def shell(self, command: str) -> Call:
        return "bash", {"command": command, "description": "Run it"}

    def read(self, file: str) -> Call:
        return "read", {"file_path": file}

    def forget_repository(self) -> None:
        shutil.rmtree(self.home / "dsh/checkpoints", ignore_errors=True)

    def chat(self) -> Sample:
        return until_shown(b"m>", [self.executable, "chat"], self.workspace, self.env)


class Codex(Agent):
    words = ("exec", "-s", "workspace-write")

    def __init__(self, venv: Path, directory: Path, setting: Setting) -> None:
        super().__init__(next(venv.glob(CODEX_PROGRAM)), directory, setting)
        config = _CODEX_CONFIG.format(url=setting.server.url, window=_WINDOW)
        self._write(".codex/config.toml", config)

    def shell(self, command: str) -> Call:
        return "exec_command", {"cmd": command}


class Pi(Agent):
    _MODEL = ("--provider", "loopback", "--model", "bench-model")
    words = ("-p", *_MODEL)

    def __init__(self, prefix: Path, directory: Path, setting: Setting) -> None:
        super().__init__(prefix / "node_modules/.bin/pi", directory, setting)
        self.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        models = [{"id": "bench-model", "contextWindow": _WINDOW}]
        provider = {"baseUrl": setting.server.url, "api": "openai-completions", "apiKey": "key"}
        document = {"providers": {"loopback": provider | {"models": models}}}
        self._write(".pi/agent/models.json", json.dumps(document))

    def shell(self, command: str) -> Call:
        return "bash", {"command": command}

    def read(self, file: str) -> Call:
        return "read", {"path": file}

    def chat(self) -> Sample:
        """Its first screen ends with the model's name."""
        return until_shown(
            b"bench-model", [self.executable, *self._MODEL], self.workspace, self.env
        )
