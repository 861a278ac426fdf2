import pytest

from tests.support.cli import Dsh
from tests.support.index import Index
from tests.support.installing import built, repository  # noqa: F401


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def dsh(tmp_path, shared_cache):
    """The real command, with a scratch home and an empty working directory."""
    return Dsh(tmp_path, shared_cache)


@pytest.fixture
def index(tmp_path, dsh):
    """A package index on loopback, which is the default one for `dsh`."""
    with Index(tmp_path / "index") as served:
        dsh.env["UV_DEFAULT_INDEX"] = served.url
        yield served
