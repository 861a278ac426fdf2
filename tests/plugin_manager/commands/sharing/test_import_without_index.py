"""Imports that cannot reach the index that the export was made from."""

import shutil
import sys

from tests.support.index import Index
from tests.support.packages import library, sdist, wheel


def test_a_file_with_the_right_hash_is_good_from_any_place(dsh):
    with Index(dsh.root / "origin") as origin:
        dep = library(origin.directory, "dep")
        plugin = wheel(origin.directory, "a", requires=["dep"])
        dsh("plugin", "add", "a", "--default-index", origin.url)
    dsh("profile", "export", "team")
    dsh.env["UV_CACHE_DIR"] = str(dsh.root / "empty")
    impostor = library(dsh.root / "links", "dep", files={"dep/more.py": ""})
    shutil.copy(plugin, impostor.parent)
    command = ["--profile", "mate", "profile", "import", "team", "--find-links", impostor.parent]
    assert "links does not match its hash" in dsh(*command, code=1).stderr
    with Index(dsh.root / "mirror") as mirror:
        mirror.login = "me:hunter2"
        shutil.copy(dep, mirror.directory)
        dsh(*command, "--default-index", mirror.url.replace("//", "//me:hunter2@"))
    args = ["--profile", "mate"]
    assert dsh.value("a", {"module": "dep.more"}, args=args) is None
    lock = (dsh.home / "profiles/mate/generations/2/pylock.toml").read_text()
    assert origin.address in lock and mirror.address not in lock


def test_a_vendored_export_needs_no_index_and_builds_nothing(dsh):
    mark, here = dsh.root / "mark", f"py3{sys.version_info.minor}"
    with Index(dsh.root / "origin") as origin:
        origin.signature = "signature=hunter2"
        sdist(origin.directory, "source", mark=mark)
        linked = library(origin.directory, "linked")
        link = f"linked @ http://{origin.address}/files/{linked.name}?{origin.signature}"
        plugin = wheel(origin.directory, "a", requires=["source", link])
        plugin = plugin.rename(str(plugin).replace("py3-none", f"{here}-none"))
        dsh("plugin", "add", shutil.copy(plugin, dsh.root), "--default-index", origin.url)
        assert "wheels of a suit only some" in dsh("profile", "export", "--vendor", "team").stderr
    assert "hunter2" not in (dsh.cwd / "team/pylock.toml").read_text()
    dsh("profile", "import", "--check", "team")
    mark.unlink()
    dsh.env["UV_CACHE_DIR"] = str(dsh.root / "empty")
    dsh("--profile", "mate", "profile", "import", "team", "--offline")
    assert dsh.value("a", {"module": "source"}, args=["--profile", "mate"]) == "1.0"
    assert not mark.exists()
