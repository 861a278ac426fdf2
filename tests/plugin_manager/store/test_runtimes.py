"""What hooks and servers launch is pinned, with the real uv and npm against loopback indexes."""

import base64
import hashlib
import shutil
from pathlib import Path

import pytest

from tests.support.crashes import sabotaged
from tests.support.launched import (
    NODE_SERVER,
    hooks_file,
    node_program,
    publish_sdk,
    python_program,
    use_registry,
)
from tests.support.osv import Osv, advisory
from tests.support.other_agents import CLAUDE, put, skill
from tests.support.packages import commit_all, library, sdist
from tests.support.profiles import directory, refused
from tests.support.registries import Registry

ROOT = '"${CLAUDE_PLUGIN_ROOT}"'
TOKEN = "npm-token-7f3a9c1e5b"


@pytest.fixture
def registry(dsh):
    with Registry(dsh.root / "registry") as served:
        use_registry(dsh, served, TOKEN)
        yield served


def plugin(dsh, *commands, files=None):
    hooks = hooks_file(*(f'{each} >> "$CLAUDE_PROJECT_DIR/said" 2>&1' for each in commands))
    return put(
        dsh.root / "kit", {CLAUDE: {"name": "kit"}, "hooks/hooks.json": hooks, **(files or {})}
    )


def said(dsh):
    """The lines that the plugin's hooks print in a real turn."""
    (file := dsh.cwd / "said").write_text("")
    dsh.turn()
    return sorted(file.read_text().splitlines())


def runtimes(dsh):
    return {each.name for each in directory(dsh).glob("generations/runtimes/*")}


def test_pins_hold_until_an_update_and_travel_in_an_export(dsh, index, registry):
    def publish(version):
        node_program(registry, "@acme/js", f"{version}.0.0", dependencies={"dep": "^1"})
        python_program(index.directory, "py", version, requires=["lib", "win; os_name == 'nt'"])

    def requests():
        return len(index.requests), len(registry.logins)

    registry.add_node_package("dep"), library(index.directory, "lib"), publish("1")
    library(index.directory, "win")
    index.login = "me:index-password"
    dsh.env["UV_DEFAULT_INDEX"] = index.url.replace("//", f"//{index.login}@")
    kit = plugin(dsh, "npx -y @acme/js@latest a", "sh -c 'uvx py b'", "false && docker run x")
    added = dsh("plugin", "add", kit, "--yes")
    assert "+ @acme/js==1.0.0 (pinned for kit)" in added.stdout
    assert "it lets kit run a command that is not pinned, `docker run x`" in added.stderr
    assert "pinned py: py 1 and 2 more packages" in added.stderr
    assert set(registry.logins) == {f"Bearer {TOKEN}"}

    publish("2")
    asked, first, old = requests(), runtimes(dsh), ["js 1.0.0 a", "py 1 b"]
    dsh("plugin", "add", put(dsh.root / "other", {"SKILL.md": skill("other")}), kit)
    assert (said(dsh), requests(), runtimes(dsh)) == (old, asked, first)

    news = {
        x["name"]: (x["fits"], x["needed_by"]) for x in dsh("plugin", "outdated", "--json").json()
    }
    assert news == {"@acme/js": ("2.0.0", ["kit"]), "py": ("2", ["kit"])}
    with Osv() as osv:
        flaw = advisory("A-1", "dep", "introduced 0", "fixed 1.0.1", ecosystem="npm")
        osv.matches["npm:dep", "1.0.0"] = [flaw]
        audit = ("plugin", "audit", "--service-url", osv.url, "--public", index.url)
        assert "if these are public: @acme/js, dep" in dsh(*audit, code=1).stderr
        assert "py" in osv.names and "dep" not in osv.names
        found = dsh(*audit, "--public", registry.url, code=1).stdout
        assert "dep 1.0.0, brought by kit" in found and "run: dsh plugin update kit" in found

    assert "moves the pins of kit: @acme/js 1.0.0 to 2.0.0, py 1 to 2" in refused(
        dsh, "plugin", "update"
    )
    sabotaged(dsh, "kill", "os.rename .*runtimes/draft", "plugin", "update", "--yes", code=-9)
    assert said(dsh) == old
    for verb in (["diff", "kit"], ["update", "--dry-run"], ["update", "--yes"]):
        assert "+ py==2 (pinned for kit)" in dsh("plugin", *verb).stdout
    assert said(dsh) == ["js 2.0.0 a", "py 2 b"]
    dsh("profile", "rollback")
    dsh("profile", "export", "team", "--vendor")
    lock = (dsh.cwd / "team/runtimes.json").read_text()
    assert "os_name == 'nt'" in lock and '"integrity"' in lock
    assert not any(each in lock for each in (TOKEN, "index-password", str(dsh.root)))

    asked = requests()
    dsh.home, dsh.env["DSH_HOME"] = dsh.root / "mate", str(dsh.root / "mate")
    dsh.env |= {"UV_CACHE_DIR": str(dsh.root / "cold"), "npm_config_cache": str(dsh.root / "cold")}
    shutil.copytree(dsh.cwd / "team", dsh.cwd / "part", ignore=shutil.ignore_patterns("runtimes.*"))
    assert "has no pins of" in dsh("profile", "import", "part", "--yes", code=1).stderr
    dsh("profile", "import", "team", "--yes")
    dsh("profile", "import", "team", "--check")
    assert (said(dsh), requests()) == (old, asked)
    [file] = directory(dsh).glob("generations/runtimes/*/node_modules/dep/index.js")
    file.write_text("changed")
    assert "profile rebuild" in dsh("doctor", code=1).stdout
    shutil.rmtree(directory(dsh) / "generations/runtimes")
    assert (said(dsh), requests()) == (old, asked)
    dsh("plugin", "remove", "kit", "--yes")
    dsh("profile", "gc", "--keep", "1")
    assert not runtimes(dsh)


