"""The released dsh, taken from this repository's history and installed beside today's."""

import subprocess

import pytest
from uv import find_uv_bin

from tests.support.cli import ROOT
from tests.support.installing import run

RELEASE = "fdbdeba"  # 0.1.0, which wrote version 1 of every format that it had


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    source = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    assert not archive.returncode, "these tests need the history: git fetch --unshallow"
    subprocess.run(["tar", "x"], cwd=source, input=archive.stdout, check=True)
    return source


@pytest.fixture(scope="session")
def released_wheel(released_source, tmp_path_factory):
    out = tmp_path_factory.mktemp("released-dist")
    run(find_uv_bin(), "build", "--wheel", "--out-dir", out, released_source)
    return next(out.glob("*.whl"))
