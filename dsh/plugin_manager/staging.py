"""Build a generation beside the live one, and find what its metadata alone shows to be wrong."""

from dsh.core.errors import DshError
from dsh.plugin_manager import indexes
from dsh.plugin_manager.fitness import clashes
from dsh.plugin_manager.lockfile import Pins
from dsh.plugin_manager.transaction import Transaction
from dsh.profiles.manifest import Manifest
from dsh.profiles.snapshot import Snapshot


def stage(
    transaction: Transaction, live: Snapshot, manifest: Manifest, pins: Pins
) -> tuple[Snapshot, list[DshError]]:
    """The staged generation, and the problems that it has and the live one does not."""
    fresh = live.differences(pins)
    # Downloads may need the credentials that came with an index.
    concerned = [each.indexes for each in manifest.requirements.values() if each.name in fresh]
    uv = transaction.uv._replace(indexes=indexes.combine(transaction.uv.indexes, concerned))
    uv = uv._replace(preload=("dsh.plugin_manager.verify",))
    staged = transaction.stage(live, manifest, pins, uv)
    old, new = (clashes(live.host, each.inventory.packages) for each in (live, staged))
    unfit = {
        why for name, why in staged.inventory.unfit.items() if name not in live.inventory.unfit
    }
    problems = [error for claim, error in new.items() if claim not in old]
    return staged, problems + [DshError(why, "use a version that fits") for why in sorted(unfit)]
