"""Checkpoints stay within their size and their age."""

import os
import time

import pytest

from dsh import DshError
from tests.builtin.checkpoints.support import bash
from tests.builtin.sandbox.support import put

MONTH = 31 * 24 * 3600


def boot(machine, **config):
    machine.boot("full-access").harness.mount("dsh-checkpoints", config)
    return machine.harness


def test_the_oldest_turns_give_way_to_the_size_limit(machine):
    harness = boot(machine, maxFileMib=1, maxStoreMib=2)
    versions = []
    for _ in range(12):
        harness.turn(calls=[bash("head -c 400000 /dev/urandom > f")]).session.close()
        versions.append((machine.workspace / "f").read_bytes())
        [store] = machine.home.glob("checkpoints/*/store.sqlite")
        assert store.stat().st_size <= 2.1 * 2**20
    harness.ctx.get("checkpoints").undo()
    assert (machine.workspace / "f").read_bytes() == versions[-2]


def test_old_turns_old_stores_and_old_copies_are_collected(machine, monkeypatch):
    put(machine.workspace / "f", os.urandom(400_000))
    harness = boot(machine)
    for command in ("rm f", "touch g"):
        harness.turn(calls=[bash(command)]).session.close()
    harness.ctx.get("checkpoints").undo()
    [store] = machine.home.glob("checkpoints/*/store.sqlite")
    put(store.parents[1] / "elsewhere/store.sqlite")
    assert store.stat().st_size > 400_000 and list(machine.home.glob("checkpoints/undone/*"))

    later = time.time() + MONTH
    monkeypatch.setattr(time, "time", lambda: later)
    harness.turn(calls=[bash("true")])
    assert [x.name for x in machine.home.glob("checkpoints/*/*")] == ["store.sqlite"]
    assert store.stat().st_size < 100_000
    with pytest.raises(DshError, match="no turn to undo"):
        harness.ctx.get("checkpoints").undo()
