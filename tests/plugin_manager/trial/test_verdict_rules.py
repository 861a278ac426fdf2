"""The verdict, from plans and trials that are given as data."""

from pathlib import Path

import pytest

from dsh.plugin_manager.trial.runner import Facts, Trial
from dsh.plugin_manager.trial.untried import Tried
from dsh.plugin_manager.trial.verdict import needs_live_trial, new_faults
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.step import MountStep
from dsh.profiles.generation import Generation, Inventory, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import SHARED, AddedPackage, Manifest
from dsh.profiles.packages import Package
from dsh.profiles.patches.compose import Layer, Operation, compose
from dsh.profiles.patches.settings import MODEL_ROW


def side(rows="a db", faults=(), config=None, lib="1", off="", aware="", doubts=(), **facts):
    """A plan and its trial. Each row is in the package of its name, and `a` requires `lib`."""
    names, layers = rows.split(), []
    configs = {"a": config or {}, MODEL_ROW: {"provider": "acme", "model": "m"}}
    for name in names:
        fields = {"name": name, "config": configs.get(name, {}), "disabled": name == off}
        layers.append(Layer(name, [Operation(name, fields, "patch.yml:1")], package=name))
    composition = compose(layers, {})
    steps = {
        row.id: MountStep(row.id, row.id, row.id, row.id, row.config, row.id, None)
        for row in composition.rows.values()
        if not row.disabled
    }
    packages = {
        name: Package(name, "1", ["lib"] if name == "a" else [], "", [], {}, {}, [name], [])
        for name in (*names, "lib")
    }
    pins = {name: {"version": lib if name == "lib" else "1"} for name in packages}
    snapshot = Snapshot(
        Profile(Path("/home"), "headless"),
        Host("key", {}, {}, {}),
        Generation(Path("/home/1")),
        Manifest({name: AddedPackage(name, "index") for name in names}),
        {SHARED: Inventory("abi", packages, pins, {})},
        {},
    )
    unset = [each for each in faults if each.kind == "variable"]  # known without a trial
    trial = Trial(
        faults=list(faults),
        doubts=list(doubts),
        has_started=all(each.kind != "environment" for each in faults),
        facts=Facts(**facts),
        mounted=steps.keys() - {each.row for each in (*faults, *doubts)},
        aware=set(aware.split()),
    )
    return Tried(Plan(snapshot, composition, steps, unset, [], (), {}, {}), trial)


def fault(row, cause, kind="mount"):
    return Fault(kind, row, (cause,), f"{row}: {cause}", runs=row)


BOOM, UNSET = [fault("a", "boom")], [fault("a", "TOKEN", "variable")]
NO_TURN = [fault(None, "no turn", "request")]
NO_START = [fault(None, "no start", "environment")]
USES_DB = {"injects": {"a": ["sql"]}, "services": {"sql": "db"}}
MODEL, SERVED = f"a db {MODEL_ROW}", {"routes": {"acme": "a"}}

# The live side, the staged side, the packages that are new, and the refusal, if any.
CASES = {
    "no fault": (side(), side("a db b"), "b", None),
    "a new fault": (side(), side(faults=BOOM), "", "a: boom"),
    "a new doubt": (side(), side(doubts=BOOM), "", "a: boom"),
    "an old fault": (side(faults=BOOM), side("a db b", BOOM), "b", None),
    "a repair": (side(faults=BOOM), side("db"), "", None),
    "another cause": (side(faults=BOOM), side(faults=[fault("a", "bang")]), "", "a: bang"),
    "another row": (side(faults=BOOM), side(faults=[*BOOM, fault("db", "boom")]), "", "db: boom"),
    "another number": (
        side(faults=[fault("a", "port 1")]),
        side(faults=[fault("a", "port 22")]),
        "",
        None,
    ),
    "an old fault in new code": (side(faults=BOOM), side(faults=BOOM), "a", "a: boom"),
    "a failed request hides new code": (side(faults=NO_TURN), side("a db b", NO_TURN), "b", "turn"),
    "a failed request allows removal": (side(faults=NO_TURN), side("a", NO_TURN), "", None),
    "a failed start hides a new row": (side("a", NO_START), side("a db", NO_START), "", "start"),
    "untried: its config": (
        side(faults=UNSET),
        side(faults=UNSET, config={"k": 1}),
        "",
        "its plugin or config",
    ),
    "untried: its library": (side(faults=UNSET), side(faults=UNSET, lib="2"), "lib", "package lib"),
    "untried: its provider": (
        side(faults=UNSET, **USES_DB),
        side("a", UNSET),
        "",
        "the row 'db', which may provide the service 'sql'",
    ),
    "untried: a service that it does not inject": (
        side(faults=UNSET, injects={"a": []}, services={"sql": "db"}),
        side("a", UNSET),
        "",
        None,
    ),
    "untried, and not even imported: any service": (
        side(faults=BOOM, services={"sql": "db"}),
        side("a", BOOM),
        "",
        "may provide the service 'sql'",
    ),
    "untried: another layer turns it off": (
        side(faults=UNSET),
        side(off="a"),
        "",
        "the row itself",
    ),
    "untried: its recorded tool": (
        side(faults=UNSET),
        side("a db b", UNSET, tools={"grep": "b"}),
        "b",
        "the row 'b' takes the tool 'grep' from the row 'a'",
    ),
    "untried: a tool that was taken before": (
        side(faults=UNSET, tools={"grep": "db"}),
        side("a db b", UNSET, tools={"grep": "db"}),
        "b",
        None,
    ),
    "the route is lost": (side(MODEL, **SERVED), side(MODEL, off="a"), "", "no adapter serves"),
    "the route was lost before": (side(MODEL), side(f"{MODEL} b"), "b", None),
    "the adapter is removed": (side(MODEL, **SERVED), side(f"db {MODEL_ROW}"), "", None),
    "the adapter knows of trials": (
        side(MODEL, **SERVED),
        side(MODEL, aware="a", injects={"a": ["llm"]}),
        "a",
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_is_refused_only_for_what_it_breaks_or_may_break(case):
    live, staged, fresh, refusal = CASES[case]
    live_trial = live.trial if needs_live_trial(live.plan, staged, fresh.split()) else None
    faults = new_faults(live.plan, live_trial, staged, fresh.split(), {"a": ["the tool 'grep'"]})
    assert [refusal in each.message for each in faults] == [True] if refusal else not faults
