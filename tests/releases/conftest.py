"""Each released dsh, taken from this repository's history and installed beside today's."""

import subprocess

import pytest
from uv import find_uv_bin

from tests.support.cli import ROOT
from tests.support.installing import run

# The metadata of both says 0.1.0. The first wrote version 1 of every format that it had.
COMMITS = {"0.1.0": "fdbdeba", "0.2.0": "73ed65e"}


@pytest.fixture(params=COMMITS)
def release(request):
    """A test for only some releases parametrizes this name itself."""
    return request.param


@pytest.fixture
def released_source(release, tmp_path_factory):
    source = tmp_path_factory.getbasetemp() / f"released-{release}"
    if not source.exists():
        archive = subprocess.run(
            ["git", "archive", COMMITS[release]], cwd=ROOT, capture_output=True
        )
        assert not archive.returncode, "these tests need the history: git fetch --unshallow"
        source.mkdir()
        subprocess.run(["tar", "x"], cwd=source, input=archive.stdout, check=True)
    return source


@pytest.fixture
def released_wheel(released_source):
    out = released_source.with_name(f"{released_source.name}-dist")
    if not out.exists():
        run(find_uv_bin(), "build", "--wheel", "--out-dir", out, released_source)
    return next(out.glob("*.whl"))
