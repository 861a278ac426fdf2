"""dsh 0.1.0 recorded no origins. Its packages stay updatable, and never move to a namesake."""

import shutil
from contextlib import ExitStack

import pytest

from tests.plugin_manager.resolve.test_origins import moves, source
from tests.support.index import Index
from tests.support.installing import use_installed
from tests.support.packages import library, sdist, wheel
from tests.support.profiles import directory, plugins, refused

pytestmark = pytest.mark.parametrize("release", ["0.1.0"])


@pytest.fixture
def today(dsh, released_wheel):
    """Puts the release in use, and returns the command of today's dsh."""
    command = dsh.command
    use_installed(dsh, released_wheel)
    return command


@pytest.fixture
def private(dsh):
    with Index(dsh.root / "private") as served:
        yield served


def test_origins_that_the_files_tell_are_found_with_no_network(dsh, index, private, today):
    links = dsh.root / "links"
    library(index.directory, "common")
    library(private.directory, "a-core")
    wheel(private.directory, "a", requires=["a-core", "common"])
    replaced = library(links, "b-core")
    wheel(links, "b", requires=["b-core"])
    dsh("plugin", "add", "a", "--index", private.url)
    dsh("plugin", "add", "b", "--find-links", links)
    dsh("profile", "export", "team")
    locks = {x: x.read_bytes() for x in directory(dsh).glob("generations/*/pylock.toml")}

    replaced.unlink()
    for place, name in ((links, "b-core"), (private.directory, "a-core")):
        library(place, name, "2.0")
        library(index.directory, name, "9.0")
    library(index.directory, "common", "2.0")
    library(private.directory, "common", "9.0")
    dsh.command, asked = today, [*index.requests, *private.requests]
    found = [source(dsh, name) for name in ("a", "a-core", "common", "b", "b-core")]
    assert found == [private.url, private.url, index.url, links.as_uri(), links.as_uri()]
    assert [*index.requests, *private.requests] == asked
    assert moves(dsh("plugin", "update")) == {"a-core==2.0", "b-core==2.0", "common==2.0"}
    assert locks and all(lock.read_bytes() == held for lock, held in locks.items())

    dsh.env["DSH_HOME"] = str(dsh.root / "teammate")
    dsh("profile", "import", "team")
    history = dsh("profile", "history", "--json").json()
    dsh("profile", "import", "team")
    assert dsh("profile", "history", "--json").json() == history
    updated = dsh("plugin", "update")
    assert moves(updated) == {"a-core==2.0", "common==2.0"}
    assert "b-core has no source to update from" in updated.stderr


def test_indexes_are_asked_about_files_on_another_server(dsh, index, private, today):
    ran = dsh.root / "ran"
    with ExitStack() as stack:
        for each in (index, private):
            each.file_server = stack.enter_context(Index(each.directory))
        library(index.directory, "leaf")
        library(index.directory, "dep", "0.1")  # with no leaf, so a way out for uv
        library(index.directory, "dep", requires=["leaf<3"])
        library(private.directory, "core")
        withdrawn = library(private.directory, "nightly")
        wheel(private.directory, "a", requires=["dep", "core", "nightly"])
        dsh("plugin", "add", "a", "--index", private.url)

        withdrawn.unlink()
        for name, genuine, stranger in (("leaf", index, private), ("core", private, index)):
            library(genuine.directory, name, "2.0")
            library(stranger.directory, name, "9.0")
        library(private.directory, "nightly", "2.0")
        sdist(index.directory, "nightly", "9.0", mark=ran)
        library(index.directory, "core", files={"core/strangers.py": ""})

        dsh.command, private.login = today, "me:s3cr3t"
        assert "core has no source" in dsh("plugin", "update", "core", code=1).stderr
        private.login = None
        fits = {x["name"]: x["fits"] for x in dsh("plugin", "outdated", "--json").json()}
        assert fits == dict.fromkeys(["leaf", "core", "nightly"], "2.0")
        added = dsh("plugin", "add", wheel(dsh.root, "b", requires=["core>=2"]))
        assert {"b==1.0", "core==2.0"} <= moves(added)
        assert [source(dsh, name) for name in ("leaf", "nightly")] == [index.url, private.url]
        dsh("plugin", "update")
        versions = [dsh.value("a", {"module": name}) for name in fits]
        assert versions == ["2.0"] * 3 and not ran.exists()


def test_a_package_whose_origin_cannot_be_found_stays_until_it_is_given_one(
    dsh, index, private, today
):
    wheel(dsh.root / "links", "b")
    wheel(private.directory, "a")
    dsh("plugin", "add", "a", env={"UV_EXTRA_INDEX_URL": private.url})  # which is not remembered
    dsh("plugin", "add", "b", "--find-links", dsh.root / "links")
    shutil.rmtree(dsh.root / "links")
    for name in "ab":
        wheel(index.directory, name, "9.0")
    wheel(private.directory, "a", "2.0")

    dsh.command = today
    updated = dsh("plugin", "update")
    assert not moves(updated) and "links is gone" in updated.stderr
    assert "plugin update a --index URL" in refused(dsh, "plugin", "update", "a")
    assert "could not check a" in dsh("plugin", "outdated", code=1).stderr
    dsh("plugin", "update", "a", "--index", private.url)
    assert (plugins(dsh)["a"][0], source(dsh, "a")) == ("2.0", private.url)
