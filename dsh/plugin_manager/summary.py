"""What a change did, or would do, in the lines that the user reads."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from dsh.core.errors import DshError
from dsh.core.grants import CONTAINER_PROGRAMS, meaning
from dsh.plugin_manager.fetch.formats.account import account_of
from dsh.plugin_manager.runtime_changes import pin_account_lines, pin_lines, with_other_pins
from dsh.plugin_manager.trial.verdict import Verdict
from dsh.profiles.boot.plan import Plan
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import LLM_BRIDGE, is_converted, normalized, short_name
from dsh.profiles.patches.compose import Row
from dsh.profiles.patches.config_diff import difference, row_differences, set_differences
from dsh.profiles.patches.layers import asked_by
from dsh.profiles.patches.set_values import SET_LAYER


class PackageChange(NamedTuple):
    name: str
    old: str | None
    new: str | None
    """The same as `old` for a new build."""
    isolated: str | None = None
    """The plugin whose environment it is in, if not in the shared one."""

    @property
    def lines(self) -> list[str]:
        where = "" if self.isolated == self.name else f", for {self.isolated}"
        note = f" (isolated{where})" if self.isolated else ""
        if self.old == self.new:
            return [f"~ {self.name}=={self.new} (new build){note}"]
        sides = (("-", self.old), ("+", self.new))
        return [f"{sign} {self.name}=={version}{note}" for sign, version in sides if version]


class RowChange(NamedTuple):
    id: str
    change: Literal["added", "removed", "changed"]
    fields: Sequence[str] = ()
    by: str | None = None
    """The layer that changed those fields."""

    @property
    def line(self) -> str:
        if self.change == "changed":
            return f"~ row {self.id}: {', '.join(self.fields)} (by {self.by})"
        return f"{'+' if self.change == 'added' else '-'} row {self.id}"


def package_changes(before: Snapshot, after: Snapshot) -> Iterator[PackageChange]:
    for part in before.pins | after.pins:
        old, new = before.pins.get(part, {}), after.pins.get(part, {})
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                was, now = (x[name].get("version", "?") if name in x else None for x in (old, new))
                yield PackageChange(short_name(name, {*old, *new}), was, now, part or None)


def row_changes(old: Mapping[str, Row], new: Mapping[str, Row]) -> Iterator[RowChange]:
    yield from (RowChange(row_id, "removed") for row_id in old if row_id not in new)
    for row in new.values():
        if row.id not in old:
            yield RowChange(row.id, "added")
        elif fields := [
            field
            for field in ("name", "config", "disabled", "optional")
            if getattr(row, field) != getattr(old[row.id], field)
        ]:
            if _config_before_set_values(row) == _config_before_set_values(
                old[row.id]
            ) and fields == ["config"]:
                by = SET_LAYER
            else:
                by = [each.layer.name for each in row.touches if not each.layer.merges][-1]
            yield RowChange(row.id, "changed", fields, by)


def _config_before_set_values(row: Row) -> object:
    return row.setter("config", merged=False).operation.fields.get("config", {})


class Outcome(NamedTuple):
    lines: list[str]
    warnings: list[DshError]
    generation: int | None = None
    """None if nothing was switched."""
    values: Sequence[str] = ()
    """The old and new config values of each altered row."""
    accounts: Sequence[str] = ()
    """What was taken of each converted plugin, and what was left out."""
    packages: Sequence[PackageChange] = ()
    rows: Sequence[RowChange] = ()
    loosenings: Sequence[str] = ()
    surprises: Sequence[DshError] = ()
    """Warnings for whoever chose the packages, which an import and a rollback leave out."""
    files: Sequence[str] = ()
    """Which of a project's two files were written."""
    deployed: Sequence[str] = ()
    """The lines about a project's files for other agents."""

    def with_more(self, lines: Iterable[str] = (), warnings: Iterable[DshError] = ()) -> Outcome:
        return self._replace(lines=[*self.lines, *lines], warnings=[*warnings, *self.warnings])


NOTHING = Outcome([], [])


def outcome_of(verdict: Verdict, loosenings: Sequence[str], generation: int | None) -> Outcome:
    """`generation` is the one that was switched to, or None for a dry run."""
    before, after, warnings = verdict.before, verdict.after, [*verdict.warnings]
    if generation is None:
        hint = "the command will ask first; --yes answers for you"
        warnings += (DshError(f"this needs your consent: it {x}", hint) for x in loosenings)
    if before is None:
        return Outcome([], warnings, generation)
    outcome = outcome_between(before, after)
    return outcome._replace(warnings=warnings, generation=generation, loosenings=loosenings)


def outcome_between(before: Plan, after: Plan) -> Outcome:
    old, new = before.snapshot, after.snapshot
    packages = [*package_changes(old, new)]
    rows = [*row_changes(before.rows, after.rows)]
    lines = [line for each in packages for line in each.lines]
    if old.manifest.has_converted or new.manifest.has_converted:
        lines += pin_lines(old, new)
    lines += [*_requirement_lines(old, new), *(each.line for each in rows)]
    for name in sorted(before.unconfined()):
        if (added := new.manifest.added.get(name)) and "all" not in added.in_force:
            shown = short_name(name, new.manifest.added)
            lines.append(f"~ {shown} now runs its servers in the sandbox")
    values = [*_value_lines(before.rows, after.rows)]
    for each in set_differences(old.manifest.config, new.manifest.config):
        lines.append(str(each))
        if not (each.row in before.rows and each.row in after.rows):  # else shown above
            values.append(
                f"row {each.row}: {difference(('config', *each.key), each.old, each.new)}"
            )
    surprises = [
        *_warn_of_no_bundle(old, new),
        *_warn_of_unknown_extras(old, new),
        *_warn_of_no_isolation(old, new),
        *_warn_of_no_bridge(before, after),
        *_warn_of_containers(before, after),
    ]
    accounts = [*_account_lines(old, new)]
    return Outcome(lines, [], None, values, accounts, packages, rows, surprises=surprises)


