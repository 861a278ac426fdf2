"""Run the real `dsh` command, cut off from the developer's settings and from any real server."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOWHERE = "http://127.0.0.1:9"
_PROVIDERS = ("DEEPSEEK_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_", "OLLAMA_")
_ADDRESSES = ["DEEPSEEK", "OPENAI", "ANTHROPIC", "GOOGLE_GEMINI", "OPENROUTER"]


class Result(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)

    @property
    def events(self):
        """The events of a run with --json."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def results(self):
        return [event["data"] for event in self.events if event["type"] == "tool/result"]


class Dsh:
    def __init__(self, root, cache):
        self.root, self.cache = root, cache
        self.home = root / "home"
        self.cwd = root / "work"
        self.cwd.mkdir(exist_ok=True)
        self.user = root / "user"
        self.user.mkdir(exist_ok=True)
        self.command = [str(Path(sys.executable).with_name("dsh"))]
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("DSH_", "UV_", "PIP_", "PYTHON", "PYTEST_", *_PROVIDERS))
        } | {
            "HOME": str(self.user),
            "DSH_HOME": str(self.home),
            **{f"{name}_BASE_URL": NOWHERE for name in _ADDRESSES},
            "OLLAMA_HOST": NOWHERE,
            "XDG_CONFIG_HOME": str(root / "config"),
            "UV_CACHE_DIR": str(cache / "uv"),
            "UV_DEFAULT_INDEX": str(cache),  # a directory with no packages in it
            "UV_HTTP_RETRIES": "0",
        }

    def use_real_index(self):
        """Take packages from wherever this machine's uv takes them."""
        for name in ("UV_DEFAULT_INDEX", "UV_CACHE_DIR", "UV_HTTP_RETRIES", "XDG_CONFIG_HOME"):
            del self.env[name]
        keep = ("HOME", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_CACHE_DIR", "XDG_CONFIG_HOME")
        self.env |= {name: value for name, value in os.environ.items() if name.startswith(keep)}

    def start(self, *args, env=None, cwd=None, **options):
        """Start dsh in a process group of its own."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.command, *map(str, args)],
            env=self.env | (env or {}),
            cwd=cwd or self.cwd,
            encoding="utf-8",
            start_new_session=True,
            **pipes | options,
        )

    def __call__(self, *args, code=0, input=None, **options):
        """Run dsh, and assert its exit status (None takes any) and that it shows no traceback."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=180)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "--verbose" in args or "Traceback (most recent" not in stderr, stderr
        return Result(args, process.returncode, stdout, stderr)

    def write(self, name, text):
        """Write a file, dedented, outside the working directory unless `name` is absolute."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def script(self, *calls, final_text="done"):
        """An overlay whose scripted model makes these `(name, args)` calls, one a step."""
        steps = [{"name": name, "args": args} for name, args in calls]
        config = {"toolCalls": steps, "finalText": final_text}
        model = {"provider": "lab-scripted", "model": "lab-echo-1"}
        rows = [
            {"id": "lab-scripted-llm", "name": "scripted-llm", "config": config},
            {"id": "agent-default-model", "config": model},
        ]
        return self.write(f"script-{os.urandom(4).hex()}.yml", json.dumps(rows, ensure_ascii=False))

    def turn(self, *calls, args=(), **options):
        """Run a scripted turn with --json. See `.results` and `.events`."""
        return self("run", "--json", "--patch", self.script(*calls), *args, "go", **options)

    def value(self, tool, arguments=None, **options):
        """The value of one successful call of a tool, made by a model in a real turn."""
        [result] = self.turn((tool, arguments or {}), **options).results
        assert not result["is_error"], result
        return result["value"]
