"""A plugin's files arrive whole from links, submodules, browsers' URLs and archives."""

import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.archives import archive_location, npm_location, unpack
from dsh.plugin_manager.fetch.git import is_page, page_location
from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, put, skill
from tests.support.packages import commit_all, git
from tests.support.profiles import directory, refused


def installed(dsh):
    """Return the text of all that the profile's kept wheels hold."""
    wheels = map(zipfile.ZipFile, directory(dsh).glob("wheels/*/dsh_converted*.whl"))
    return "".join(f"{name} {wheel.read(name)}" for wheel in wheels for name in wheel.namelist())


def mount(repository, submodules):
    """Commit submodules, each given by its path as a URL and a commit."""
    sections = (f'[submodule "{k}"]\npath = {k}\nurl = {x[0]}\n' for k, x in submodules.items())
    put(repository, {".gitmodules": "".join(sections)})
    for path, (_, commit) in submodules.items():
        (repository / path).mkdir(parents=True)
        git(repository, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return commit_all(repository)


def test_links_within_a_catalog_become_copies_and_reach_nothing_else(dsh):
    mine = put(dsh.root / "mine", {"SKILL.md": skill("mine", "s3cr3t")})
    files = {
        MARKETPLACE: {"name": "shop", "plugins": [{"name": "kit", "source": "./plugins/alias"}]},
        "plugins/alias": Path("kit"),
        f"plugins/kit/{CLAUDE}": Path("../../../shared/manifest.json"),
        "plugins/kit/skills/lint": Path("../../../skills/lint"),
        "plugins/kit/skills/absolute": mine,
        "plugins/kit/skills/above": Path("../../../../../../mine"),
        "plugins/kit/skills/loop": Path("../../../skills/loop"),
        "plugins/kit/settings.txt": Path("../../.env"),
        "plugins/kit/notes.md": Path("../../private/notes.md"),
        "plugins/kit/config.txt": Path("../../.git/HEAD"),
        "plugins/kit/up": Path("../.."),
        "skills/loop": Path("loop"),
        "skills/lint/SKILL.md": skill("lint"),
        "skills/lint/rules.md": Path("../../shared/rules.md"),
        "shared/rules.md": "No tabs",
        "shared/manifest.json": {"name": "kit", "version": "3"},
        ".env": "KEY=s3cr3t",
        ".gitignore": "private/",
        "private/notes.md": "s3cr3t",
    }
    source = publish(dsh, "acme/shop", files)
    dsh("catalog", "add", source)
    for spec in ("github:acme/shop/plugins/alias", "kit@shop", source / "plugins/kit"):
        shutil.rmtree(directory(dsh), ignore_errors=True)
        added = dsh("plugin", "add", spec)
        assert "+ kit==3" in added.stdout and "took 1 skill: lint" in added.stderr
        for name in ("up", "absolute", "above", "loop", "settings.txt", "notes.md", "config.txt"):
            assert f"{name}: " in added.stderr
        text = installed(dsh)
        assert "lint/rules.md b'No tabs'" in text and "s3cr3t" not in text and "refs/" not in text


def test_a_submodule_comes_at_its_commit_and_never_from_this_machine(dsh):
    deep = publish(dsh, "acme/deep", {"more.md": "Deep down"})
    pack = publish(dsh, "acme/pack", {"SKILL.md": skill("pack", "As pinned")})
    pinned = mount(pack, {"deep": ("../deep", git(deep, "rev-parse", "HEAD"))})
    publish(dsh, "acme/pack", {"SKILL.md": skill("pack", "Later")})
    mine = put(dsh.root / "mine", {"SKILL.md": skill("mine", "s3cr3t")})
    private, ran = commit_all(mine), dsh.root / "ran"
    urls = [mine, mine.as_uri(), "../../../mine", "https://github.com/../mine"]
    local = {f"skills/x{n}": (url, private) for n, url in enumerate([*urls, f"ext::touch {ran}"])}
    kit = publish(dsh, "acme/kit", {CLAUDE: {"name": "kit"}})
    mount(kit, local | {"skills/pack": ("https://github.com/acme/pack", pinned)})

    said = dsh("plugin", "add", "github:acme/kit").stderr
    assert "took 1 skill: pack" in said and not ran.exists()
    assert all(f"left out {path}: it is a submodule" in said for path in local)
    text = installed(dsh)
    assert "As pinned" in text and "Deep down" in text and "s3cr3t" not in text
    put(kit, {"commands/go.md": "Go"})
    assert "skills/pack: it is a submodule that is not" in dsh("plugin", "add", kit).stderr
    assert "+ pack" in dsh("plugin", "add", "github:acme/kit/skills/pack").stdout


def test_a_url_from_the_browser_names_its_branch_and_directory(dsh, monkeypatch):
    source = publish(dsh, "o/r", {"README.md": ""})
    git(source, "tag", "fix")
    git(source, "checkout", "-b", "fix/T-7")
    publish(dsh, "o/r", {"libs/ui/SKILL.md": skill("ui")})
    url = "https://github.com/o/r/tree/fix/T-7/libs/ui"
    assert "offline" in refused(dsh, "plugin", "add", "--offline", url)
    assert "took 1 skill: ui" in dsh("plugin", "add", url).stderr
    assert "Nothing to change" in dsh("plugin", "update").stderr

    for name in (each for each in dsh.env if each.startswith("GIT_")):
        monkeypatch.setenv(name, dsh.env[name])
    for page, location in {
        "blob/fix/T-7/libs/ui/SKILL.md?plain=1#L3": "@fix/T-7#subdirectory=libs/ui",
        "-/tree/fix%2FT-7/a%20b/?ref_type=heads": "@fix/T-7#subdirectory=a%20b",
        "-/blob/refs/heads/fix/T-7/.claude-plugin/marketplace.json": "@fix/T-7",
        "tree/fix/libs": "@fix#subdirectory=libs",
        "tree/abc1234/libs": "@abc1234#subdirectory=libs",
        "tree/v1.0": "@v1.0",
        "?tab=readme-ov-file": "",
    }.items():
        found = page_location(f"https://github.com/o/r/{page}")
        assert found == f"git+https://github.com/o/r{location}"
    assert is_page("https://git.example.invalid/group/sub/r/-/tree/main/x")
    assert not is_page("https://github.com/o/r/blob/main/a-1-py3-none-any.whl?raw=true")


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o120777 if isinstance(content, Path) else 0o100755) << 16
            archive.writestr(member, str(content))
    return data.getvalue()