def _account_lines(before: Snapshot, after: Snapshot) -> Iterator[str]:
    repinned = with_other_pins(before, after) if after.manifest.has_converted else []
    for name in dict.fromkeys([*before.differences(after.inventory.pins), *repinned]):
        if is_converted(name) and (account := account_of(after, name)):
            yield from account.lines(short_name(name, after.manifest.requirements))
            yield from pin_account_lines(after, name)


def _value_lines(old: dict[str, Row], new: dict[str, Row]) -> Iterator[str]:
    for row in (each for each in new.values() if each.id in old):
        yield from (f"row {row.id}: {each}" for each in row_differences(old[row.id], row))


def _requirement_lines(before: Snapshot, after: Snapshot) -> Iterator[str]:
    new = after.inventory.pins
    for name, requirement in after.manifest.added.items():
        previous = before.manifest.added.get(name)
        had = previous.grants if previous and requirement.has_grants else ()
        shown = short_name(name, new)
        yield from (f"+ {shown} may {meaning(x)}" for x in requirement.grants if x not in had)
        yield from (f"- {shown} may {meaning(x)}" for x in had if x not in requirement.grants)
        if requirement.enabled != (previous.enabled if previous else True):
            yield f"~ {short_name(name, new)} {'enabled' if requirement.enabled else 'disabled'}"
        if previous and requirement.format and requirement.source != previous.source:
            yield f"~ {short_name(name, new)} now comes from {requirement.source}"
        cutoff = requirement.indexes.exclude_newer
        if previous and cutoff != previous.indexes.exclude_newer:
            yield f"~ {short_name(name, new)} --exclude-newer {cutoff or 'lifted'}"


def _warn_of_no_bundle(before: Snapshot, after: Snapshot) -> Iterator[DshError]:
    patch = after.profile.patch_file
    for name, added in after.manifest.added.items():
        is_news = name not in before.manifest.added or before.has_bundle(name)
        package = after.holder(name).package(name)
        if package and package.for_llm and not added.isolated:
            continue  # the bridge runs it
        if added.isolated and name not in before.isolated and package and package.commands:
            commands = ", ".join(f"`dsh {each}`" for each in package.commands)
            yield DshError(f"{commands} would run outside the sandbox of {name}, so is left out")
        elif is_news and not after.has_bundle(name) and not (package and package.commands):
            plugin = next(iter(package.plugins), None) if package else None
            yield DshError(
                f"{name} declares no dsh.bundle — installed as a plain dependency",
                f"to mount it, add `- {{id: {plugin}, name: {plugin}}}` to {patch}"
                if plugin
                else f"{'no plugin' if added.isolated else 'plugins in this profile'} can import "
                "it; it adds no rows",
            )


def _warn_of_no_isolation(before: Snapshot, after: Snapshot) -> Iterator[DshError]:
    """An update leaves a package in the shared environment, even if it now asks for isolation."""
    for name in before.differences(after.inventory.pins):
        if (added := after.manifest.requirements.get(name)) and asked_by(after, name).isolated:
            command = after.profile.command(
                shlex.join(["plugin", "add", "--isolated", *added.spec])
            )
            yield DshError(f"{name} asks to be isolated, and is not", f"to isolate it: {command}")


def _warn_of_no_bridge(before: Plan, after: Plan) -> Iterator[DshError]:
    def idle(plan: Plan) -> set[str]:
        added = plan.snapshot.manifest.requirements.keys() - plan.disabled
        plugins = {x.name for x in plan.snapshot.packages() if x.for_llm and x.name in added}
        return set() if LLM_BRIDGE in plan.bundles else plugins - plan.bundles.keys()

    verb = "enable" if LLM_BRIDGE in after.disabled else "add"
    command = after.snapshot.profile.command(f"plugin {verb} {LLM_BRIDGE}")
    for name in sorted(idle(after) - idle(before)):
        message = f"{name} is a plugin for llm, and does nothing without {LLM_BRIDGE}"
        yield DshError(message, f"to use its models and tools: {command}")


def _warn_of_containers(before: Plan, after: Plan) -> Iterator[DshError]:
    def in_need(plan: Plan) -> set[str]:
        confined = (each for each in plan.commands() if "all" not in each[0].in_force)
        return {x.name for x, run in confined if run.rpartition("/")[2] in CONTAINER_PROGRAMS}

    for name in sorted(in_need(after) - in_need(before)):
        shown = short_name(name, after.snapshot.manifest.added)
        command = after.snapshot.profile.command(f"plugin allow {shown} all")
        message = f"{shown} runs a container, which its sandbox does not permit"
        yield DshError(message, f"only --allow all does, with all your rights: {command}")


def _warn_of_unknown_extras(before: Snapshot, after: Snapshot) -> Iterator[DshError]:
    for name, requirement in after.manifest.added.items():
        package = after.holder(name).package(name)
        if package and requirement != before.manifest.added.get(name):
            offered = [normalized(extra) for extra in package.extras]
            for extra in sorted({*requirement.extras} - {*offered}):
                hint = f"its extras: {', '.join(offered) or 'none'}"
                yield DshError(f"{name} has no extra {extra!r}, so that added nothing", hint)