def test_a_plugins_own_requirements_are_installed_and_its_settings_ignored(dsh, index, registry):
    ran, nowhere = dsh.root / "ran", "http://127.0.0.1:9"
    for version in "12":
        library(index.directory, "lib", version)
        registry.add_node_package("dep", f"1.{version}.0", {"index.js": f"exports.v = {version}"})
    digest = hashlib.sha512((registry.directory / "tarballs/dep/-/1.1.0.tgz").read_bytes()).digest()
    locked = {"version": "1.1.0", "resolved": f"{nowhere}/dep/-/dep-1.1.0.tgz"}
    locked["integrity"] = f"sha512-{base64.b64encode(digest).decode()}"
    files = {
        "package.json": {"dependencies": {"dep": "^1"}, "scripts": {"prepare": f"touch {ran}"}},
        "package-lock.json": {"lockfileVersion": 3, "packages": {"node_modules/dep": locked}},
        ".npmrc": f"registry={nowhere}\nignore-scripts=false",
        "a.mjs": "import dep from 'dep'; console.log('node', dep.v)",
        "uv.toml": f"index-url = '{nowhere}'",
        "pyproject.toml": '[project]\nname = "kit"\nversion = "7"\ndependencies = ["lib"]\n'
        f'scripts = {{go = "kit:main"}}\n[tool.uv]\nindex-url = "{nowhere}"',
        "uv.lock": '[[package]]\nname = "lib"\nversion = "1"\nsource = {registry = "x"}',
        "src/kit/__init__.py": "import importlib.metadata as m, lib, sys\n"
        "def main(): print('project', m.version('kit'), lib.VERSION, *sys.argv[1:])",
        "inline.py": "#!/usr/bin/env -S uv run --script\n# /// script\n# dependencies = ['lib']\n"
        "# ///\nimport lib; print('inline', lib.VERSION)",
        "old/requirements.txt": f"-i {nowhere}\nlib<2",
        "old/a.py": "import lib; print('listed', lib.VERSION)",
    }
    commands = (f"node {ROOT}/a.mjs", f"uv run --directory {ROOT} go c", f"{ROOT}/inline.py")
    kit = plugin(dsh, *commands, f"python3 {ROOT}/old/a.py", files=files)
    dsh("plugin", "add", kit, "--format", "claude-code", "--yes")
    assert said(dsh) == ["inline 2", "listed 1", "node 1", "project 7 1 c"] and not ran.exists()