def shop(dsh, **sources):
    entries = [{"name": name, "source": source} for name, source in sources.items()]
    dsh("catalog", "add", put(dsh.root / "s", {MARKETPLACE: {"name": "shop", "plugins": entries}}))


def test_an_archive_is_checked_and_unpacked(dsh, index):
    data = zipped({"kit-1/skills/a/SKILL.md": skill("a"), "kit-1/skills/b": Path("/etc")})
    (index.directory / "kit.zip").write_bytes(data)
    source = {"source": "archive", "url": f"http://{index.address}/files/kit.zip"}
    digest = hashlib.sha256(data).hexdigest().upper()
    shop(dsh, kit=source | {"sha256": digest}, forged=source | {"sha256": "0" * 64})
    assert "does not match" in refused(dsh, "plugin", "add", "forged@shop")
    said = dsh("plugin", "add", "kit@shop").stderr
    assert "took 1 skill: a" in said and "skills/b: it leads out" in said
    assert "Nothing to change" in dsh("plugin", "update").stderr
    dsh("profile", "export", "team")
    assert "+ kit" in dsh("--profile", "mate", "profile", "import", "team").stdout
    assert dsh("plugin", "outdated", "--json").json() == []
    (index.directory / "kit.zip").write_bytes(zipped({"skills/a/SKILL.md": skill("a", "New.")}))
    shop(dsh, kit=source)
    assert dsh("plugin", "outdated", "--json").json()[0]["latest"] == "0 (new build)"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_an_npm_package_is_fetched_and_none_of_its_scripts_runs(dsh, index):
    ran, registry = dsh.root / "ran", f"http://{index.address}/files/"
    scripts = dict.fromkeys(["prepare", "prepack", "postinstall"], f"touch {ran}")
    versions = {}
    for version in ("1.2.0", "2.0.0"):
        about = {"name": "kit", "version": version}
        files = {
            "package.json": about | {"scripts": scripts},
            CLAUDE: about,
            "commands/go.md": "Go",
        }
        with tarfile.open(index.directory / f"kit-{version}.tgz", "w:gz") as archive:
            archive.add(put(dsh.root / version, files), "package")
        versions[version] = about | {"dist": {"tarball": f"{registry}kit-{version}.tgz"}}
    (index.directory / "kit").write_text(json.dumps({"name": "kit", "versions": versions}))
    shop(dsh, kit={"source": "npm", "package": "kit", "version": "^1", "registry": registry})
    added = dsh("plugin", "add", "kit@shop", env={"npm_config_cache": str(dsh.root / "npm")})
    assert "+ kit==1.2.0" in added.stdout and not ran.exists()


def test_bad_archives_and_their_entries_are_refused(tmp_path):
    target = put(tmp_path / "target", {})
    through_link = {"a": tmp_path, "a/out": "x"}
    for data in (b"", b"PK", b"<html>", zipped({"../out": "x"}), zipped(through_link)):
        with pytest.raises(DshError):
            unpack(data, target)
    assert not (tmp_path / "out").exists()
    for package, version in (("-g", ""), ("a", "file:/x"), ("a", ".."), ("a", "o/r"), ("./a", "")):
        with pytest.raises(DshError):
            npm_location(package, version, "")
    for url in ("file:///x.zip", "/x.zip", "http://a.invalid/x.zip"):
        with pytest.raises(DshError):
            archive_location(url, "")
