"""`plugin allow` and `revoke`: change what an isolated plugin may do."""

import shlex
from collections.abc import Sequence

from dsh.core.errors import DshError, did_you_mean
from dsh.plugin_manager.change.apply import Change, apply
from dsh.plugin_manager.change.summary import Outcome
from dsh.plugin_manager.commands.queries import known
from dsh.plugin_manager.consent.grants import granting
from dsh.profiles.generation.manifest import AddedPackage
from dsh.profiles.metadata.converted import short_name


def allow(change: Change, name: str, grants: Sequence[str]) -> Outcome:
    added = _isolated(change, name)
    change = change._replace(consented=[granting(added.name, grant) for grant in grants])
    return _with_grants(change, added, [*added.grants, *grants], f"allow {added.name}")


def revoke(change: Change, name: str, grants: Sequence[str]) -> Outcome:
    added = _isolated(change, name)
    for grant in (each for each in grants if each not in added.grants):
        raise DshError(
            f"{added.name} has no grant {grant!r}{did_you_mean(grant, added.grants)}",
            f"its grants: {', '.join(added.grants) or 'none'}",
        )
    kept = [each for each in added.grants if each not in grants]
    outcome = _with_grants(change, added, kept, f"revoke {added.name}")
    if "all" in kept:
        command = change.live.profile.command(f"plugin revoke {added.name} all")
        outcome.warnings.append(DshError(f"{added.name} still runs unconfined", command))
    return outcome


def _isolated(change: Change, given: str) -> AddedPackage:
    live = change.live
    added = live.manifest.added[known(live, given)]
    if added.format:
        message = f"{short_name(added.name)} has no Python code to isolate, so it has no grants"
        raise DshError(
            message, "its scripts run as the model's commands, and its servers unconfined"
        )
    if not added.isolated:
        command = live.profile.command(shlex.join(["plugin", "add", "--isolated", *added.spec]))
        raise DshError(
            f"{added.name} is not isolated, so it has no grants", f"isolate it: {command}"
        )
    return added


def _with_grants(change: Change, added: AddedPackage, grants: list[str], label: str) -> Outcome:
    live, changed = change.live, added._replace(grants=tuple(dict.fromkeys(grants)))
    manifest = live.manifest.with_packages({**live.manifest.added, added.name: changed}, label)
    return apply(change, manifest, live.inventory.pins)
