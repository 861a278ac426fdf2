"""Apply a command's `config set`, `unset`, `--set` and `--unset` to a manifest's set values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.plugin_manager.request import Edit
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.compose import Composition, Row, compose
from dsh.profiles.patches.layers import Overrides, all_layers
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import (
    UNSET,
    Key,
    as_spelled,
    dotted,
    is_within,
    plain,
    value_at,
    with_value,
)
from dsh.profiles.patches.yaml_writer import to_yaml_value


class Configured(NamedTuple):
    snapshot: Snapshot
    typed: Sequence[Setting] = ()
    """The values that this command gave."""


def configure(live: Snapshot, staged: Snapshot, edits: Sequence[Edit]) -> Configured:
    """Apply the edits to the set values, and drop the values of rows that leave with a package."""
    known = known_rows(staged)
    settings, typed = list(staged.manifest.config), list[Setting]()
    for edit in edits:
        # A value may outlast its row, and must still be there to unset.
        ids = {*known.rows, *(each.row for each in settings if edit.value is None)}
        name, key = _row_and_key(edit, ids, known, staged)
        if edit.value is None:
            settings = _unset(settings, name, key, known.rows.get(name), staged)
            continue
        new = Setting(name, _checked_key(known.rows[name], key), edit.value)
        settings, typed = ([*_outside(x, name, key), new] for x in (settings, typed))
    gone = _gone(live, known, {each.row for each in settings})
    # An outer key sorts first, so that one inside it merges into its value.
    kept = sorted((x for x in settings if x.row not in gone), key=lambda x: (x.row, plain(x.key)))
    return Configured(staged._replace(manifest=staged.manifest._replace(config=tuple(kept))), typed)


def known_rows(snapshot: Snapshot, overrides: Overrides | None = None) -> Composition:
    """Compose the rows that would boot, plus the rows of disabled bundles, marked disabled."""
    actual = compose(all_layers(snapshot, overrides), snapshot.row_suppliers)
    manifest = snapshot.manifest
    enabled = {name: each._replace(enabled=True) for name, each in manifest.added.items()}
    if enabled == manifest.added:
        return actual
    whole = compose(all_layers(snapshot._replace(manifest=manifest.with_packages(enabled))), {})
    off = {n: row._replace(disabled=True) for n, row in whole.rows.items() if n not in actual.rows}
    unread = [each for each in whole.problems if each.layer.error]
    return actual._replace(rows=actual.rows | off, problems=[*actual.problems, *unread])


def no_such_row(name: str, known: Composition, snapshot: Snapshot) -> DshError:
    message = f"no row has the id {name!r}{did_you_mean(name, known.rows)}"
    for problem in known.problems:  # the row may be in a patch that cannot be read
        if problem.layer.error:
            return DshError(f"{message}, and {problem.error.message}", problem.error.hint)
    return DshError(message, f"see the rows: {snapshot.profile.command('config show')}")


def _row_and_key(
    edit: Edit, ids: Collection[str], known: Composition, snapshot: Snapshot
) -> tuple[str, Key]:
    """Split ROW.KEY into a row's id and a key. The id may itself hold dots."""
    key = edit.key
    readings = {".".join(key[:n]): key[n:] for n in range(1, len(key))}
    readings = readings if edit.row is None else {edit.row: key}
    found = [name for name in readings if name in ids]
    if not found:
        near = (name for name in reversed(readings) if did_you_mean(name, ids))
        raise no_such_row(next(near, next(iter(readings))), known, snapshot)
    if found[1:]:
        raise DshError(
            f"{dotted(key)} may be a key of the row {found[0]!r} or of {found[1]!r}",
            f"put the row in quotes: '\"{found[0]}\".{dotted(readings[found[0]])}=VALUE'",
        )
    return found[0], readings[found[0]]


def _checked_key(row: Row, key: Key) -> Key:
    for outer in (key[:n] for n in range(1, len(key))):
        value = value_at(row.config, outer)
        if not (value is UNSET or value is None or isinstance(value, Mapping)):
            raise DshError(
                f"{dotted(outer)} of the row {row.id!r} is no mapping, so has no keys",
                f"set it whole; a list is written '{dotted(outer)}=[a, b]'",
            )
    return as_spelled(row.config, key)


def _outside(settings: Iterable[Setting], row: str, key: Key) -> list[Setting]:
    """Drop the settings at or under this row's `key`."""
    return [each for each in settings if not (each.row == row and is_within(each.key, key))]


def _unset(
    settings: list[Setting], name: str, key: Key, row: Row | None, snapshot: Snapshot
) -> list[Setting]:
    kept = [
        _without(each, key) if each.row == name else each for each in _outside(settings, name, key)
    ]
    if kept != settings:
        return kept
    keys = [dotted(each.key) for each in settings if each.row == name]
    message = f"{dotted(key)} was not set on the row {name!r}"
    if row and value_at(row.config, key) is not UNSET:
        layer = row.setter("config", merged=False).layer
        raise DshError(f"{message}: {layer.name} gives it", "set another value, or change it there")
    hint = f"see what was: {snapshot.profile.command(f'config show {name}')}"
    raise DshError(message + did_you_mean(dotted(key), keys), hint)


def _without(setting: Setting, key: Key) -> Setting:
    """Take `key` out of a setting whose value is a mapping that holds it."""
    if not is_within(key, setting.key):
        return setting
    config = with_value({}, setting.key, value_of(setting))
    if value_at(config, key) is UNSET:
        return setting
    rest = value_at(with_value(config, key, UNSET), setting.key)
    return setting._replace(value=to_yaml_value({} if rest is UNSET else rest))


def _gone(live: Snapshot, known: Composition, rows: set[str]) -> set[str]:
    """Find the rows that leave with their package.

    Their values must go too, or the next package to use the same id would be given them.
    """
    if not (absent := rows - known.rows.keys()):
        return set()
    unread = {each.layer.package for each in known.problems if each.layer.error}
    suppliers = {name: row.touches[0].layer.package for name, row in known_rows(live).rows.items()}
    return {x for x in absent if suppliers.get(x, live.row_suppliers.get(x)) not in {None, *unread}}
