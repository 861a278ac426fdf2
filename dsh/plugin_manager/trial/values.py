"""What a trial shows about the values that a command set, beyond whether the profile boots."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from dsh.core.errors import DshError
from dsh.core.secrets import config_values
from dsh.plugin_manager.request import literal_secret
from dsh.plugin_manager.trial.refusal import refusal
from dsh.plugin_manager.trial.runner import Trial
from dsh.plugin_manager.trial.schema import Schema
from dsh.profiles.boot.plan import Plan
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import as_written, dotted


def refuse_secrets(typed: Collection[Setting], schemas: Mapping[str, Any]) -> None:
    """Those that only their plugin knows for secrets. Any other refusal might repeat them."""
    for setting in typed:
        schema = Schema.of(schemas.get(setting.row))
        for key, _ in texts_of(setting):
            if schema.is_secret(tuple(key)):
                raise literal_secret(setting.row, tuple(key))


def texts_of(setting: Setting) -> Iterator[tuple[list[str], str]]:
    return config_values(as_written(value_of(setting)), setting.key)


def check_typed(plan: Plan, trial: Trial, typed: Sequence[Setting]) -> list[DshError]:
    """Refuse a wrong value, even for a row that dsh could go on without. Returns warnings."""
    rows = dict.fromkeys(each.row for each in typed)
    if faults := [each for each in trial.misconfigured if each.row in rows]:
        raise refusal(faults, plan)
    off = (x for x in rows if x not in plan.rows or plan.rows[x].disabled)
    hint = "they are kept, and are checked when it is enabled"
    warnings = [DshError(f"the row {x!r} is disabled, so its values do nothing", hint) for x in off]
    return [*warnings, *_relative_paths(plan, typed)]


def _relative_paths(plan: Plan, typed: Sequence[Setting]) -> Iterator[DshError]:
    """Whoever types ./x means the current directory, which a plugin will never know."""
    for setting in typed:
        step = plan.steps.get(setting.row)
        is_relative = any(text.startswith(("./", "../")) for _, text in texts_of(setting))
        if step and step.package not in plan.snapshot.host.packages and is_relative:
            yield DshError(
                f"{dotted(setting.key)} holds a relative path, and the row's config takes those "
                f"from {step.directory}",
                "if you mean a file in this directory, give its whole path",
            )
