"""The words with which a change is refused."""

from dsh.core.errors import DshError
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.patches.yaml_writer import to_yaml


def refusal(faults: list[Fault], after: Plan, before: Plan | None = None) -> DshError:
    first, more = faults[0], [f"\n  and {fault.message}" for fault in faults[1:4]]
    hint = _still_named(first, before) or first.hint
    if first.missing and first.package in after.snapshot.manifest.requirements:
        hint = _how_to_configure(first, after)
    name = after.snapshot.profile.name
    return first.error(
        f"refused, and the profile {name!r} is unchanged: {first.message}{''.join(more)}",
        hint or "the plugin needs a fix: tell its author, or try another version",
    )


def _still_named(fault: Fault, before: Plan | None) -> str | None:
    """The hint for a row of the user's whose plugin the change would take away."""
    step = before.steps.get(fault.row or "") if before and fault.kind == "plugin" else None
    if step and step.package and not (fault.package or fault.runs):
        return f"that row needs {step.package}: first delete it, or give it `disabled: true`"
    return None


def _how_to_configure(fault: Fault, plan: Plan) -> str:
    profile, row = plan.snapshot.profile, plan.rows[fault.row or ""]
    config = {**row.config, **{key.partition(".")[0]: "VALUE" for key in fault.missing}}
    lines = to_yaml([{"id": row.id, "config": config}]).splitlines()
    return "\n".join(
        [
            "it needs settings first:",
            f"  1. if it is not installed: {profile.command('plugin add --disabled SPEC')}",
            f"  2. add to {profile.patch_file}:",
            *(f"       {line}" for line in lines),
            f"  3. {profile.command(f'plugin enable {fault.package}')}",
        ]
    )
