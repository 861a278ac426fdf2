"""The consent stage: find what a change loosens, and ask the user.

The rules in loosenings.py need the marks and routes of each row, before and after. The change's
trial gives most of them, and the live generation's record the rest. A further trial is run only for
a changed row that neither covers.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.grants import allows, meaning
from dsh.core.kernel.marks import SCHEMA_KEY, Marks
from dsh.core.llm.providers import FALLBACK_ROUTES
from dsh.core.terminal import has_terminal, show
from dsh.plugin_manager.loosenings import Comparison, Guard, Rows, loosenings, pin_of, rows_of
from dsh.plugin_manager.request import Goal, Request
from dsh.plugin_manager.runtime_changes import pin_loosenings
from dsh.plugin_manager.trial.runner import Trial, TrialOptions, run_trial
from dsh.plugin_manager.trial.verdict import Verdict, changed_isolated_rows, read_record
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Manifest, Setting
from dsh.profiles.packages import HOST_NAME, is_converted, short_name
from dsh.profiles.patches.config_diff import Subject
from dsh.profiles.patches.layers import asked_by, bundle_layers
from dsh.profiles.patches.values import UNSET, value_at, variable_names, with_value


class Review(NamedTuple):
    loosenings: list[str]
    """What the user must consent to."""
    rows: Rows
    """The new generation's rows, with their marks and routes, for its record."""


def review(verdict: Verdict, typed: Iterable[Setting] = (), seen: Collection[str] = ()) -> Review:
    """Find what a change loosens. `typed` values and the config of rows `seen` need no yes."""
    # If the live generation cannot be read, compare with a profile that has no plugins.
    before = verdict.before or make_plan(verdict.after.snapshot.without_plugins())
    after = _without_typed(before, verdict.after, typed)
    change = _compare(before, after, verdict.trial)
    return Review([*loosenings(change, seen), *review_files(before, after)], change.after)


def review_untried(before: Plan, after: Plan) -> list[str]:
    """Find what a change loosens that has had no trial. It gets one only if marks matter."""
    found = []
    if not _only_adds(before, after):
        describe = changed_isolated_rows(before, after)
        trial = run_trial(after, TrialOptions(libraries=False, is_staged=True, describe=describe))
        found = loosenings(_compare(before, after, trial))
    return [*found, *review_files(before, after), *review_pins(before.snapshot, after.snapshot)]


def review_files(before: Plan, after: Plan) -> list[str]:
    """Find the loosenings that show in a generation's files, with no plugin run."""
    return [*_isolation_loosenings(before, after), *hidden_text(before.snapshot, after.snapshot)]


def review_pins(before: Snapshot, after: Snapshot) -> list[str]:
    """Find the pins that move, and new commands with no pin. A rollback does not ask."""
    return [*pin_loosenings(before, after)] if after.manifest.has_converted else []