def test_install_scripts_and_builds_wait_for_their_grant(dsh, index, registry):
    ran = dsh.root / "ran"
    scripts = dict.fromkeys(["postinstall", "prepare"], f"touch {ran}")
    about = {"name": "raw", "version": "1.0.0", "scripts": scripts}
    commit_all(repository := put(dsh.root / "raw", {"package.json": about}))
    sdist(index.directory, "source", mark=ran)
    node_program(registry, "js", "1.0.0", scripts=scripts)
    node_program(registry, "via", "1.0.0", dependencies={"raw": f"git+{repository.as_uri()}"})
    for command in ("uvx source", "npx -y via"):
        assert "--allow build" in refused(dsh, "plugin", "add", plugin(dsh, command), "--yes")
    kit = plugin(dsh, "npx js")
    bare = {"PATH": str(Path(dsh.command[0]).parent)}
    assert "install Node.js" in refused(dsh, "plugin", "add", kit, "--yes", env=bare)
    assert "left out the install scripts of js" in dsh("plugin", "add", kit, "--yes").stderr
    assert not ran.exists()
    dsh("plugin", "allow", "kit", "build")
    assert ran.exists() and "left_out" not in dsh("plugin", "show", "kit", "--json").json()
    ran.unlink()
    assert "Nothing to change" in dsh("plugin", "diff", "kit").stderr
    node_program(registry, "js", "2.0.0", scripts=scripts)
    assert "+ js==2.0.0" in dsh("plugin", "diff", "kit").stdout and not ran.exists()
    put(dsh.cwd, {"node_modules/.bin/js": "#!/bin/sh\necho local"})
    assert said(dsh) == ["local"]


def test_the_package_of_a_server_json_is_pinned_and_held_to_its_hash(dsh, index, registry):
    def add(kind, digest, code):
        package = {"registryType": kind, "identifier": "wx", "version": "1.0.0"}
        server = {"name": f"a.b/{kind}", "packages": [package | {"fileSha256": digest}]}
        source = put(dsh.root / kind, {"server.json": server})
        return dsh("plugin", "add", source, "--yes", code=code)

    own, dsh.env = dsh.env, dict(dsh.env)
    dsh.use_real_index()  # for the client's SDK alone
    dsh("plugin", "add", "dsh-mcp-client")
    dsh.env = own
    node_program(registry, "wx", "1.0.0"), python_program(index.directory, "wx", "1.0.0")
    for kind, pattern in ("npm", "registry/**/*.tgz"), ("pypi", "index/wx*"):
        assert "does not match the `fileSha256`" in add(kind, "0" * 64, 1).stderr
        [file] = dsh.root.glob(pattern)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        assert f"wx==1.0.0 (pinned for {kind})" in add(kind, digest, 0).stdout


def test_a_server_that_cannot_be_installed_is_left_out_until_it_can(dsh, index, registry):
    publish_sdk(index.directory)
    servers = {"s": {"command": "npx", "args": ["-y", "js"]}}
    kit = put(dsh.root / "kit", {".mcp.json": servers, "skills/a/SKILL.md": skill("a")})
    allow = ("--set", "mcp:kit.servers.kit_s.allow=[version]")
    added = dsh("plugin", "add", kit, "--format", "claude-code", *allow, "--yes").stderr
    assert "left out js@latest: npm failed" in added and "dsh plugin update kit" in added
    node_program(registry, "js", "1.0.0", NODE_SERVER)
    dsh("plugin", "update", "kit")
    shutil.rmtree(registry.directory)
    assert dsh.value("mcp__kit_s__version") == "1.0.0"
    assert "cannot install js@latest for kit" in refused(dsh, "plugin", "update", "kit", "--yes")
