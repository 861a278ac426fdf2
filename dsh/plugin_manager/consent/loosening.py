"""Which differences between two profiles need the user's yes, from what plugins declare. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dsh.core.kernel.marks import Mark
from dsh.plugin_manager.consent.fields import every_field, loosened
from dsh.plugin_manager.consent.row_values import difference, on_one_line, shown
from dsh.plugin_manager.consent.rows import RowFacts, Rows
from dsh.profiles.patches.nested import UNSET, value_at
from dsh.profiles.patches.settings import MODEL_ROW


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