def require_consent(profile: Profile, reasons: Sequence[str], yes: bool) -> None:
    """Raise unless the user consents, with `--yes` or on the terminal."""
    if not reasons:
        return
    listed = "".join(f"\n  it {reason}" for reason in reasons)
    if yes:
        show(f"dsh: as --yes allows:{listed}")
        return
    if not has_terminal(sys.stderr):
        raise DshError(
            profile.refused(
                f"this needs your consent, and there is no terminal to ask on:{listed}"
            ),
            "if that is what you want, run the command again with --yes",
        )
    show(f"This needs your consent:{listed}\nGo on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DshError(profile.refused("you did not consent"), "answer y, or pass --yes")


def typed_consent(request: Request, goal: Goal) -> list[str]:
    """List the loosenings that `--allow` and `--no-isolated` spell out. They need no question."""
    names, placement = request.names or [x.added.name for x in goal.fetched], request.placement
    granted = [granting(name, grant) for name in names for grant in placement.allow]
    return granted + [releasing(name) for name in names if placement.isolated is False]


def _without_typed(before: Plan, after: Plan, typed: Iterable[Setting]) -> Plan:
    """Return `after` with each typed key as it was, so that only the rest of it is judged."""
    rows = dict(after.rows)
    for name, key, _ in typed:
        if row := rows.get(name):
            was = value_at(before.rows[name].config, key) if name in before.rows else UNSET
            rows[name] = row._replace(config=with_value(row.config, key, was))
    return after._replace(composition=after.composition._replace(rows=rows))


def _only_adds(before: Plan, after: Plan) -> bool:
    """Whether the change only adds rows, with their own bundles' config. That loosens no mark."""
    old, new = rows_of(before), rows_of(after)
    arriving = (row for name, row in new.items() if name not in old)
    is_kept = all(row.same_settings(new.get(name)) for name, row in old.items())
    route, _ = after.model() or (None, None)
    may_lose_a_route = route in FALLBACK_ROUTES or any(
        row.yields and not row.in_box for row in old.values()
    )
    return is_kept and not may_lose_a_route and all(x.config == x.own_config for x in arriving)


def _compare(before: Plan, after: Plan, trial: Trial) -> Comparison:
    """Gather the marks and routes of both plans. `trial` is the trial of `after`."""
    old, new = read_record(before).rows, _with_findings(rows_of(after), after, trial)
    if skipped := [x for x in after.skipped if not new[x].unchanged(old.get(x))]:
        new = _with_findings(new, after, _try_rows(after, skipped, mount=False))
    # The same code has the same marks, so each side fills in what the other could not show.
    kept = [name for name, row in new.items() if name in old and row.same_code(old[name])]
    for name in kept:
        new[name] = row = new[name]._replace(marks=new[name].marks or old[name].marks)
        # A row that yields may have just lost a route, so its new routes do not show its old ones.
        is_alike = row.same_settings(old[name]) and row.routes is not None and not row.yields
        routes = row.routes if is_alike else old[name].routes
        old[name] = old[name]._replace(marks=row.marks, routes=routes)
    leaving = _leaving(before, after)
    if unknown := _live_rows_to_try(old, new, leaving):
        old = _with_findings(old, before, _try_rows(before, unknown, mount=True))
    # Code that is no adapter now was none before.
    for name in (x for x in kept if old[x].routes is None and new[x].routes == ()):
        old[name] = old[name]._replace(routes=())
    return Comparison(old, new, _guards(after, trial), leaving, dict(_converted_rows(after)))


def _converted_rows(plan: Plan) -> Iterator[tuple[str, Subject]]:
    for row, step in (plan.steps | plan.skipped).items():
        if grantee := step.grantee:
            yield row, Subject(row, grantee.name, "all" not in grantee.at_boot)


def _live_rows_to_try(old: Rows, new: Rows, leaving: Collection[str]) -> list[str]:
    """List the live rows to try, since the record may be missing or older than a plugin's edit."""
    route_may_move = any(x.may_be_adapter and not x.unchanged(old.get(n)) for n, x in new.items())
    found = []
    for name, row in old.items():
        later, lacks_routes = new.get(name), route_may_move and row.routes is None
        if later is None and row.package in leaving:
            must_try = lacks_routes  # a plugin that is being removed is not run without need
        elif later and row.same_settings(later):
            must_try = lacks_routes and not row.in_box
        elif later and row.same_code(later):
            must_try = lacks_routes or later.may_be_adapter
        else:
            must_try = not row.in_box or row.marks is None
        if must_try:
            found.append(name)
    return found


def _try_rows(plan: Plan, rows: Collection[str], mount: bool) -> Trial:
    """Try these rows and the in-box rows, and no other plugin."""
    steps = (plan.steps | plan.skipped).items()
    chosen = {name: x for name, x in steps if name in rows or x.package == HOST_NAME}
    isolated = [name for name, step in chosen.items() if step.isolation]
    options = TrialOptions(libraries=False, describe=isolated, mount=mount)
    trial = run_trial(plan._replace(steps=chosen), options)
    if not mount:
        trial.mounted = set()
    return trial


def _with_findings(rows: Rows, plan: Plan, trial: Trial) -> Rows:
    """Return `rows` with the marks and routes that the trial found."""
    found, facts = dict(rows), trial.facts
    for name, step in (plan.steps | plan.skipped).items():
        data = facts.marks.get(name)
        if step.isolation and isinstance(schema := trial.schemas.get(name), dict):
            data = schema.get(SCHEMA_KEY, Marks(None, ()).to_json())
        served = tuple(route for route, by in facts.routes.items() if by == step.owner)
        injects = None if step.isolation else facts.injects.get(name)
        # An adapter that read `ctx.trial` may register more in a real boot.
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
    marked = trial.facts.guards
    return {row: Guard(name, marked[name]) for row, name in names.items() if name in marked}


def _leaving(before: Plan, after: Plan) -> frozenset[str]:
    installed = {name for part in before.snapshot.parts() for name in part.inventory.pins}
    moved = {name for name in installed if pin_of(before, name) != pin_of(after, name)}
    return frozenset(before.bundles.keys() - after.bundles.keys() | moved)


def hidden_text(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for part in after.parts():
        for name, pin in part.inventory.pins.items():
            if is_converted(name) and pin != before.holder(name).inventory.pins.get(name):
                from dsh.plugin_manager.hidden_text import newly_hidden  # only these need it

                yield from newly_hidden(before, after, name)


def granting(name: str, grant: str) -> str:
    kind = "plugin" if is_converted(name) else "isolated plugin"
    return f"lets the {kind} {short_name(name)} {meaning(grant)} ({grant})"


def releasing(name: str) -> str:
    return f"takes {short_name(name)} out of its sandbox"


def with_needs(staged: Snapshot, goal: Goal) -> Snapshot:
    """Grant each new or updated isolated plugin what its author newly asks for, pending consent."""
    added = dict(staged.manifest.added)
    for old in (each.added for each in goal.fetched if each.added.isolated):
        needs = asked_by(staged, old.name).needs
        more = [need for need in needs if need not in old.needs and not allows(old.grants, need)]
        added[old.name] = old._replace(grants=(*old.grants, *more), needs=needs)
    return staged._replace(manifest=staged.manifest.with_packages(added, staged.manifest.change))


def new_grants(before: Manifest, after: Manifest) -> Iterator[tuple[str, str]]:
    for name, added in after.added.items():
        held = before.added[name].grants if name in before.added else ()
        yield from ((name, grant) for grant in added.grants if not allows(held, grant))


def _isolation_loosenings(before: Plan, after: Plan) -> Iterator[str]:
    """Report each way in which an isolated or a converted plugin can reach more than before."""
    old, new = before.snapshot, after.snapshot
    yield from (releasing(name) for name in old.isolated if name in new.inventory.pins)
    yield from (granting(name, "all") for name in sorted(after.unconfined() - before.unconfined()))
    yield from (granting(*each) for each in new_grants(old.manifest, new.manifest))
    yield from _handed_over(before, after)
    yield from _variables_for_a_project(before, after) if after.overlay else ()


def _variables_for_a_project(before: Plan, after: Plan) -> Iterator[str]:
    """Report each row that reads a variable while a project's values, marked or not, change.

    Any value may be the address to which the row sends that variable.
    """
    for row in after.rows.values():
        layer, old = row.setter("config").layer, before.rows.get(row.id)
        if layer.of_project and (layer.merges or not row.of_project) and not row.disabled:
            names = ", ".join(dict.fromkeys(variable_names(row.config)))
            if names and row.config != (old and old.config):
                yield f"gives the value of {names} to the row {row.id!r}, which the project sets up"


def _handed_over(before: Plan, after: Plan) -> Iterator[str]:
    """Report keys and config that an isolated plugin would get by choosing another's row id."""
    had = set(_keys_in_config(before))
    for name, row_id, key in (each for each in _keys_in_config(after) if each not in had):
        yield f"gives the isolated plugin {name} the value of {key}, in the row {row_id!r}"
    for step in (each for each in after.steps.values() if each.isolation):
        row, earlier = after.rows[step.id], before.snapshot.row_suppliers.get(step.id, step.package)
        layer = row.setter("config").layer
        is_new = step.id not in before.steps or before.steps[step.id].package != step.package
        if is_new and earlier != step.package and row.config and layer.package != step.package:
            yield f"gives the isolated plugin {step.package} what {layer.name} sets for {earlier}"


def _keys_in_config(plan: Plan) -> Iterator[tuple[str, str, str]]:
    """Yield (package, row, variable) for each ungranted variable in an isolated row's config."""
    for step in plan.steps.values():
        if isolation := step.isolation:
            names = variable_names(plan.rows[step.id].config)
            ungranted = (x for x in names if not allows(isolation.grants, f"key={x}"))
            yield from ((isolation.package, step.id, name) for name in ungranted)
