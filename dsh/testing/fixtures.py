"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from dsh.testing.harness import Harness


@pytest.fixture
def harness(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Harness]:
    """The core services on a scratch home, with an empty directory as `harness.workspace`."""
    home, workspace = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("workspace")
    with Harness(home, workspace) as running:
        yield running
