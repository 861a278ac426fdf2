"""The names that each row registered when it last mounted, kept for when it cannot be tried."""

import json
from collections.abc import Iterator

from dsh.plugin_manager.trial.run import Trial
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.derived import read_derived
from dsh.profiles.generation.paths import Generation

Claims = dict[str, list[str]]
"""By row, names as messages word them: `the tool 'grep'`."""


def claims_of(before: Plan | None, after: Plan, trial: Trial) -> Claims:
    record = before and read_derived(before.snapshot.generation.claims_file, rows=dict)
    old = record["rows"] if record else {}
    unmounted = after.steps.keys() - trial.mounted
    claims = {row: old[row] for row in sorted(unmounted) if isinstance(old.get(row), list)}
    rows = {step.owner: step.id for step in after.steps.values()}
    for kind in ("tool", "route", "service", "command"):
        for name, owner in trial.facts.get(kind, {}).items():
            if rows.get(owner) in trial.mounted:
                claims.setdefault(rows[owner], []).append(f"the {kind} {name!r}")
    return claims


def write_claims(generation: Generation, claims: Claims) -> None:
    generation.claims_file.write_text(json.dumps({"rows": claims}), "utf-8")


def taken_meanwhile(claims: Claims, trial: Trial) -> Iterator[Fault]:
    """A name that one row has now, and another will want wherever it mounts."""
    holders = {name: row for row in trial.mounted for name in claims.get(row, ())}
    for row in sorted(claims.keys() - trial.mounted):
        for name in holders.keys() & claims[row]:
            message = f"the row {holders[name]!r} takes {name} from the row {row!r}"
            hint = "only one of the two can be enabled"
            yield Fault("mount", row, (name,), f"{message}, which cannot be tried here", hint)
