"""Add popular libraries as a plugin's dependency, each to a new profile; print a Markdown table."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from dsh.plugin_manager.resolve.wheels import write_wheel

# Each case is the requirements of one plugin, with the module that proves each.
CASES: list[dict[str, str]] = [
    *({name: name} for name in ("aiohttp", "anthropic", "boto3", "chromadb", "cryptography")),
    *({name: name} for name in ("django", "docker", "duckdb", "fastapi", "flask", "jinja2")),
    *(
        {name: name}
        for name in ("litellm", "llm", "mcp", "numpy", "openai", "pandas", "playwright")
    ),
    *({name: name} for name in ("polars", "pyarrow", "pytest", "redis", "requests", "rich")),
    *({name: name} for name in ("setuptools", "sqlalchemy", "tiktoken", "trio", "typer", "uvloop")),
    {"beautifulsoup4": "bs4"},
    {"gitpython": "git"},
    {"google-cloud-storage": "google.cloud.storage"},
    {"grpcio": "grpc"},
    {"huggingface-hub": "huggingface_hub"},
    {"langchain": "langchain.agents"},
    {"lxml": "lxml.etree"},
    {"matplotlib": "matplotlib.figure"},
    {"opentelemetry-sdk": "opentelemetry.sdk.trace"},
    {"pillow": "PIL.Image"},
    {"scikit-learn": "sklearn.linear_model"},
    {"semgrep": "semgrep.cli"},
    {"azure-identity": "azure.identity", "azure-storage-blob": "azure.storage.blob"},
    {
        "backports-tarfile": "backports.tarfile",
        "backports-functools-lru-cache": "backports.functools_lru_cache",
    },
    {"nvidia-cuda-runtime-cu12": "nvidia.cuda_runtime", "nvidia-nvtx-cu12": "nvidia.nvtx"},
]
_PLUGIN = b"""\
import importlib
from dsh import tool

inject = ["tools"]

@tool
def load(module: str) -> str:
    "Import a module."
    return importlib.import_module(module).__name__

def apply(ctx):
    ctx.tools.register(load)
"""
HEAD = "| Library | Installs | Imports | Version | Newest release |\n|---|---|---|---|---|"


class Result(NamedTuple):
    library: str
    installs: bool
    imports: bool
    version: str
    newest: str
    """What uv takes for the library alone, on this Python."""
    pins: list[str]
    """The host's pins that dsh said were in the way."""

    @property
    def is_sound(self) -> bool:
        """It works, and it is the newest or dsh said why not."""
        return self.installs and self.imports and (self.version == self.newest or bool(self.pins))

    def __str__(self) -> str:
        installs, imports = ("yes" if each else "**no**" for each in (self.installs, self.imports))
        why = f"dsh names {', '.join(self.pins)}" if self.pins else "**dsh is silent**"
        newest = "yes" if self.version == self.newest else f"no, {self.newest}; {why}"
        return f"| {self.library} | {installs} | {imports} | {self.version} | {newest} |"


def plugin_wheel(directory: Path, requirements: list[str]) -> Path:
    info = "probe-1.0.dist-info"
    head = "Metadata-Version: 2.1\nName: probe\nVersion: 1.0\n"
    requires = "".join(f"Requires-Dist: {each}\n" for each in requirements)
    files = {
        "probe/__init__.py": _PLUGIN,
        "probe/patch.yml": b"- insert: [{id: probe, name: probe}]\n",
        f"{info}/METADATA": (head + requires).encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": b"[dsh.plugins]\nprobe = probe\n[dsh.bundle]\nprobe = probe\n",
    }
    path = directory / "probe-1.0-py3-none-any.whl"
    write_wheel(path, info, files)
    return path


def newest(library: str, directory: Path) -> str:
    words = ["pip", "compile", "-", "--no-deps", "--no-header", "--python", sys.executable]
    done = subprocess.run(
        [find_uv_bin(), *words], input=library, cwd=directory, capture_output=True, text=True
    )
    return match[1] if (match := re.search(r"==(\S+)", done.stdout)) else "unknown"


def try_case(case: dict[str, str], directory: Path) -> list[Result]:
    def dsh(*words: str | Path) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [Path(sys.executable).with_name("dsh"), *words],
            env=os.environ
            | {"DSH_HOME": str(directory / "home"), "DSH_PROFILE": ""}
            | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},  # or its import downloads a price list
            cwd=directory / "work",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode or "warning" in done.stderr:
            print(f"{', '.join(case)}:\n{done.stderr}", file=sys.stderr)
        return done

    (directory / "work").mkdir()
    added = dsh("plugin", "add", plugin_wheel(directory, list(case)))
    imported = []
    if not added.returncode:
        calls = [{"name": "load", "args": {"module": module}} for module in case.values()]
        model = {"provider": "lab-scripted", "model": "lab-echo-1"}
        rows = [
            {"id": "script", "name": "scripted-llm", "config": {"toolCalls": calls}},
            {"id": "agent-default-model", "config": model},
        ]
        (directory / "turn.yml").write_text(json.dumps(rows), "utf-8")
        turn = dsh("run", "--json", "--patch", directory / "turn.yml", "go")
        events = map(json.loads, turn.stdout.splitlines())
        imported = [each["data"].get("value") for each in events if each["type"] == "tool/result"]
    versions = dict(re.findall(r"(?m)^\+ (\S+)==(\S+)", added.stdout))
    pins = re.findall(r"(\S+==\S+) is the host's pin", added.stderr)
    return [
        Result(
            n, n in versions, module in imported, versions.get(n, ""), newest(n, directory), pins
        )
        for n, module in case.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.compat",
        description=__doc__,
        epilog="Exits 1 if a library does not install or import, or is held back in silence.",
    )
    parser.add_argument("only", nargs="*", metavar="LIBRARY", help="try only these")
    only = set(parser.parse_args().only)
    if unknown := only.difference(*CASES):
        parser.error(f"not in the table: {', '.join(sorted(unknown))}")
    print(f"{platform.platform()}, Python {platform.python_version()}\n\n{HEAD}")
    results: list[Result] = []
    for case in sorted(CASES, key=min):
        if not only or only & case.keys():
            with tempfile.TemporaryDirectory(prefix="dsh-compat-") as directory:
                found = try_case(case, Path(directory))
            print(*found, sep="\n", flush=True)
            results += found
    return 0 if all(each.is_sound for each in results) else 1


if __name__ == "__main__":
    sys.exit(main())
