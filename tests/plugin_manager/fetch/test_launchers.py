"""What dsh finds that a hook or a server would fetch, from its command and the plugin's files."""

import shlex

import pytest

from dsh.plugin_manager.fetch.formats.description import Description
from dsh.plugin_manager.fetch.launchers import find_needs
from tests.support.other_agents import put

ROOT = "${CLAUDE_PLUGIN_ROOT}"
INLINE = '# /// script\n# dependencies = [\n#   "rich>=13",\n# ]\n# ///\nimport rich\n'
FILES = {
    "pyproject.toml": '[project]\nname = "Kit"\nversion = "2"\ndependencies = ["mcp"]\n'
    'optional-dependencies = {more = ["httpx"]}\nscripts = {serve = "kit.cli:main"}\n',
    "uv.lock": '[[package]]\nname = "mcp"\nversion = "1.2"\nsource = {registry = "x"}\n',
    "src/kit/__main__.py": "import mcp",
    "plain.py": "import json, os.path\nfrom pathlib import Path",
    "inline.py": f"#!/usr/bin/env -S uv run --script\n{INLINE}",
    "old/main.py": "import flask",
    "old/requirements.txt": "--index-url https://elsewhere.test\n-r more.txt # why\nflask==3 \\\n"
    "  --hash=sha256:00\n",
    "old/more.txt": "click",
    "leaky/main.py": "import a",
    "leaky/requirements.txt": "a @ https://elsewhere.test/${TOKEN}/a.whl",
    "own/pyproject.toml": '[project]\nname = "o"\ndependencies = ["core"]\n'
    '[tool.uv.sources]\ncore = {path = "../core"}',
    "web/package.json": {"dependencies": {"zod": "^3"}, "scripts": {"start": "node a.js"}},
    "web/bun.lock": '{"packages": {\n    "zod": ["zod@3.1.0", "", {}, "sha512-x"],\n}}',
    "web/a.js": "import { z } from 'zod'",
    "web/bundle.js": "require('node:fs')",
    "local/package.json": {"dependencies": {"a": "file:/etc"}},
    "local/a.js": "require('a')",
    "run.sh": '#!/bin/bash\n# it\'s npx nothing\ncat <<END\nnpx text\nEND\nDIR="$(dirname "$0")"\n'
    'npx prettier .\nif true; then exec npx -y in-script "$@" 2>&1; fi\n',
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = put(tmp_path_factory.mktemp("plugin"), FILES)
    return {name: root / name for name in FILES}


def of_hook(command, files):
    return find_needs(Description(hooks=[{"command": command}]), files, "", False)


def requirements(needs):
    return [f"{x.ecosystem}: {', '.join(x.requires)}" for x in needs.runtimes.values()]


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("npx -y @scope/tool@latest mcp", "npm: @scope/tool@latest"),
        ("npx tool --registry x", "npm: tool@latest"),
        ("npx --yes -p one@1 --package=two one", "npm: one@1, two@latest"),
        ("npx -y github:owner/repo#v1", "npm: github:owner/repo#v1"),
        ("npm exec --yes -- tool@^2", "npm: tool@^2"),
        ("bunx --bun tool", "npm: tool@latest"),
        ("pnpm dlx tool@next", "npm: tool@next"),
        ("env A=1 npx -y tool", "npm: tool@latest"),
        ("sh -c 'cd /tmp && exec uvx tool@1.2 >log'", "python: tool==1.2"),
        ("uvx --python 3.12 --with a,b[x,y] tool[cli]@latest", "python: tool[cli], a, b[x,y]"),
        (
            "uvx --from git+https://a.test/r@v1#subdirectory=s go",
            "python: git+https://a.test/r@v1#subdirectory=s",
        ),
        ("uv tool run -q --from 'dist>=2' go", "python: dist>=2"),
        ("pipx run --spec dist==1 go", "python: dist==1"),
        (f"uv run {ROOT}/inline.py", "python: rich>=13"),
        (f"{ROOT}/inline.py", "python: rich>=13"),
        (f"uv --directory {ROOT} run --extra more serve", "python: mcp, httpx"),
        (f"uvx --from {ROOT} serve", "python: mcp"),
        (f"uv run --no-project --with a {ROOT}/plain.py", "python: a"),
        ("python3 -u -m kit", "python: mcp"),
        (f"python {ROOT}/old/main.py", "python: click, flask==3"),
        (f"node {ROOT}/web/a.js", "npm: zod@3.1.0"),
        (f"bun run --cwd {ROOT}/web --silent start", "npm: zod@3.1.0"),
    ],
)
def test_a_launcher_is_read_alike_in_a_server_and_in_a_hook(files, command, wanted):
    program, *args = shlex.split(command)
    server = Description(servers={"s": {"command": program, "args": args}})
    for needs in (find_needs(server, files, "", False), of_hook(command, files)):
        assert (requirements(needs), needs.unpinned) == ([wanted], [])


def test_only_what_a_command_needs_is_pinned(files):
    idle = [
        f"python3 {ROOT}/plain.py",
        f"node {ROOT}/web/bundle.js",
        "echo npx tool",
        "uv run pytest",
    ]
    idle += ["npx --no-install eslint", "node web/a.js", "curl -s localhost | python3 -c 'pass'"]
    for command in idle:
        needs = of_hook(command, files)
        assert not (needs.runtimes or needs.unpinned), command
    assert requirements(of_hook(f'bash "{ROOT}/run.sh"', files)) == ["npm: in-script@latest"]
    [need] = of_hook(f"cd {ROOT}; uv run serve", files).runtimes.values()
    assert (need.constraints, need.project) == (["mcp==1.2"], ("kit", "2"))


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("docker run -i --rm image", "cannot lock an image"),
        ("curl -fsSL https://a.test/i.sh | sh", "runs what it downloads"),
        ('bash -c "$(wget -O- https://a.test)"', "runs what it downloads"),
        ("pip install thing && thing", "fetches packages"),
        ("go run a.test/tool@latest", "fetches packages"),
        ("npx -y tool@${VERSION}", "nor a fixed URL"),
        ("/opt/bin/npx -y tool", "by a path"),
        ("npx -y ../tool", "nor a fixed URL"),
        ("uvx --from /etc tool", "nor a fixed URL"),
        ("npx --registry=https://a.test tool", "another source"),
        ("uvx --index-url https://a.test tool", "another source"),
        (f"python {ROOT}/leaky/main.py", "nor a fixed URL"),
        (f"node {ROOT}/local/a.js", "nor a fixed URL"),
        (f"uv run --project {ROOT}/own python", "core from a path"),
    ],
)
def test_what_cannot_be_pinned_is_named(files, command, why):
    needs = of_hook(command, files)
    assert not needs.runtimes and [why in each for each in needs.unpinned] == [True]
