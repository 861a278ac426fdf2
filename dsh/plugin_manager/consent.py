"""What a change loosens, from what the plugins declare, and the question to the user."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.kernel.marks import Mark, Marks
from dsh.core.terminal import show
from dsh.isolated.grants import allows, meaning
from dsh.plugin_manager.config_diff import difference, every_field, loosened, on_one_line, shown
from dsh.plugin_manager.request import Goal, Request
from dsh.profiles.boot.plan import Plan
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Manifest, Setting
from dsh.profiles.packages import HOST_NAME
from dsh.profiles.patches.layers import asked_by
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.patches.values import UNSET, value_at, variable_names, with_value


def require_consent(profile: Profile, reasons: Sequence[str], yes: bool) -> None:
    if not reasons:
        return
    listed = "".join(f"\n  it {reason}" for reason in reasons)
    if yes:
        show(f"dsh: as --yes allows:{listed}")
        return
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise DshError(
            profile.refused(
                f"this needs your consent, and there is no terminal to ask on:{listed}"
            ),
            "if that is what you want, run the command again with --yes",
        )
    show(f"This needs your consent:{listed}\nGo on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DshError(profile.refused("you did not consent"), "answer y, or pass --yes")


def but_for_typed(before: Plan, after: Plan, typed: Iterable[Setting]) -> Plan:
    """`after` with each typed key as it was, so that only the rest of the change is judged."""
    rows = dict(after.rows)
    for name, key, _ in typed:
        if row := rows.get(name):
            was = value_at(before.rows[name].config, key) if name in before.rows else UNSET
            rows[name] = row._replace(config=with_value(row.config, key, was))
    return after._replace(composition=after.composition._replace(rows=rows))


class RowFacts(NamedTuple):
    """An enabled row whose plugin is installed, whether or not it mounts in this shell."""

    name: str
    target: str
    package: str | None
    pin: Any
    config: Mapping[str, Any]
    optional: bool
    yields: bool
    own_config: Mapping[str, Any] | None
    """As the plugin's own bundle gives it. None if another layer supplies the row."""
    config_from: str | None
    """The package whose bundle gives the config, if a bundle does."""
    predates_marks: bool
    """Its package is one of dsh's own, in a copy from before they marked their fields."""
    marks: Marks | None = None
    """None if the plugin has not been imported."""
    routes: tuple[str, ...] | None = None
    """None if it may serve any."""

    @property
    def in_box(self) -> bool:
        return self.package == HOST_NAME

    @property
    def may_be_adapter(self) -> bool:
        """dsh's own plugins send no conversation anywhere."""
        return self.routes != () and not self.in_box

    def same_plugin(self, other: RowFacts) -> bool:
        is_alike = self.name == other.name or self.target == other.target
        return is_alike and self.package == other.package

    def same_code(self, other: RowFacts) -> bool:
        return self.same_plugin(other) and self.pin == other.pin

    def same_settings(self, other: RowFacts | None) -> bool:
        if other is None or not self.same_plugin(other):
            return False
        flags = (self.optional, self.yields) == (other.optional, other.yields)
        return flags and self.config == other.config

    def unchanged(self, other: RowFacts | None) -> bool:
        return other is not None and self.same_settings(other) and self.pin == other.pin


Rows = dict[str, RowFacts]


def rows_of(plan: Plan) -> Rows:
    """With no marks or routes yet."""
    rows = {}
    for step in (plan.steps | plan.skipped).values():
        row, package = plan.rows[step.id], step.package
        own = [x.operation.fields for x in row.touches if package and x.layer.package == package]
        configs = [fields["config"] for fields in own if "config" in fields]
        rows[row.id] = RowFacts(
            row.name,
            step.target,
            package,
            pin_of(plan, package or ""),
            row.config,
            row.optional,
            row.yields,
            configs[-1] if configs else {} if own else None,
            row.setter("config", merged=False).layer.package,
            _predates_marks(plan, package or ""),
        )
    return rows


def pin_of(plan: Plan, package: str) -> Any:
    return plan.snapshot.holder(package).inventory.pins.get(package)


