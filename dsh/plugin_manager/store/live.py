"""Open a profile to read or boot it. The usual case takes no lock and starts no process."""

from dsh.core.errors import DshError
from dsh.core.terminal import show
from dsh.profiles.generation import Generation, Snapshot, load_snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import Host, open_host
from dsh.profiles.pointer import lease_live, stored_pointer


def open_profile(profile: Profile) -> Snapshot:
    """Load the live generation, building it if need be. It is safe from gc while dsh runs."""
    if not (profile.exists() or profile.made_on_demand):
        raise profile.missing()
    host = open_host(profile)
    has_pointer = stored_pointer(profile.pointer_file) is not None
    snapshot = _lease(profile, host) if has_pointer else None
    is_built = snapshot is not None and not snapshot.is_incomplete
    # An import may have been killed after its switch. The transaction finishes it.
    if snapshot and is_built and not profile.pending_import(snapshot.manifest.imported).exists():
        return snapshot

    from dsh.plugin_manager.store.transaction import transaction

    if has_pointer and not is_built:
        show(f"dsh: building the environment of {profile.title} for this dsh")
    with transaction(profile, host) as store:
        store.open(store.pointer.live, rebuild=snapshot is not None and not is_built)
        store.publish()
        snapshot = _lease(profile, host)
    if snapshot is None:
        raise DshError(f"{profile.title} has no environment", "run `dsh doctor`")
    return snapshot


def _lease(profile: Profile, host: Host) -> Snapshot | None:
    pointer = lease_live(profile)
    generation = Generation.of(profile, pointer.live)
    try:
        return load_snapshot(profile, host, generation, pointer.departed)
    except DshError as error:
        error.hint = f"{error.hint}; or go back: {profile.command('profile rollback')}"
        raise
