"""A package, and what came with it, moves only within its own source."""

import json
import shutil
import sys
import tomllib

import pytest

from dsh.plugin_manager.resolve.wheels import lock_text
from tests.e2e.test_installed import another_python
from tests.support.index import Index
from tests.support.installing import use_installed
from tests.support.packages import library, sdist, wheel
from tests.support.profiles import directory, refused


@pytest.fixture
def vendors(dsh, index):
    with Index(dsh.root / "A") as a, Index(dsh.root / "B") as b:
        yield a, b


def moves(result):
    return {line[2:] for line in result.stdout.splitlines() if line[0] == "+" and "==" in line}


def source(dsh, name):
    return dsh("plugin", "show", name, "--json").json()["source"]


def edit_pins(dsh, edit):
    """Change every pin in the profile's locks and inventories."""
    for lock in directory(dsh).glob("generations/*/pylock.toml"):
        pins = {pin["name"]: edit(pin) for pin in tomllib.loads(lock.read_text())["packages"]}
        lock.write_text(lock_text(pins))
    for file in directory(dsh).glob("generations/*/envs/*/inventory.json"):
        inventory = json.loads(file.read_text())
        inventory["pins"] = {name: edit(pin) for name, pin in inventory["pins"].items()}
        file.write_text(json.dumps(inventory))


def without_origin(pin):
    return {key: value for key, value in pin.items() if key != "tool"}


@pytest.mark.parametrize("history", ["added", "a lock with no origins", "imported"])
def test_a_bare_update_takes_nothing_from_another_source(dsh, index, vendors, history):
    a, b = vendors
    library(index.directory, "common")
    library(b.directory, "b-core")
    wheel(a.directory, "a", requires=["common"])
    wheel(b.directory, "b", requires=["b-core", "common"])
    dsh("plugin", "add", "a", "--index", a.url)
    dsh("plugin", "add", "b", "--index", b.url)
    if history == "a lock with no origins":
        edit_pins(dsh, without_origin)
    if history == "imported":
        dsh("profile", "export", "team")
        dsh.env["DSH_HOME"] = str(dsh.root / "other")
        dsh("profile", "import", "team")

    for name in ("b", "b-core", "b-new", "common"):
        library(a.directory, name, "9.0")
    for name in ("a", "b", "b-core", "b-new"):
        library(index.directory, name, "9.0")
    wheel(a.directory, "a", "2.0", requires=["common>=2"])
    wheel(b.directory, "b", "2.0", requires=["b-core", "b-new", "common>=2"])
    for place, name in ((b, "b-core"), (b, "b-new"), (index, "common")):
        library(place.directory, name, "2.0")
    a.requests.clear()
    updated = dsh("plugin", "update")
    assert moves(updated) == {f"{n}==2.0" for n in ("a", "b", "b-core", "b-new", "common")}
    assert "warning" not in updated.stderr
    assert not any("/simple/b" in path for path in a.requests)
    assert [source(dsh, n) for n in ("a", "b-new", "common")] == [a.url, b.url, index.url]


def test_prereleases_are_allowed_only_where_they_were_asked_for(dsh, index):
    for name in "ab":
        library(index.directory, f"{name}-dep")
        wheel(index.directory, name, requires=[f"{name}-dep"])
    dsh("plugin", "add", "a", "--prerelease", "allow")
    dsh("plugin", "add", "b")
    for name in "ab":
        library(index.directory, f"{name}-dep", "2.0rc1")
        wheel(index.directory, name, "2.0rc1", requires=[f"{name}-dep"])
    assert moves(dsh("plugin", "update")) == {"a==2.0rc1", "a-dep==2.0rc1"}


