import signal

import pytest

from tests.support.cli import Dsh
from tests.support.homes import make_default, start_from
from tests.support.index import Index
from tests.support.installing import built, repository  # noqa: F401


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would each dsh that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if {"dsh", "built", "released_wheel"}.intersection(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def default_home(tmp_path_factory, shared_cache):
    return make_default(Dsh(tmp_path_factory.mktemp("default"), shared_cache))


@pytest.fixture
def dsh(request, tmp_path, shared_cache):
    """The real command, with a scratch home and an empty working directory.

    The home has the default profile, unless the test is marked `no_home` or installs another dsh.
    """
    scratch = Dsh(tmp_path, shared_cache)
    installs = {"built", "released_wheel"}.intersection(request.fixturenames)
    if not (installs or request.node.get_closest_marker("no_home")):
        start_from(scratch, request.getfixturevalue("default_home"))
    return scratch


@pytest.fixture
def index(tmp_path, dsh):
    """A package index on loopback, which is the default one for `dsh`."""
    with Index(tmp_path / "index") as served:
        dsh.env["UV_DEFAULT_INDEX"] = served.url
        yield served
