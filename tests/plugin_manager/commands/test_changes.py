import shutil

from dsh.core import terminal as printing
from tests.apps.conftest import terminal
from tests.support.cli import NOWHERE
from tests.support.index import Index
from tests.support.other_agents import publish, skill
from tests.support.packages import library, project, wheel
from tests.support.profiles import directory, on_disk, plugins, refused, tools, write_patch

__all__ = ["terminal"]


def test_update_moves_only_what_is_named_and_what_that_needs(dsh, index):
    def publish(version):
        library(index.directory, "shared", version)
        library(index.directory, "other", version)
        wheel(index.directory, "a", version, requires=[f"shared>={version}", "other"])
        wheel(index.directory, "b", version, requires=["shared"])

    publish("1.0")
    dsh("plugin", "add", "a", "b")
    publish("2.0")
    dsh("plugin", "disable", "a")
    assert dsh("plugin", "add", wheel(dsh.root, "c")).stdout == "+ c==1.0\n+ row c\n"
    updated = dsh("plugin", "update", "a").stdout
    assert updated == "- a==1.0\n+ a==2.0\n- shared==1.0\n+ shared==2.0\n"
    assert plugins(dsh) == {"a": ("2.0", False), "b": ("1.0", True), "c": ("1.0", True)}
    assert dsh("plugin", "update").stdout == "- b==1.0\n+ b==2.0\n- other==1.0\n+ other==2.0\n"
    assert "Nothing to change" in dsh("plugin", "update").stderr


def test_a_new_plugin_may_move_a_shared_dependency_and_nothing_else(dsh, index):
    for name in ("shared", "other"):
        library(index.directory, name, "1.0")
    dsh("plugin", "add", wheel(dsh.root, "a", requires=["shared", "other"]))
    for name in ("shared", "other"):
        library(index.directory, name, "2.0")
    added = dsh("plugin", "add", wheel(dsh.root, "b", requires=["shared>=2"])).stdout
    assert added == "+ b==1.0\n- shared==1.0\n+ shared==2.0\n+ row b\n"


def test_update_builds_a_path_again(dsh):
    project(dsh.cwd / "p", "a", "1.0")
    dsh("plugin", "add", "./p")
    project(dsh.cwd / "p", "a", "2.0")
    dsh("plugin", "update", "a", cwd=dsh.root)
    assert dsh.value("a")["version"] == "2.0"


def test_a_source_that_is_gone_holds_up_no_other_update(dsh):
    gone = wheel(dsh.root, "gone")
    dsh("plugin", "add", gone, project(dsh.cwd / "p", "a", "1.0"))
    gone.unlink()
    project(dsh.cwd / "p", "a", "2.0")
    assert f"{gone} is gone" in dsh("plugin", "update", "gone", "a", code=1).stderr
    assert f"{gone} is gone" in dsh("plugin", "update").stderr
    assert plugins(dsh) == {"gone": ("1.0", True), "a": ("2.0", True)}


def test_removing_a_configured_bundle_warns_and_takes_its_orphans(dsh, index):
    library(index.directory, "only-a")
    library(index.directory, "both")
    a = wheel(dsh.root, "a", requires=["only-a", "both"])
    dsh("plugin", "add", a, wheel(dsh.root, "b", requires=["both"]))
    patch = write_patch(dsh, "# mine\n- {id: a, config: {x: 1}}\n")
    removed = dsh("plugin", "remove", "a")
    assert removed.stdout == "- a==1.0\n- only-a==1.0\n- row a\n"
    assert f"dsh: warning: {patch}:2" in removed.stderr
    assert dsh.value("b", {"module": "only_a"}) is None
    assert "did you mean 'b'" in refused(dsh, "plugin", "remove", "bb")
    assert "plugin why both" in refused(dsh, "plugin", "remove", "both")


def test_remove_disable_and_rollback_need_no_network_and_no_cache(dsh, index):
    library(index.directory, "dep")
    wheel(index.directory, "a", requires=["dep"])
    wheel(index.directory, "b")
    dsh("plugin", "add", "a", "b")
    dsh.env |= {"UV_DEFAULT_INDEX": NOWHERE, "UV_CACHE_DIR": str(dsh.root / "empty")}
    index.requests.clear()
    dsh("plugin", "disable", "b")
    dsh("plugin", "remove", "a")
    dsh("profile", "rollback")
    dsh("plugin", "add", wheel(dsh.root, "c"))
    assert dsh.value("a", {"module": "dep"}) == "1.0"
    assert index.requests == []


def test_dry_run_says_what_would_change_and_changes_nothing(dsh):
    before = on_disk(dsh)
    patch = "[{id: a, name: a}, {id: agents, config: {maxSteps: 3}}]"
    said = dsh("plugin", "add", "--dry-run", wheel(dsh.root, "a", patch=patch)).stdout
    assert said == "+ a==1.0\n~ row agents: config (by bundle a)\n+ row a\n"
    assert on_disk(dsh) == before


