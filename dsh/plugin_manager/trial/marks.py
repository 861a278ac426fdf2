"""Find the marks and routes of the rows that a change touches, for consent to compare.

The change's own trial gives most of them, and each generation keeps what its trial found. Another
process is started only for a changed row that neither can speak for.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress

from dsh.core.kernel.marks import SCHEMA_KEY, Marks
from dsh.plugin_manager.consent import Comparison, Guard, RowFacts, Rows, pin_of, rows_of
from dsh.plugin_manager.trial.runner import Trial, TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan
from dsh.profiles.generation import Generation
from dsh.profiles.packages import HOST_NAME
from dsh.profiles.patches.layers import bundle_layers

_VERSION = 1


def to_describe(before: Plan | None, after: Plan) -> set[str]:
    """The isolated rows whose marks a trial must ask for, which starts their processes."""
    old, new = rows_of(before) if before else {}, rows_of(after)
    isolated = (step.id for step in after.steps.values() if step.isolation)
    return {row for row in isolated if not new[row].unchanged(old.get(row))}


def only_adds(before: Plan, after: Plan) -> bool:
    """Whether it only adds rows as their own bundles give them, which no mark can be against."""
    old, new = rows_of(before), rows_of(after)
    arriving = (row for name, row in new.items() if name not in old)
    is_kept = all(row.same_settings(new.get(name)) for name, row in old.items())
    return is_kept and all(row.config == row.own_config for row in arriving)


def compare(before: Plan, after: Plan, trial: Trial) -> Comparison:
    """`trial` is that of `after`."""
    old, new = _recorded(before), _as_tried(rows_of(after), after, trial)
    if skipped := [x for x in after.skipped if not new[x].unchanged(old.get(x))]:
        new = _as_tried(new, after, _look(after, skipped, mount=False))
    # The same code has the same marks, so each side fills in what the other could not show.
    kept = [name for name, row in new.items() if name in old and row.same_code(old[name])]
    for name in kept:
        new[name] = row = new[name]._replace(marks=new[name].marks or old[name].marks)
        # A row that yields mounts without a route that another has just taken from it.
        is_alike = row.same_settings(old[name]) and row.routes is not None and not row.yields
        routes = row.routes if is_alike else old[name].routes
        old[name] = old[name]._replace(marks=row.marks, routes=routes)
    leaving = _leaving(before, after)
    if unknown := _in_question(old, new, leaving):
        old = _as_tried(old, before, _look(before, unknown, mount=True))
    # Code that is no adapter now was none before.
    for name in (x for x in kept if old[x].routes is None and new[x].routes == ()):
        old[name] = old[name]._replace(routes=())
    return Comparison(old, new, _guards(after, trial), leaving)


def _in_question(old: Rows, new: Rows, leaving: Collection[str]) -> list[str]:
    """The live rows to try. The record may be missing, or older than an edit to a plugin."""
    route_may_move = any(x.may_be_adapter and not x.unchanged(old.get(n)) for n, x in new.items())
    found = []
    for name, row in old.items():
        later, lacks_routes = new.get(name), route_may_move and row.routes is None
        if later is None and row.package in leaving:
            is_open = lacks_routes  # a plugin that is being removed is not run without need
        elif later and row.same_settings(later):
            is_open = lacks_routes and not row.in_box
        elif later and row.same_code(later):
            is_open = lacks_routes or later.may_be_adapter
        else:
            is_open = not row.in_box or row.marks is None
        found += [name] if is_open else []
    return found


def _look(plan: Plan, rows: Collection[str], mount: bool) -> Trial:
    """Try these rows beside dsh's own, and no other plugin."""
    steps = (plan.steps | plan.skipped).items()
    chosen = {name: x for name, x in steps if name in rows or x.package == HOST_NAME}
    isolated = [name for name, step in chosen.items() if step.isolation]
    scope = TrialOptions(libraries=False, describe=isolated, mount=mount)
    trial = run_trial(plan._replace(steps=chosen), scope)
    if not mount:
        trial.mounted = set()
    return trial


def _as_tried(rows: Rows, plan: Plan, trial: Trial) -> Rows:
    """`rows`, with what the trial has shown of them."""
    found, facts = dict(rows), trial.facts
    for name, step in (plan.steps | plan.skipped).items():
        data = facts.get("marks", {}).get(name)
        if step.isolation and isinstance(schema := trial.schemas.get(name), dict):
            data = schema.get(SCHEMA_KEY, Marks(None, ()).to_json())
        served = tuple(route for route, by in facts.get("route", {}).items() if by == step.owner)
        injects = None if step.isolation else facts.get("inject", {}).get(name)
        # One that knows of trials may register nothing in one.
        is_whole = name in trial.mounted and (step.isolation or name not in trial.aware)
        is_known = served or is_whole or (injects is not None and "llm" not in injects)
        routes = served if is_known else rows[name].routes
        found[name] = rows[name]._replace(
            marks=Marks.from_json(data) or rows[name].marks, routes=routes
        )
    return found


def _guards(plan: Plan, trial: Trial) -> dict[str, Guard]:
    layers = bundle_layers(plan.snapshot.without_plugins())
    names = {x.id: x.fields.get("name", "") for layer in layers for x in layer.operations}
    marked = trial.facts.get("marked plugins", {})
    return {row: Guard(name, marked[name]) for row, name in names.items() if name in marked}


def _leaving(before: Plan, after: Plan) -> frozenset[str]:
    installed = {name for part in before.snapshot.parts() for name in part.inventory.pins}
    moved = {name for name in installed if pin_of(before, name) != pin_of(after, name)}
    return frozenset(before.bundles.keys() - after.bundles.keys() | moved)


def _recorded(plan: Plan) -> Rows:
    rows = rows_of(plan)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(plan.snapshot.generation.marks_file.read_bytes())
        for name, entry in record["rows"].items() if record["version"] == _VERSION else ():
            if name in rows and entry["plugin"] == [rows[name].package, rows[name].name]:
                routes = None if entry["routes"] is None else tuple(map(str, entry["routes"]))
                rows[name] = rows[name]._replace(marks=Marks.from_json(entry), routes=routes)
    return rows


def write_marks(generation: Generation, rows: Mapping[str, RowFacts]) -> None:
    entries = {
        name: {"plugin": [row.package, row.name], "routes": row.routes, **row.marks.to_json()}
        for name, row in rows.items()
        if row.marks
    }
    generation.marks_file.write_text(json.dumps({"version": _VERSION, "rows": entries}), "utf-8")
