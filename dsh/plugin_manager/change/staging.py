"""Build a generation beside the live one, and find what its metadata alone shows to be wrong."""

import platform

from dsh.core.errors import DshError
from dsh.plugin_manager.change.transaction import Transaction
from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.resolve.origins import recorded_origin
from dsh.plugin_manager.resolve.requirements import clashes, runs_here
from dsh.profiles.generation.manifest import Manifest
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.metadata.package import Package


class PythonIsCapped(DshError):
    """uv heeds only the lower end of Requires-Python, so a cap shows only after installing."""

    def __init__(self, packages: list[Package]) -> None:
        needs = (f"{x.name} {x.version} requires Python {x.requires_python}" for x in packages)
        message = f"{', '.join(needs)}, but {platform.python_version()} is the host's"
        super().__init__(message, "use a version that fits, or install dsh on another Python")
        self.packages = packages


def stage(
    transaction: Transaction, live: Snapshot, manifest: Manifest, pins: Pins
) -> tuple[Snapshot, list[DshError]]:
    """The staged generation, and the problems that it has and the live one does not."""
    staged = transaction.stage(live, manifest, pins, transaction.uv)
    fresh = (staged.inventory.packages.get(name) for name in live.differences(pins))
    capped = [
        x for x in fresh if x and not runs_here(x.requires_python) and recorded_origin(pins[x.name])
    ]
    if capped:
        raise PythonIsCapped(capped)
    old, new = (clashes(live.host, each.inventory.packages) for each in (live, staged))
    unfit = {
        why for name, why in staged.inventory.unfit.items() if name not in live.inventory.unfit
    }
    problems = [error for claim, error in new.items() if claim not in old]
    return staged, problems + [DshError(why, "use a version that fits") for why in sorted(unfit)]