def test_a_new_plugin_moves_a_shared_dependency_within_that_ones_source(dsh, index, vendors):
    a, b = vendors
    for name in ("shared", "other"):
        library(b.directory, name)
    wheel(b.directory, "b", requires=["shared", "other"])
    dsh("plugin", "add", "b", "--index", b.url)
    library(b.directory, "shared", "2.0", requires=["core"])
    library(b.directory, "core")
    library(b.directory, "other", "2.0")
    for place in (a, index):
        library(place.directory, "shared", "9.0")
        library(place.directory, "core", "9.0")
    wheel(a.directory, "a", requires=["shared>=2"])
    added = dsh("plugin", "add", "a", "--index", a.url)
    assert moves(added) == {"a==1.0", "shared==2.0", "core==1.0"}

    dsh("plugin", "remove", "b")  # the source outlives the plugin that named it
    library(b.directory, "shared", "3.0")
    assert moves(dsh("plugin", "update", "--index", b.url)) == {"shared==3.0"}
    assert moves(dsh("plugin", "update", "a", "--find-links", dsh.cwd)) == set()


def test_sources_that_cannot_both_move_stay_where_they_fit(dsh, index, vendors):
    a, b = vendors
    for version in ("1.0", "2.0"):
        library(index.directory, "common", version)
    for place, name in ((a, "a"), (b, "b")):
        wheel(place.directory, name, requires=["common==1.0"])
        dsh("plugin", "add", name, "--index", place.url)
    wheel(a.directory, "a", "2.0", requires=["common==2.0"])
    wheel(b.directory, "b", "1.1", requires=["common==1.0"])
    updated = dsh("plugin", "update")
    assert moves(updated) == {"b==1.1"}
    assert "a 1.0, not 2.0" in updated.stderr and "common==2.0" in updated.stderr
    wheel(b.directory, "b", "2.0", requires=["common==2.0"])
    assert moves(dsh("plugin", "update")) == {"a==2.0", "b==2.0", "common==2.0"}


def test_a_source_that_drops_a_package_or_vanishes_lets_in_no_namesake(dsh, index, vendors):
    private, links, ran = vendors[0], dsh.root / "links", dsh.root / "ran"
    core = library(private.directory, "a-core")
    wheel(private.directory, "a", requires=["a-core"])
    library(links, "b-core")
    wheel(links, "b", requires=["b-core"])
    dsh("plugin", "add", "a", "--index", private.url)
    dsh("plugin", "add", "b", "--find-links", links)
    for name in ("a-core", "b", "b-core"):
        sdist(index.directory, name, "9.0", mark=ran)
    library(links, "b-core", "2.0")
    assert moves(dsh("plugin", "update")) == {"b-core==2.0"}
    shutil.rmtree(links)
    assert f"{links.as_uri()} is gone" in dsh("plugin", "update").stderr
    core.unlink()
    assert "a-core" in refused(dsh, "plugin", "update", "a")
    assert not ran.exists()


def test_a_dependency_that_is_dropped_goes_and_holds_nothing_back(dsh, index, vendors):
    private = vendors[0]
    library(private.directory, "old", requires=["common<2"])
    for version in ("1.0", "2.0"):
        library(index.directory, "common", version)
    wheel(private.directory, "a", requires=["old"])
    dsh("plugin", "add", "a", "--index", private.url)
    wheel(private.directory, "a", "2.0", requires=["common>=2"])
    updated = dsh("plugin", "update", "a")
    assert moves(updated) == {"a==2.0", "common==2.0"} and "- old==1.0" in updated.stdout


def test_only_naming_a_package_gives_it_another_source(dsh, index, vendors):
    a, b = vendors
    a.login = "user:s3cr3t"
    with_password = a.url.replace("//", "//user:s3cr3t@")
    wheel(a.directory, "a")
    wheel(b.directory, "b")
    dsh("plugin", "add", "a", "--index", with_password)
    dsh("plugin", "add", "b", env={"UV_DEFAULT_INDEX": b.url})
    for place in (a, index):
        wheel(place.directory, "b", "9.0")
    assert moves(dsh("plugin", "update", "--index", with_password)) == set()
    assert moves(dsh("plugin", "update", env={"UV_INDEX": with_password})) == set()
    assert "name those" in refused(dsh, "plugin", "update", "--default-index", "elsewhere")
    moved = dsh("plugin", "update", "b", "--default-index", index.url)
    assert moves(moved) == {"b==9.0"} and f"~ b now comes from {index.url}" in moved.stdout