def test_show_and_why(dsh, index):
    library(index.directory, "leaf")
    library(index.directory, "middle", requires=["leaf>=1", "idna"])
    path = wheel(dsh.root, "a", requires=["middle"])
    dsh("plugin", "add", path)
    shown = dsh("plugin", "show", "A", "--json").json()
    assert [shown[key] for key in ("source", "rows", "plugins")] == [str(path), ["a"], ["a"]]
    why = dsh("plugin", "why", "leaf").stdout
    assert why == "leaf==1.0 is supplied by the profile\n  a -> middle -> leaf>=1\n"
    why = dsh("plugin", "why", "idna").stdout
    assert "by the host" in why and "a -> middle -> idna" in why and "dsh-harness -> httpx" in why


def test_an_index_is_remembered_without_its_password(dsh, index):
    with Index(dsh.root / "private") as private:
        private.login = "user:s3cr3t"
        url = f"http://user:s3cr3t@{private.address}/simple"
        wheel(private.directory, "a", "1.0")
        wheel(index.directory, "a", "9.0")  # a stranger's, of the same name
        said = [
            dsh("plugin", "add", "a", "--index", url),
            dsh("plugin", "add", wheel(dsh.root, "b")),
        ]
        wheel(private.directory, "a", "2.0")
        said.append(dsh("plugin", "update", "a", code=1))
        assert "password" in said[-1].stderr
        said.append(dsh("plugin", "update", "a", env={"UV_INDEX": url}))
        assert plugins(dsh)["a"] == ("2.0", True)
        private.login = None
        wheel(private.directory, "a", "3.0")
        dsh("plugin", "update")
        assert plugins(dsh)["a"] == ("3.0", True)
        for spec in ("missing", f"git+http://user:s3cr3t@{private.address}/x.git"):
            said.append(dsh("plugin", "add", spec, "--index", url, "--verbose", code=1))
    dsh("profile", "export", dsh.home / "export")
    assert not any("s3cr3t" in each.stdout + each.stderr for each in said)
    files = (path for path in dsh.home.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if b"s3cr3t" in path.read_bytes()] == []


def test_find_links_prereleases_no_build_and_offline(dsh, index):
    wheel(dsh.cwd / "links", "a", "1.0")
    wheel(dsh.cwd / "links", "a", "2.0rc1")
    dsh("plugin", "add", "a", "--find-links", "links", "--offline")
    assert plugins(dsh)["a"][0] == "1.0"
    dsh("plugin", "update", "a", "--prerelease", "allow", cwd=dsh.root)
    assert plugins(dsh)["a"][0] == "2.0rc1"
    shutil.rmtree(dsh.cwd / "links")
    dsh("profile", "rebuild")
    assert "a" in tools(dsh)

    assert "--no-build" in refused(dsh, "plugin", "add", "--no-build", project(dsh.root / "p", "p"))
    wheel(index.directory, "online")
    index.requests.clear()
    refused(dsh, "plugin", "add", "--offline", "online")
    assert index.requests == []


def test_the_users_own_uv_settings_and_proxy_apply(dsh, index):
    wheel(index.directory, "a")
    del dsh.env["UV_DEFAULT_INDEX"]
    dsh.write("config/uv/uv.toml", f'[[index]]\nurl = "{index.url}"\ndefault = true\n')
    dsh("plugin", "add", "a")
    with Index(dsh.root / "proxy") as proxy:
        through = {"HTTP_PROXY": f"http://{proxy.address}", "NO_PROXY": "", "no_proxy": ""}
        refused(dsh, "plugin", "add", "b", env=through)
        assert f"{index.url}/b/" in proxy.requests


def test_a_long_install_shows_each_plugin_on_a_line_that_it_leaves_empty(dsh, index, terminal):
    wheel(index.directory, "a")
    # git runs this in place of the server's program, and waits for the test to have seen the line.
    held = dsh.write("held", f'until [ -e {dsh.root}/seen ]; do sleep 0.05; done; exec "$@"')
    dsh.write(dsh.user / ".gitconfig", f"[uploadpack]\npackObjectsHook = sh {held}")
    publish(dsh, "acme/kit", {"SKILL.md": skill("kit")})
    adding = terminal("plugin", "add", "a", "github:acme/kit")
    adding.see("[2/2] Fetching")
    assert "acme/kit" in adding.text and "\n" not in adding.text
    dsh.write("seen", "")
    assert adding.status() == 0
    assert adding.text.startswith("The profile") and "+ a==1.0" in adding.text
    assert " s)" not in adding.text and b"Trying a boot" in adding.raw


def test_with_no_terminal_a_long_step_gets_a_line_for_each_further_plugin(monkeypatch, capsys):
    for _ in printing.counted("abc", "Fetching {}".format):
        monkeypatch.setattr(printing, "LONG_SECONDS", -1)
    assert capsys.readouterr().err == "[2/3] Fetching b\n[3/3] Fetching c\n"


def test_with_leaves_the_profile_as_it_was(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a", "1.0"))
    before = on_disk(dsh)
    trying = ["--with", wheel(dsh.root, "a", "2.0"), "--with", project(dsh.root / "p", "b")]
    run = dsh.turn(("a", {}), ("b", {}), args=trying)
    assert [each["value"]["version"] for each in run.results] == ["2.0", "1.0"]
    assert "without --with" in dsh("--with", wheel(dsh.root, "c", code="1/0"), "go", code=1).stderr
    assert on_disk(dsh) == before
    assert sorted(path.name for path in (directory(dsh) / "generations").iterdir()) == ["1", "2"]
