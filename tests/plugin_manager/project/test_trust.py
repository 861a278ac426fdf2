"""Neither file is trusted: what they cannot bring, and what the lock holds a sync to."""

import json

from tests.plugin_manager.fetch.test_sources import zipped
from tests.support.launched import (
    hooks_file,
    node_program,
    publish_sdk,
    python_program,
    use_registry,
)
from tests.support.osv import Osv, advisory
from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, put, skill
from tests.support.packages import commit_all, git, library, project, wheel
from tests.support.registries import Registry
from tests.support.team import files, installed, lock, replace, start_project, teammate


def test_nothing_runs_or_is_read_outside_before_a_yes(dsh):
    ran = dsh.root / "ran"
    tool = project(dsh.cwd / "tool", "tool")
    replace(tool / "pyproject.toml", 'backend = "uv_build"', 'backend = "b"\nbackend-path = ["."]')
    put(tool, {"b.py": f"open({str(ran)!r}, 'w')"})
    outside = put(dsh.root / "outside", {"SKILL.md": skill("outside")})
    put(dsh.cwd, {"link": outside})
    for source in ("../outside", "./link", outside, outside.as_uri(), "link/", "./tool"):
        (dsh.cwd / "dsh.toml").write_text(f'version = 1\n[plugins]\ntool = "{source}"\n')
        error = dsh("sync", code=1).stderr
        assert ("consent" if source == "./tool" else "dsh.toml:3: tool: ") in error
        assert source == "./tool" or "not a path within the repository" in error
    assert "consent" in dsh("config", "set", "--project", "todos", "x=1", code=1).stderr
    assert "there is no dsh.lock" in dsh("sync", "--frozen", "--yes", code=1).stderr
    assert not ran.exists() and not (dsh.cwd / "dsh.lock").exists()


def test_the_lock_holds_every_kind_of_pin(dsh, index):
    hooks = hooks_file("npx -y js", "uvx py")
    publish(dsh, "acme/kit", {CLAUDE: {"name": "kit"}, "hooks/hooks.json": hooks})
    patch = "- insert: [{id: box, name: box, isolated: true, needs: [network]}]\n"

    def release(version):
        node_program(registry, "js", f"{version}.0")
        python_program(index.directory, "py", version)
        library(index.directory, "dep", version)
        wheel(index.directory, "box", version, requires=["dep"], patch=patch)

    with Registry(dsh.root / "registry") as registry:
        use_registry(dsh, registry, "npm-token-7f3a9c1e5b")
        release("1.0")
        start_project(dsh)
        dsh("plugin", "add", "--project", "--yes", "github:acme/kit", "box")
        dsh("plugin", "allow", "--project", "kit", "write")
        commit_all(dsh.cwd)
        manifest, text = (each.decode() for each in files(dsh))
        assert 'box = {source = "box", isolated = true, allow = ["network"]}' in manifest
        assert "127.0.0.1" not in text and "npm-token" not in text
        release("2.0")

        mate, pins = teammate(dsh), lock(dsh)["plugins"]
        question = mate("sync", code=1).stderr
        for shown in ("js@1.0.0", "py 1.0", "box 1.0, dep 1.0", "(network)", "kit write in the"):
            assert shown in question
        for digest in (pins["kit"]["sha256"], pins["box"]["packages"][1]["sha256"][0]):
            replace(mate.cwd / "dsh.lock", digest, "0" * 64)
            assert "does not match its hash" in mate("sync", "--yes", code=1).stderr
            git(mate.cwd, "checkout", "dsh.lock")
        done = mate("sync", "--frozen", "--yes")
        assert done.stderr.count("as --yes allows") == 1, done.stderr
        for line in ("+ js==1.0.0 (pinned", "+ py==1.0 (pinned", "+ dep==1.0 (isolated"):
            assert line in done.stdout

        # A narrower range that allows the pin moves nothing, and nor does a lost lock.
        replace(mate.cwd / "dsh.toml", 'source = "box"', 'source = "box>=1"')
        assert "box has changed in dsh.toml" in mate("sync", "--frozen", code=1).stderr
        (mate.cwd / "dsh.lock").unlink()
        mate("sync", "--yes")
        assert files(mate)[1].decode() == text.replace('source = "box"', 'source = "box>=1"')
        mate("plugin", "update", "--project", "box")
        assert installed(mate)["box"] == "2.0"


def test_archives_npm_packages_and_a_registrys_servers_are_locked_and_audited(dsh, index):
    def release(version):
        about = {"name": "packed", "version": version}
        registry.add_node_package(
            "packed", version, {CLAUDE: json.dumps(about), "commands/a.md": "A"}
        )
        node_program(registry, "wx", version)
        package = {"registryType": "npm", "identifier": "wx", "version": version}
        server = {"server": {"name": "io.example/wx", "version": version, "packages": [package]}}
        put(served / "v0.1/servers/io.example/wx/versions", {version: server, "latest": server})

    def archive(body):
        put(served, {"zipped.zip": zipped({"skills/b/SKILL.md": skill("b", body)})})

    with Registry(served := dsh.root / "registry") as registry, Osv() as osv:
        use_registry(dsh, registry)
        release("1.0.0")
        archive("One.")
        entries = [
            {"name": "packed", "source": {"source": "npm", "package": "packed"}},
            {
                "name": "zipped",
                "source": {"source": "archive", "url": f"{registry.url}/zipped.zip"},
            },
        ]
        publish(dsh, "acme/shop", {MARKETPLACE: {"name": "shop", "plugins": entries}})
        publish_sdk(index.directory)
        start_project(dsh)
        dsh("catalog", "add", "--project", "github:acme/shop")
        server = f"mcp:io.example/wx#registry={registry.url}"
        dsh("plugin", "add", "--project", "--yes", "packed@shop", "zipped@shop", server)
        commit_all(dsh.cwd)
        release("2.0.0")

        mate = teammate(dsh)
        archive("Two.")
        assert "zipped: its content does not match" in mate("sync", "--yes", code=1).stderr
        archive("One.")
        mate("sync", "--frozen", "--yes")
        assert installed(mate) == {"packed": "1.0.0", "zipped": "0", "wx": "1.0.0"}
        assert not git(mate.cwd, "status", "--porcelain")
        osv.matches["npm:wx", "1.0.0"] = [
            advisory("X-1", "wx", "introduced 0", "fixed 2.0.0", ecosystem="npm")
        ]
        audit = ("plugin", "audit", "--project", f"--service-url={osv.url}", "--public=wx")
        found = mate(*audit, code=1)
        assert "X-1" in found.stdout and "update --project" in found.stdout + found.stderr
