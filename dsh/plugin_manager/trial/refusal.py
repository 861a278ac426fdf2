"""The words with which a change is refused."""

import shlex
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import in_config
from dsh.plugin_manager.request import key_name
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.patches.values import Key, dotted


def refusal(faults: list[Fault], after: Plan, before: Plan | None = None) -> DshError:
    first, *others = faults
    if first.layer and first.layer.merges:  # the rows that wait for its service only bury the cause
        others = [each for each in others if each.kind != "service"]
    profile = after.snapshot.profile
    message = profile.refused(*(fault.message for fault in (first, *others)))
    if first.missing:
        error = NeedsValues(message, [each for fault in faults for each in needed_by(fault)])
        words = [each.assignment for each in needed_by(first)]
        error.advise(profile.command(shlex.join(["config", "set", str(first.row), *words])))
        return error
    hint = _still_named(first, before) or _about_set_values(first, after, before) or first.hint
    return first.error(
        message, hint or "the plugin needs a fix: tell its author, or try another version"
    )


def _still_named(fault: Fault, before: Plan | None) -> str | None:
    """The hint for a row of the user's whose plugin the change would take away."""
    step = before.steps.get(fault.row or "") if before and fault.kind == "plugin" else None
    if step and step.package and not (fault.package or fault.runs):
        return f"that row needs {step.package}: first delete it, or give it `disabled: true`"
    return None


def _about_set_values(fault: Fault, after: Plan, before: Plan | None) -> str | None:
    if not (fault.layer and fault.layer.merges and fault.hint == fault.layer.fix):
        return None
    was, now = (
        plan and [each for each in plan.snapshot.manifest.config if each.row == fault.row]
        for plan in (before, after)
    )
    if was == now:  # so it is the plugin that is new
        return f"{fault.hint}; `add` and `update` also take --unset ROW.KEY and --set ROW.KEY=VALUE"
    hint = "correct the key or the value, which is YAML: KEY='\"1.10\"' is text, KEY='[a]' a list"
    if before and fault.row in before.steps:
        hint += f"; see the options: {after.snapshot.profile.command(f'config show {fault.row}')}"
    return hint


class Needed(NamedTuple):
    row: str
    key: Key

    @property
    def stored_key(self) -> str | None:
        """The name to store it under, if it would be refused as a literal."""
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


def needed_by(fault: Fault) -> list[Needed]:
    return [Needed(str(fault.row), tuple(key.split("."))) for key in fault.missing]