def test_a_wheel_for_another_python_is_sought_only_at_its_origin(dsh, index, vendors):
    a, b = vendors
    wheel(a.directory, "a")
    library(b.directory, "b-core", files={"b_core/genuine.py": ""})
    wheel(b.directory, "b", requires=["b-core"])
    dsh("plugin", "add", "a", "--index", a.url)
    dsh("plugin", "add", "b", "--index", b.url)
    for place in (a, index):
        library(place.directory, "b-core")

    def for_another_python(pin):
        text = json.dumps(pin).replace("b_core-1.0-py3-none-any", "b_core-1.0-cp27-cp27m-win32")
        return json.loads(text)

    for edit in (for_another_python, without_origin):
        edit_pins(dsh, edit)
        dsh("profile", "rebuild")
        assert dsh.value("b", {"module": "b_core.genuine"}) == "found"


def test_what_an_export_carries_as_a_wheel_is_never_replaced_by_a_namesake(dsh, index):
    library(dsh.root / "links", "dep")
    wheel(index.directory, "a", requires=["dep"])
    dsh("plugin", "add", "a", "--find-links", dsh.root / "links")
    dsh("profile", "export", "team")
    dsh.env["DSH_HOME"] = str(dsh.root / "other")
    dsh("profile", "import", "team")
    library(index.directory, "dep", "9.0")
    wheel(index.directory, "a", "2.0", requires=["dep"])
    updated = dsh("plugin", "update")
    assert moves(updated) == {"a==2.0"} and "dep has no source to update from" in updated.stderr
    assert dsh("plugin", "show", "dep", "--json").json()["needed_by"] == ["a"]

    library(dsh.root / "wheelhouse", "dep", "8.0")
    assert not moves(dsh("plugin", "update", env={"UV_FIND_LINKS": str(dsh.root / "wheelhouse")}))
    assert not moves(dsh("plugin", "update", "a", "--find-links", dsh.cwd))
    named = dsh("plugin", "update", "dep", "--default-index", index.url)
    assert moves(named) == {"dep==9.0"}


def test_indexes_in_uv_toml_are_sources_too(dsh, index, vendors):
    private = vendors[0]
    del dsh.env["UV_DEFAULT_INDEX"]
    settings = f'[[index]]\nurl = "{private.url}"\n[[index]]\nurl = "{index.url}"\ndefault = true\n'
    dsh.write("config/uv/uv.toml", settings)
    library(index.directory, "dep")
    wheel(private.directory, "a", requires=["dep"])
    dsh("plugin", "add", "a")
    library(private.directory, "dep", "9.0")
    library(index.directory, "dep", "2.0")
    assert moves(dsh("plugin", "update")) == {"dep==2.0"}
    assert [source(dsh, name) for name in ("a", "dep")] == [private.url, "the default index"]


def test_two_pythons_each_get_what_their_markers_ask_for(dsh, index, built):
    python, minor = another_python(), sys.version_info.minor
    here, there = (f"python_version {sign} '3.{minor}'" for sign in ("==", "!="))
    for name, version in (("dep", "1.0"), ("dep", "2.0"), ("here", "1.0"), ("there", "1.0")):
        library(index.directory, name, version)
    requires = [f"dep<2; {here}", f"dep>=2; {there}", f"here; {here}", f"there; {there}"]
    dsh("plugin", "add", wheel(dsh.root, "a", requires=requires))
    first = dsh.command
    use_installed(dsh, built, python=python)
    assert dsh.value("a", {"module": "dep"}) == "2.0"
    dsh("doctor")
    dsh("plugin", "add", wheel(dsh.root, "b"))
    dsh.command = first
    assert dsh.value("a", {"module": "dep"}) == "1.0"
    dsh("doctor")


def test_kept_wheels_are_found_through_a_profile_that_is_a_link(dsh):
    library(dsh.root / "links", "dep")
    moved = directory(dsh).rename(dsh.root / "else where")
    directory(dsh).symlink_to(moved)
    dsh("plugin", "add", wheel(dsh.root, "a", requires=["dep"]), "-f", dsh.root / "links")
    shutil.rmtree(dsh.root / "links")
    dsh("profile", "rebuild")
    assert dsh.value("a", {"module": "dep"}) == "1.0"
    dsh("doctor")
