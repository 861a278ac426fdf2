"""Records that were damaged are made again, and no plugin is lost on the way."""

import json
import shutil

import pytest

from tests.support.damage import DAMAGES
from tests.support.homes import start_with
from tests.support.packages import wheel
from tests.support.profiles import directory, plugins, tools, write_patch


@pytest.mark.parametrize("spare", [True, False], ids=["spare", "no spare"])
@pytest.mark.parametrize("how", ["deleted", "emptied", "null fields"])
def test_a_lost_pointer_is_recovered_from_the_generations(dsh, how, spare):
    start_with(dsh, "a")
    DAMAGES[how](directory(dsh) / "profile.json")
    if not spare:
        (directory(dsh) / "profile.json.spare").unlink()
    assert [each["generation"] for each in dsh("profile", "list", "--json").json()] == [2]
    booted = dsh("tools", "--json")
    assert "now names generation 2" in booted.stderr and '"name": "a"' in booted.stdout
    assert json.loads((directory(dsh) / "profile.json").read_text())["live"] == 2


def test_a_recovered_pointer_keeps_a_rollback_and_the_rows_that_left(dsh):
    start_with(dsh, "a")
    dsh("plugin", "add", wheel(dsh.root, "b"))
    write_patch(dsh, "- {id: b, config: {x: 1}}")
    dsh("profile", "rollback")
    (directory(dsh) / "profile.json").unlink()
    assert plugins(dsh).keys() == {"a"}
    dsh("plugin", "add", wheel(dsh.root, "c"))
    for file in directory(dsh).glob("profile.json*"):
        file.unlink()
    assert tools(dsh) & {*"abc"} == {"a", "c"}
    assert len(dsh("profile", "history", "--json").json()) == 4


@pytest.mark.parametrize("how", DAMAGES)
def test_derived_records_are_made_again_with_no_index(dsh, index, how):
    published = wheel(index.directory, "a")
    dsh("plugin", "add", "a")
    dsh("plugin", "add", wheel(dsh.root, "b"))

    def damage():
        records = [*dsh.home.glob("hosts/*.json"), *directory(dsh).rglob("inventory.json")]
        assert len(records) > 1
        for record in records:
            DAMAGES[how](record)

    for command in ("profile rebuild", "profile gc"):
        damage()
        dsh(*command.split())
    published.unlink()
    shutil.rmtree(dsh.home / "cache", ignore_errors=True)
    for command in ("tools", "profile rollback"):
        damage()
        dsh(*command.split(), env={"UV_NO_CACHE": "1"})
    assert dsh.value("a")["version"] == "1.0"


def test_a_lost_lock_is_named_with_a_fix_that_works(dsh):
    add = ("plugin", "add", "--isolated", "--allow", "all", wheel(dsh.root, "a"))
    dsh(*add)
    (directory(dsh) / "generations/2/pylock.a.toml").unlink()
    said = dsh("profile", "rebuild", code=1).stderr
    assert "pylock.a.toml is missing" in said and "profile rollback" in said
    dsh("profile", "rollback")
    dsh(*add)
    assert (directory(dsh) / "generations/3/pylock.a.toml").exists()


def test_gc_collects_hosts_that_are_gone(dsh):
    before = sorted((dsh.home / "hosts").iterdir())
    [ours] = dsh.home.glob("hosts/*.json")
    record = json.loads(ours.read_text())
    record["host"][0], record["host"][2]["dsh"] = "dead", str(dsh.root / "uninstalled")
    dsh.write(dsh.home / "hosts/dead.json", json.dumps(record))
    dsh.write(dsh.home / "hosts/empty.json", "")
    dsh.write(dsh.home / "hosts/dead/fallback/x", "")
    environment = dsh.write(directory(dsh) / "generations/1/envs/dead/x", "").parent
    dsh("profile", "gc")
    assert sorted((dsh.home / "hosts").iterdir()) == before and not environment.exists()


@pytest.mark.parametrize("linked", ["profiles", "profiles/headless"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.no_home
def test_a_profile_behind_a_link_works(dsh, linked, when):
    link, target = dsh.home / linked, dsh.root / "a/much/deeper/place/of/its/own"
    target.mkdir(parents=True)
    link.parent.mkdir(parents=True)
    if when == "after":
        dsh("plugin", "add", wheel(dsh.root, "a"))
        link.rename(target)
    link.symlink_to(target)
    dsh("plugin", "add", wheel(dsh.root, "b"))
    dsh("profile", "rebuild")
    assert dsh.value("b", {"module": "httpx"}) == "found"
    dsh("doctor")
    dsh("profile", "delete", "headless", "--yes")
    assert dsh("profile", "list", "--json").json() == []
