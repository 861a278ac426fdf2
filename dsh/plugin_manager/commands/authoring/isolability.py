"""Whether a package can be isolated: its rows are tried in a sandbox, on the same libraries."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.store.trees import clone, delete
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.profiles.boot.plan import make_plan
from dsh.profiles.generation import FALLBACK_PTH, Snapshot, link_to
from dsh.profiles.manifest import SHARED
from dsh.profiles.patches.layers import Overlays, asked_by


class Isolability(NamedTuple):
    possible: bool
    detail: str = ""
    """What stands in the way; or else what is to be known."""

    def __str__(self) -> str:
        verdict = f"It {'can' if self.possible else 'cannot'} be isolated"
        return f"{verdict}: {self.detail}" if self.detail else verdict


def isolability(staged: Snapshot, name: str, patches: list[Path]) -> Isolability:
    package, needs = staged.inventory.packages[name], asked_by(staged, name).needs
    added = staged.manifest.added[name]._replace(isolated=True, grants=needs)
    others = {other: each for other, each in staged.inventory.packages.items() if other != name}
    isolated = staged._replace(
        manifest=staged.manifest.with_packages({**staged.manifest.added, name: added}),
        inventories={SHARED: staged.inventory._replace(packages=others), name: staged.inventory},
        arriving=[name],
    )
    environment = isolated.part(name).environment
    environment.root.parent.mkdir(parents=True)
    try:
        clone(staged.environment.root, environment.root)
        (environment.site_packages / FALLBACK_PTH).unlink()
        link_to(environment, staged.profile.home, staged.host)
        trial = run_trial(
            make_plan(isolated, Overlays(patches)), TrialOptions(False, is_staged=True)
        )
    finally:
        delete(environment.root.parent.parent)
    for fault in (x for x in trial.faults if name in (x.runs, x.package) and not x.missing):
        cause, hint = fault.causes[0] if fault.kind == "mount" else fault.message, fault.hint or ""
        if "--allow" in hint:
            return Isolability(True, f"{cause}; ask for that with `needs` on its row")
        return Isolability(False, cause)
    notes = [f"it asks for {', '.join(needs)}"] if needs else []
    notes += [f"`dsh {command}` is then left out" for command in package.commands]
    return Isolability(True, "; ".join(notes))
