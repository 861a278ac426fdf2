"""Paths that are resolved together lead where the kernel would lead."""

import os
import random
from pathlib import Path

import pytest

from dsh.builtin.shared.paths import Resolver, route


@pytest.mark.parametrize("seed", range(5))
def test_a_resolver_finds_each_link_and_the_real_path(tmp_path, seed):
    choose, top = random.Random(seed), tmp_path.resolve()
    directories = [top / name for name in ("a", "b", "a/a", "a/b", "b/a")]
    for directory in directories:
        directory.mkdir()
    for directory in (top, *directories):
        (directory / "near").symlink_to(os.path.relpath(choose.choice(directories), directory))
        (directory / "far").symlink_to(choose.choice([top, *directories]) / "near")
    resolver, linked = Resolver(), 0
    for _ in range(200):
        path = top.joinpath(*choose.choices(["a", "b", "near", "far", "..", "missing"], k=4))
        *links, end = steps = [*map(Path, resolver.route(path))]
        assert end == resolver.real(path) == Path(os.path.realpath(path))
        assert all(map(Path.is_symlink, links))
        assert steps == route(path)
        linked += bool(links)
    assert linked > 50
