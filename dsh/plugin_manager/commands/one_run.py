"""`--with`: a generation for one run, which the profile never switches to."""

import atexit
import os
import shutil
from collections.abc import Sequence

from dsh.core.terminal import warn
from dsh.plugin_manager.change import prepare
from dsh.plugin_manager.consent import require_consent, review_untried, typed_consent
from dsh.plugin_manager.fetch.specs import parse_spec
from dsh.plugin_manager.request import Placement, Request
from dsh.plugin_manager.store.transaction import transaction
from dsh.profiles.boot.plan import make_plan
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import open_host
from dsh.profiles.pointer import lease


def open_with(profile: Profile, texts: Sequence[str], yes: bool, placement: Placement) -> Snapshot:
    host = open_host(profile)
    specs = [parse_spec(text, host) for text in texts]
    request = Request("with", specs=specs, placement=placement, enabled=True)
    with transaction(profile, host) as store:
        goal, staged, resolved = prepare(store, request)
        for warning in resolved.warnings:
            warn(warning.message, warning.hint)
        reasons = review_untried(make_plan(store.live), make_plan(staged))
        typed = typed_consent(request, goal)
        require_consent(profile, [x for x in reasons if x not in typed], yes)
        own = staged.generation.move_to(Generation.of(profile, f"with-{os.urandom(4).hex()}"))
        # If this process is killed, the next change finds the lease gone and deletes the files.
        lease(own.directory)
        atexit.register(shutil.rmtree, own.directory, ignore_errors=True)
        store.publish()
    temporary = [each.added.name for each in goal.fetched]
    for name in temporary:
        if not staged.has_bundle(name):
            warn(f"{name} declares no dsh.bundle, so it adds no rows", "mount it with --patch")
    return staged._replace(generation=own, temporary=tuple(temporary))