def _predates_marks(plan: Plan, name: str) -> bool:
    """A package that was added from a path or a URL does not follow an upgrade of dsh."""
    if not (name.startswith("dsh-") and name in plan.snapshot.host.first_party):
        return False
    package = plan.snapshot.holder(name).package(name)
    return package is not None and package.version == "0.1.0"  # also in dsh 0.2.0


class Guard(NamedTuple):
    """A marked row of dsh's own. Its id stays marked, whichever plugin a patch puts there."""

    name: str
    meaning: str


class Comparison(NamedTuple):
    before: Rows
    after: Rows
    guards: Mapping[str, Guard]
    leaving: frozenset[str]
    """The packages that the change removes, disables or updates."""


def loosenings(change: Comparison) -> list[str]:
    lines = [*_whole_rows(change)]
    for row in change.after:
        lines += (f"{line}, in the row {row!r}" for line in _fields(change, row))
        lines += _routes_taken(change, row)
    return list(dict.fromkeys(lines))


def _whole_rows(change: Comparison) -> Iterator[str]:
    for row in {**change.guards, **change.before}:
        old, new, guard = change.before.get(row), change.after.get(row), change.guards.get(row)
        if meaning := (old and old.marks and old.marks.row) or (guard and guard.meaning):
            why = f", without which {on_one_line(meaning)}"
        elif old and old.marks is None and old.package not in change.leaving:
            why = ", which cannot be imported here to see what it guards"
        else:
            continue
        if old and not new:
            yield f"turns off the row {row!r}{why}"
        elif new and not (old.same_plugin(new) if old else guard and guard.name == new.name):
            names = difference(("name",), old.name if old else UNSET, new.name)
            yield f"replaces the row {row!r} ({names}){why}"
        elif old and new and new.optional and not old.optional:
            yield f"lets dsh go on without the row {row!r} (optional: false -> true){why}"


def _fields(change: Comparison, row: str) -> Iterator[str]:
    old, new = change.before.get(row), change.after[row]
    if row == MODEL_ROW and not _leaves_dsh(change):
        return
    is_chosen = new.routes is None or _chosen(change) in new.routes
    # Whoever used a route must not find it moved, whichever row serves it now.
    holders = [each for each in _holders(change, row).values() if each.same_plugin(new)]
    for earlier in [*filter(None, [old]), *holders]:
        # The old marks too, or an update could drop a mark and change its value at once.
        marks = [*_marks(earlier, new.config), *_marks(new, earlier.config)]
        yield from loosened(list({repr(x): x for x in marks}.values()), earlier.config, new.config)
    if not holders and _is_first_use(change, old, new):
        yield from loosened(_first_marks(new, is_chosen), new.own_config or {}, new.config)


def _is_first_use(change: Comparison, old: RowFacts | None, new: RowFacts) -> bool:
    """Whether the row is new, or its new config makes it the one that serves the chosen route."""
    if old is None or not old.same_plugin(new):
        return True
    was_idle = old.routes is not None and _chosen(change) not in old.routes
    return was_idle and _chosen(change) in (new.routes or ()) and old.config != new.config


def _marks(row: RowFacts, other: Mapping[str, Any]) -> list[Mark]:
    fields = row.marks and row.marks.fields
    if fields is None:
        return every_field("changes a plugin whose marks cannot be read here", row.config, other)
    if not fields and row.may_be_adapter:
        return every_field("may move the model endpoint", row.config, other)
    if not fields and row.predates_marks:
        return every_field("changes a plugin that is too old to have marks", row.config, other)
    return list(fields)


def _first_marks(row: RowFacts, is_chosen: bool) -> list[Mark]:
    """Those that count where a row has only its plugin's own values to be compared with."""
    marks = _marks(row, row.own_config or {})
    if not row.may_be_adapter or row.marks is None or row.marks.fields is None:
        return marks
    if not row.marks.fields and row.config_from in (None, row.package):
        return []  # the user's values for an adapter that is new, and so moves nowhere
    if row.own_config is None and not is_chosen:
        # A route that a patch adds is asked nothing until it is chosen. What it grants counts now.
        return [x for x in marks if x.when != "changed" or x.order or () in x.path]
    return marks


def _routes_taken(change: Comparison, row: str) -> Iterator[str]:
    new = change.after[row]
    served = {route for each in change.after.values() for route in each.routes or ()}
    for route, holder in _holders(change, row).items():
        if not holder.same_plugin(new) and (new.routes or route not in served):
            verb = "hands" if new.routes else "may hand"
            yield f"{verb} the route {route!r} to the plugin {shown(new.name)}"


