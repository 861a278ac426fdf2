"""`--with`: a generation for one run, which the profile never switches to."""

import atexit
import os
import shutil
from collections.abc import Sequence

from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.plugin_manager.change.apply import Change
from dsh.plugin_manager.change.opening import open_host
from dsh.plugin_manager.change.transaction import transaction
from dsh.plugin_manager.commands.placing import Placement, place
from dsh.plugin_manager.commands.wanting import try_on, want
from dsh.plugin_manager.consent.ask import require_consent
from dsh.plugin_manager.consent.grants import widened
from dsh.plugin_manager.consent.loosening import loosenings
from dsh.plugin_manager.resolve.specs import parse_spec
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.plugin_manager.trial.declarations import compare, only_adds, to_describe
from dsh.plugin_manager.trial.run import Extent, run_trial
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.generation.leases import lease
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.home import Profile


def open_with(profile: Profile, texts: Sequence[str], yes: bool, placement: Placement) -> Snapshot:
    host = open_host(profile)
    specs = [parse_spec(text, host) for text in texts]
    with transaction(profile, host) as open_transaction:
        change = Change(open_transaction, open_transaction.live())
        wanted = want(change, specs, placement=placement)
        tried = [*wanted.named, *wanted.built]
        enabled = {name: wanted.requirements[name]._replace(enabled=True) for name in tried}
        wanted = wanted._replace(requirements={**wanted.requirements, **enabled})

        def stage(change: Change, wanted: Wanted) -> Snapshot:
            staged, faults = try_on(change, wanted)
            if faults:
                raise DshError(faults[0].message, faults[0].hint)
            reasons = _loosenings(make_plan(change.live), make_plan(staged))
            require_consent(profile, [x for x in reasons if x not in change.consented], yes)
            return staged

        staged, warnings = place(change, wanted, placement, stage)
        for warning in warnings:
            warn(warning.message, warning.hint)
        own = staged.generation.move_to(Generation.of(profile, f"with-{os.urandom(4).hex()}"))
        # If this process is killed, the next change finds the lease gone and deletes the files.
        lease(own.directory)
        atexit.register(shutil.rmtree, own.directory, ignore_errors=True)
        open_transaction.publish()
    for name in tried:
        if not staged.has_bundle(name):
            warn(f"{name} declares no dsh.bundle, so it adds no rows", "mount it with --patch")
    return staged._replace(generation=own, tried=tuple(tried))


def _loosenings(before: Plan, after: Plan) -> list[str]:
    if only_adds(before, after):  # the usual case, which is spared a trial
        return [*widened(before, after)]
    scope = Extent(libraries=False, is_staged=True, describe=to_describe(before, after))
    return [*loosenings(compare(before, after, run_trial(after, scope))), *widened(before, after)]
