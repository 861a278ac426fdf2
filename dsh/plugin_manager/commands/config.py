"""`dsh config show`: each row's options, their values, and the layers that set them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.terminal import warn
from dsh.isolated.host.row import REQUIRED_ROWS
from dsh.plugin_manager.set_values import known_rows, no_such_row
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.plugin_manager.trial.schema import Schema
from dsh.profiles.boot.plan import make_plan
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.compose import Row
from dsh.profiles.patches.config_diff import HIDDEN, without_secrets
from dsh.profiles.patches.layers import Overrides
from dsh.profiles.patches.set_values import SET_LAYER
from dsh.profiles.patches.values import UNSET, Key, dotted, is_within, plain, value_at
from dsh.profiles.patches.yaml_reader import Env


class Option(NamedTuple):
    key: str
    type: str
    required: bool
    default: Any
    description: str
    value: Any
    layer: str | None
    """`default` if no layer gives a value; None if there is no default either."""


class RowConfig(NamedTuple):
    id: str
    plugin: str
    disabled: bool
    options: list[Option]
    schema: dict[str, Any] | None
    """None if the plugin was not imported."""


def show_config(profile: Profile, name: str | None, patches: Sequence[str]) -> list[RowConfig]:
    """Describe one row or all. A trial imports the plugins for their schemas, and mounts none."""
    live, overrides = open_profile(profile), Overrides([Path(each) for each in patches])
    known = known_rows(live, overrides)
    if name is not None and name not in known.rows:
        raise no_such_row(name, known, live)
    rows = [row for row in known.rows.values() if name in (None, row.id)]
    plan = make_plan(live, overrides)
    steps = {row.id: plan.steps[row.id] for row in rows if row.id in plan.steps}
    options = TrialOptions(libraries=False, describe=list(steps), mount=False)
    if any(step.isolation for step in steps.values()):
        steps |= {row: plan.steps[row] for row in REQUIRED_ROWS if row in plan.steps}
    trial = run_trial(plan._replace(steps=steps), options)
    for fault in trial.faults:
        if fault.kind != "app" and (name is None or fault.row in (None, name)):
            warn(fault.message, fault.hint)
    for warning in trial.warnings:
        warn(warning.message, warning.hint)
    REDACTOR.learn(KeyStore(profile.home).secrets())
    return [_described(row, trial.schemas.get(row.id), live.manifest.config) for row in rows]


def _described(row: Row, schema: dict[str, Any] | None, settings: Sequence[Setting]) -> RowConfig:
    set_keys = [each.key for each in settings if each.row == row.id]
    options = list(_options(row, set_keys, Schema.of(schema), {}))
    return RowConfig(row.id, row.name, row.disabled, options, schema and _public_schema(schema))


def _options(
    row: Row, set_keys: list[Key], schema: Schema, defaults: Any, above: Sequence[object] = ()
) -> Iterator[Option]:
    """Yield the options under `schema`. Each key of a mapping may come from another layer."""
    given = value_at(row.config, schema.key)
    names = schema.names()
    declared = {plain((*schema.key, name)) for name in names}
    if isinstance(given, Mapping):
        names += [name for name in given if plain((*schema.key, name)) not in declared]
        defaults = {}  # a mapping that is given takes the place of the default one
    for name in names:
        child = schema.child(name)
        value = value_at(row.config, child.key)
        default = child.node.get("default", UNSET)
        default = defaults.get(name, default) if isinstance(defaults, Mapping) else default
        # `above` stops the descent into a model that contains itself.
        is_group = child.names() and default is not None and child.choices() not in above
        if (value is UNSET and is_group) or (value and isinstance(value, Mapping)):
            yield from _options(row, set_keys, child, default, [*above, child.choices()])
            continue
        if value is not UNSET:
            layer: str | None = _layer(row, child.key, set_keys)
        else:
            value, layer = default, None if default is UNSET else "default"
        default, value = (None if x is UNSET else _public(x, child) for x in (default, value))
        about, is_required = child.node.get("description", ""), schema.requires(name)
        yield Option(dotted(child.key), child.type(), is_required, default, about, value, layer)


def _layer(row: Row, key: Key, set_keys: list[Key]) -> str:
    last = row.setter("config").layer.name
    if last == SET_LAYER and any(is_within(key, each) for each in set_keys):
        return last
    return row.setter("config", merged=False).layer.name


def _public(value: Any, schema: Schema) -> Any:
    """Return a value as JSON that shows no secret. `!env` and `!key` are not read."""
    if isinstance(value, Mapping):
        return {name: _public(each, schema.child(name)) for name, each in value.items()}
    if isinstance(value, list) and any(isinstance(each, Mapping) for each in value):
        return [_public(each, schema.items()) for each in value]
    is_name = isinstance(value, Env) and not value.default
    if schema.is_secret() and value and not is_name:
        return HIDDEN
    return REDACTOR.redact(without_secrets(value, schema.key))


def _public_schema(node: Any, name: str = "") -> Any:
    """Hide secrets in a schema's defaults, which a plugin may take from the environment."""
    if not isinstance(node, dict):
        return [_public_schema(each) for each in node] if isinstance(node, list) else node
    public = {key: _public_schema(each, key) for key, each in node.items()}
    if "default" in node and name not in ("properties", "$defs"):
        public["default"] = _public(node["default"], Schema(node, {}, (name,)))
    return public