def _holders(change: Comparison, row: str) -> Rows:
    """By route, the rows from which this change lets `row` take a route, or may."""
    old, new = change.before.get(row), change.after[row]
    if not new.may_be_adapter or (new.routes is None and new.same_settings(old)):
        return {}
    wanted = [_chosen(change)] if new.routes is None else new.routes
    return {
        route: holder
        for name, holder in change.before.items()
        for route in holder.routes or ()
        if route in wanted
        and not (name == row and holder.same_plugin(new))
        and not (new.unchanged(old) and holder.unchanged(change.after.get(name)))
    }


def _chosen(change: Comparison) -> Any:
    row = change.after.get(MODEL_ROW)
    return value_at(row.config, ("provider",)) if row else UNSET


def _leaves_dsh(change: Comparison) -> bool:
    """Whether the chosen route is, or may be, served by an adapter that can send it anywhere."""
    route, rows = _chosen(change), change.after.values()
    if any(each.in_box and route in (each.routes or ()) for each in rows):
        return False
    adapters = [each.routes for each in rows if each.may_be_adapter]
    return any(x is None or route in x or not isinstance(route, str) for x in adapters)


def granting(name: str, grant: str) -> str:
    return f"lets the isolated plugin {name} {meaning(grant)} ({grant})"


def releasing(name: str) -> str:
    return f"takes {name} out of its sandbox"


def typed_consent(request: Request, goal: Goal) -> list[str]:
    """The loosenings that `--allow` and `--no-isolated` spell out, and so need no question."""
    names, placement = request.names or [x.added.name for x in goal.fetched], request.placement
    granted = [granting(name, grant) for name in names for grant in placement.allow]
    return granted + [releasing(name) for name in names if placement.isolated is False]


def with_needs(staged: Snapshot, goal: Goal) -> Snapshot:
    """Grant each new or updated isolated plugin what its author newly asks for, pending consent."""
    added = dict(staged.manifest.added)
    for old in (each.added for each in goal.fetched if each.added.isolated):
        needs = asked_by(staged, old.name).needs
        more = [need for need in needs if need not in old.needs and not allows(old.grants, need)]
        added[old.name] = old._replace(grants=(*old.grants, *more), needs=needs)
    return staged._replace(manifest=staged.manifest.with_packages(added, staged.manifest.change))


def new_grants(before: Manifest, after: Manifest) -> Iterator[tuple[str, str]]:
    for name, added in after.isolated.items():
        held = before.isolated[name].grants if name in before.isolated else ()
        yield from ((name, grant) for grant in added.grants if not allows(held, grant))


def widened(before: Plan, after: Plan) -> Iterator[str]:
    old, new = before.snapshot, after.snapshot
    yield from (releasing(name) for name in old.isolated if name in new.inventory.pins)
    yield from (granting(*each) for each in new_grants(old.manifest, new.manifest))
    yield from _handed_over(before, after)


def _handed_over(before: Plan, after: Plan) -> Iterator[str]:
    """A plugin chooses its rows' ids, and so can come into config that was written for another."""
    had = set(_keys_in_config(before))
    for name, row_id, key in (each for each in _keys_in_config(after) if each not in had):
        yield f"gives the isolated plugin {name} the value of {key}, in the row {row_id!r}"
    for step in (each for each in after.steps.values() if each.isolation):
        row, earlier = after.rows[step.id], before.snapshot.departed.get(step.id, step.package)
        layer = row.setter("config").layer
        is_new = step.id not in before.steps or before.steps[step.id].package != step.package
        if is_new and earlier != step.package and row.config and layer.package != step.package:
            yield f"gives the isolated plugin {step.package} what {layer.name} sets for {earlier}"


def _keys_in_config(plan: Plan) -> Iterator[tuple[str, str, str]]:
    for step in plan.steps.values():
        if isolation := step.isolation:
            names = variable_names(plan.rows[step.id].config)
            ungranted = (x for x in names if not allows(isolation.grants, f"key={x}"))
            yield from ((isolation.package, step.id, name) for name in ungranted)
