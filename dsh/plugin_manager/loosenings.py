"""The rules that say what a change loosens, from the marks and routes of its rows. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from dsh.core.kernel.marks import Mark, Marks
from dsh.core.llm.providers import FALLBACK_ROUTES, PROVIDERS
from dsh.profiles.boot.plan import Plan
from dsh.profiles.packages import HOST_NAME
from dsh.profiles.patches.config_diff import (
    Subject,
    difference,
    every_field,
    loosened,
    on_one_line,
    shown,
)
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.patches.values import UNSET, value_at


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
    """The config that the plugin's own bundle gives. None if another layer supplies the row."""
    config_from: str | None
    """The package whose bundle gives the config, if a bundle does."""
    predates_marks: bool
    """Its package is a first-party one, in a version that did not mark its fields yet."""
    marks: Marks | None = None
    """None if the plugin has not been imported."""
    routes: tuple[str, ...] | None = None
    """None if unknown, so that the row may serve any route."""

    @property
    def in_box(self) -> bool:
        return self.package == HOST_NAME

    @property
    def may_be_adapter(self) -> bool:
        """Whether it may send the conversation somewhere. No in-box plugin does."""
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
    """Return the plan's rows, with no marks or routes yet."""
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


def _predates_marks(plan: Plan, name: str) -> bool:
    """Whether it is an old first-party package. One from a path or a URL stays on an upgrade."""
    if not (name.startswith("dsh-") and name in plan.snapshot.host.first_party):
        return False
    package = plan.snapshot.holder(name).package(name)
    return package is not None and package.version == "0.1.0"  # also in dsh 0.2.0


def pin_of(plan: Plan, package: str) -> Any:
    return plan.snapshot.holder(package).inventory.pins.get(package)


class Guard(NamedTuple):
    """An in-box row that is marked. Its id stays marked, whichever plugin a patch puts there."""

    name: str
    meaning: str


class Comparison(NamedTuple):
    before: Rows
    after: Rows
    guards: Mapping[str, Guard]
    leaving: frozenset[str]
    """The packages that the change removes, disables or updates."""
    converted: Mapping[str, Subject] = {}
    """The rows of converted plugins."""


def loosenings(change: Comparison, seen: Collection[str] = ()) -> list[str]:
    """Describe each loosening, in words that follow "it", except in the config of rows `seen`."""
    lines = [*_whole_rows(change)]
    for row in change.after:
        lines += () if row in seen else _fields(change, row)
        lines += _routes_taken(change, row)
    return list(dict.fromkeys(lines))


def _whole_rows(change: Comparison) -> Iterator[str]:
    """Report each marked row that is turned off, replaced or made optional."""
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
    """Report each marked field of the row that is loosened."""
    old, new = change.before.get(row), change.after[row]
    if row == MODEL_ROW and not _may_leave_dsh(change):
        return
    subject = change.converted.get(row, Subject(row))
    is_chosen = new.routes is None or _chosen_route(change) in new.routes
    # If the row takes a route from another row of the same plugin, compare with that row too.
    holders = [each for each in _former_holders(change, row).values() if each.same_plugin(new)]
    for earlier in [*filter(None, [old]), *holders]:
        # Use the old marks too, or an update could drop a mark and change its value at once.
        marks = [*_marks(earlier, new.config), *_marks(new, earlier.config)]
        distinct = {repr(x._replace(phrases=(), usual=())): x for x in marks}
        yield from loosened([*distinct.values()], earlier.config, new.config, subject)
    if not holders and _is_first_use(change, old, new):
        yield from loosened(_first_marks(new, is_chosen), new.own_config or {}, new.config, subject)


def _is_first_use(change: Comparison, old: RowFacts | None, new: RowFacts) -> bool:
    """Whether the row is new, or its new config makes it serve the chosen route."""
    if old is None or not old.same_plugin(new):
        return True
    was_idle = old.routes is not None and _chosen_route(change) not in old.routes
    return was_idle and _chosen_route(change) in (new.routes or ()) and old.config != new.config


def _marks(row: RowFacts, other: Mapping[str, Any]) -> list[Mark]:
    """Return the row's marks. Where they cannot be relied on, mark every key of both configs."""
    fields = row.marks and row.marks.fields
    if fields is None:
        return every_field("changes a plugin whose marks cannot be read here", row.config, other)
    if not fields and row.may_be_adapter:
        return every_field("may move the model endpoint", row.config, other)
    if not fields and row.predates_marks:
        return every_field("changes a plugin that is too old to have marks", row.config, other)
    return list(fields)


def _first_marks(row: RowFacts, is_chosen: bool) -> list[Mark]:
    """Return the marks by which to compare a new row with its plugin's own config."""
    marks = _marks(row, row.own_config or {})
    if not row.may_be_adapter or row.marks is None or row.marks.fields is None:
        return marks
    if not row.marks.fields and row.config_from in (None, row.package):
        return []  # the user's own values for a new adapter, which has no endpoint to move
    if row.own_config is None and not is_chosen:
        # An added route gets no request until it is chosen, so only what it grants counts now.
        return [x for x in marks if x.when != "changed" or x.order or () in x.path]
    return marks


def _routes_taken(change: Comparison, row: str) -> Iterator[str]:
    """Report each route that the row takes from another plugin."""
    new = change.after[row]
    served = {route for each in change.after.values() for route in each.routes or ()}
    for route, holder in _former_holders(change, row).items():
        if not holder.same_plugin(new) and (new.routes or route not in served):
            verb = "hands" if new.routes else "may hand"
            yield f"{verb} the route {route!r} to the plugin {shown(new.name)}"


def _former_holders(change: Comparison, row: str) -> Rows:
    """Return the routes that `row` takes or may take, each with the row that served it before."""
    old, new = change.before.get(row), change.after[row]
    if not new.may_be_adapter or (new.routes is None and new.same_settings(old)):
        return {}
    wanted = [_chosen_route(change)] if new.routes is None else new.routes
    return {
        route: holder
        for name, holder in change.before.items()
        for route in (*(holder.routes or ()), *_fallback_in_use(change, holder))
        if route in wanted
        and not (name == row and holder.same_plugin(new))
        and not (new.unchanged(old) and holder.unchanged(change.after.get(name)))
    }


def _fallback_in_use(change: Comparison, row: RowFacts) -> list[str]:
    """Return the chosen route, if the row served it as a fallback. An idle one is free to take."""
    route = _chosen_route(change)
    if route not in FALLBACK_ROUTES or row.package != PROVIDERS[0].package:
        return []
    return [] if any(route in (each.routes or ()) for each in change.before.values()) else [route]


def _chosen_route(change: Comparison) -> Any:
    row = change.after.get(MODEL_ROW)
    return value_at(row.config, ("provider",)) if row else UNSET


def _may_leave_dsh(change: Comparison) -> bool:
    """Whether an adapter that is not in-box serves the chosen route, or may serve it."""
    route, rows = _chosen_route(change), change.after.values()
    if any(each.in_box and route in (each.routes or ()) for each in rows):
        return False
    adapters = [each.routes for each in rows if each.may_be_adapter]
    return any(x is None or route in x or not isinstance(route, str) for x in adapters)
