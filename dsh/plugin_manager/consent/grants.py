"""How a change widens what isolated plugins may do. Pure."""

from collections.abc import Iterator

from dsh.isolated.grants import allows, meaning
from dsh.profiles.boot.plan import Plan
from dsh.profiles.generation.manifest import Manifest
from dsh.profiles.patches.variables import variable_names


def granting(name: str, grant: str) -> str:
    return f"lets the isolated plugin {name} {meaning(grant)} ({grant})"


def releasing(name: str) -> str:
    return f"takes {name} out of its sandbox"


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
