"""The generations to keep because a plugin has saved a path into them, or may have."""

from dsh.plugin_manager.trial.run import Trial
from dsh.profiles.boot.plan import Plan
from dsh.profiles.generation.pointer import read_pointer


def remembered_by(plan: Plan, trial: Trial) -> dict[str, list[int]]:
    """By package, or by path for a plugin file. One that was not tried keeps what it had."""
    snapshot = plan.snapshot
    if not snapshot.profile.exists():
        return trial.remembered
    pointer = read_pointer(snapshot.profile)
    theirs = [step for step in plan.steps.values() if step.package not in snapshot.host.packages]
    unused = snapshot.inventory.pins.keys() - {step.package for step in theirs}
    found = {name: {*numbers} for name, numbers in pointer.remembered.items() if name in unused}
    for step in theirs:
        name = step.package or step.target
        numbers = found.setdefault(name, set())
        numbers.update(trial.remembered.get(name, ()))
        if step.id not in trial.mounted:
            numbers.update(pointer.remembered.get(name, ()))
            if not plan.rows[step.id].optional:  # in another shell, it has run in the live one
                numbers.add(pointer.live)
    return {name: sorted(numbers) for name, numbers in found.items() if numbers}
