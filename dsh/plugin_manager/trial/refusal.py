"""The error that refuses a change, and the checks of the values that a command sets."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import config_values, in_config
from dsh.plugin_manager.request import key_name, literal_secret
from dsh.plugin_manager.trial.runner import Trial
from dsh.plugin_manager.trial.schema import Schema
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import Key, as_written, dotted


def refusal(faults: list[Fault], after: Plan, before: Plan | None = None) -> DshError:
    """Make one error of the faults, with a hint for the first."""
    first, *others = faults
    if first.layer and first.layer.merges:
        # A set value is at fault. The rows that wait for its row would only bury that.
        others = [each for each in others if each.kind != "service"]
    profile = after.snapshot.profile
    message = profile.refused(*(fault.message for fault in (first, *others)))
    if first.missing:
        error = NeedsValues(message, [each for fault in faults for each in _needed_by(fault)])
        words = [each.assignment for each in _needed_by(first)]
        error.advise(profile.command(shlex.join(["config", "set", str(first.row), *words])))
        return error
    hint = _still_named(first, before) or _about_set_values(first, after, before) or first.hint
    return first.error(
        message, hint or "the plugin needs a fix: tell its author, or try another version"
    )


def _still_named(fault: Fault, before: Plan | None) -> str | None:
    """Return a hint if the change removes the plugin of a row in the user's patch."""
    step = before.steps.get(fault.row or "") if before and fault.kind == "plugin" else None
    if step and step.package and not (fault.package or fault.runs):
        return f"that row needs {step.package}: first delete it, or give it `disabled: true`"
    return None


def _about_set_values(fault: Fault, after: Plan, before: Plan | None) -> str | None:
    """Return a hint if the fault lies in a value that was set by a command."""
    if not (fault.layer and fault.layer.merges and fault.hint == fault.layer.fix):
        return None
    was, now = (
        plan and [each for each in plan.snapshot.manifest.config if each.row == fault.row]
        for plan in (before, after)
    )
    if was == now:  # the values are the same, so the plugin has changed
        return f"{fault.hint}; `add` and `update` also take --unset ROW.KEY and --set ROW.KEY=VALUE"
    hint = "correct the key or the value, which is YAML: KEY='\"1.10\"' is text, KEY='[a]' a list"
    if before and fault.row in before.steps:
        hint += f"; see the options: {after.snapshot.profile.command(f'config show {fault.row}')}"
    return hint


class Needed(NamedTuple):
    """A required config key that has no value."""

    row: str
    key: Key

    @property
    def stored_key(self) -> str | None:
        """A name for `dsh keys set`, if the value is a secret."""
        return key_name(self.row, self.key) if any(in_config("VALUE", self.key)) else None

    @property
    def assignment(self) -> str:
        return f"{dotted(self.key)}={f'!key {self.stored_key}' if self.stored_key else 'VALUE'}"

    @property
    def with_row(self) -> str:
        return f"{dotted((self.row,))}.{self.assignment}"


class NeedsValues(DshError):
    def __init__(self, message: str, needed: list[Needed]) -> None:
        super().__init__(message)
        self.needed = needed

    def advise(self, command: str) -> None:
        stores = [f"dsh keys set {each.stored_key}" for each in self.needed if each.stored_key]
        self.hint = "\n  ".join(["give it what it needs:", *stores, command])


def _needed_by(fault: Fault) -> list[Needed]:
    return [Needed(str(fault.row), tuple(key.split("."))) for key in fault.missing]


def refuse_secrets(typed: Collection[Setting], schemas: Mapping[str, Any]) -> None:
    """Refuse a literal for a secret field. Check this first: another error might quote it."""
    for setting in typed:
        schema = Schema.of(schemas.get(setting.row))
        for key, _ in _texts_of(setting):
            if schema.is_secret(tuple(key)):
                raise literal_secret(setting.row, tuple(key))


def _texts_of(setting: Setting) -> Iterator[tuple[list[str], str]]:
    return config_values(as_written(value_of(setting)), setting.key)


def check_set_values(plan: Plan, trial: Trial, typed: Sequence[Setting]) -> list[DshError]:
    """Refuse a wrong value, even for a row that dsh could go on without. Returns warnings."""
    rows = dict.fromkeys(each.row for each in typed)
    if faults := [each for each in trial.misconfigured if each.row in rows]:
        raise refusal(faults, plan)
    off = (x for x in rows if x not in plan.rows or plan.rows[x].disabled)
    hint = "they are kept, and are checked when it is enabled"
    warnings = [DshError(f"the row {x!r} is disabled, so its values do nothing", hint) for x in off]
    return [*warnings, *_relative_paths(plan, typed)]


def _relative_paths(plan: Plan, typed: Sequence[Setting]) -> Iterator[DshError]:
    """Warn of `./x`: the user means the current directory, but the plugin will not look there."""
    for setting in typed:
        step = plan.steps.get(setting.row)
        is_relative = any(text.startswith(("./", "../")) for _, text in _texts_of(setting))
        if step and step.package not in plan.snapshot.host.packages and is_relative:
            yield DshError(
                f"{dotted(setting.key)} holds a relative path, and the row's config takes those "
                f"from {step.directory}",
                "if you mean a file in this directory, give its whole path",
            )
