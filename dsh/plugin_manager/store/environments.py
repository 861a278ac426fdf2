"""Fill a generation's environments: as clones of the live ones, or from their locks alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path
from dsh.core.terminal import counted, progress
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.indexes import (
    DEFAULT,
    Origin,
    including,
    is_gone,
    is_signed,
    overridden,
    owners_of,
    recorded_origin,
    recorded_origins,
    search_order,
    source_of,
    without_reminders,
)
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.resolver import resolve_environment
from dsh.plugin_manager.resolve.solver import found_again, signed_again, storable
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import is_installable, is_same_pin, pin_wheel, read_lock
from dsh.plugin_manager.store import shared_files, venv
from dsh.plugin_manager.store.migrations import migrated
from dsh.plugin_manager.store.mirrors import find_in_mirror, given_mirrors
from dsh.plugin_manager.trees import clone, delete, sync_tree
from dsh.profiles.generation import (
    Environment,
    Generation,
    Inventory,
    LockEntry,
    Pins,
    Snapshot,
    open_to_user,
)
from dsh.profiles.host import ABI, fallback_directory
from dsh.profiles.manifest import SHARED, Indexes, Manifest
from dsh.profiles.packages import metadata_directories


def stage(blank: Snapshot, live: Snapshot, pins: Mapping[str, Pins], uv: Uv) -> Snapshot:
    """Clone each live environment into `blank`, and install the difference."""
    inventories = {}
    for name in blank.inventories:
        before, (target, own_uv) = live.part(name), _target(blank, name, pins[name], uv)
        target = target.with_inventory(before.inventory)
        if name in live.inventories:
            clone(before.environment.root, target.environment.root)
        else:
            progress(f"Installing {name} in an environment of its own")
            venv.create(target.environment, target.profile, target.host)
        has_same_pins = pins[name] == before.inventory.pins
        if not has_same_pins:
            delete(target.environment.root / "records")  # they list what the old code registered
        if not has_same_pins or target.manifest.requirements != before.manifest.requirements:
            target = apply_pins(target, pins[name], own_uv)
        inventories[name] = target.inventory
    newly_isolated = blank.manifest.added.keys() - live.manifest.isolated.keys()
    return blank._replace(inventories=inventories, newly_isolated=newly_isolated)


def derive(blank: Snapshot, pins: Mapping[str, Pins], live: Snapshot | None, uv: Uv) -> Snapshot:
    """Fill `blank` from pins that may be another machine's. Files that `live` has are cloned."""
    inventories = {}
    for name in counted([*blank.inventories], lambda name: f"Installing {name or 'the packages'}"):
        donors = [live.part(name).environment] if live and name in live.inventories else []
        inventories[name] = _derive_one(blank, name, pins[name], donors, uv).inventory
    return blank._replace(inventories=inventories)


def _target(blank: Snapshot, name: str, pins: Pins, uv: Uv) -> tuple[Snapshot, Uv]:
    """Return the environment that will hold these pins, and a uv that obeys its grants."""
    if name == SHARED:
        return blank, uv
    part = blank.part(name)._replace(host=blank.host.shadowed_by(pins))
    return part, uv.granting(blank.manifest.isolated[name])


def _derive_one(
    blank: Snapshot, environment: str, pins: Pins, donors: Iterable[Environment], uv: Uv
) -> Snapshot:
    """Install an environment's pins. A package that cannot be installed is recorded as unfit.

    A donor is an environment to clone first, so that the packages which it has need no network.
    """
    target, uv = _target(blank, environment, pins, uv)
    profile, host, requirements = target.profile, target.host, target.manifest.requirements
    pins = {name: pin for name, pin in pins.items() if name not in host.packages}
    for name in host.first_party:
        if requirements[name].kind == "host" if name in requirements else name in pins:
            pins[name] = pin_wheel(profile, first_party_wheel(name, profile.home, host, uv))

    venv.create(target.environment, profile, host)
    if profile.is_project and environment == SHARED:
        open_to_user(target.environment)
    for donor in donors:
        if (inventory := donor.read()) and inventory.abi == ABI and donor.site_packages.is_dir():
            clone(donor.root, target.environment.root)
            # The donor may be from an older dsh, which kept no copies of shared files.
            owners = shared_files.owners_in(target.environment)
            shared_files.set_aside(target.environment, (target.environment, owners))
            target = target.with_inventory(inventory)
            break
    foreign = {name: pin for name, pin in pins.items() if not is_installable(pin)}
    pins = migrated(target, pins, foreign, uv)  # only the foreign pins need the network anyway
    failed: dict[str, str] = {}
    for name in foreign:
        try:
            pins[name] = _for_this_python(target, pins[name], uv)
        except DshError as error:
            failed[name] = error.message
    target = apply_pins(target, pins, uv, failed)

    graph = graph_of(requirements.values(), host, target.inventory.packages)
    # The lock's host may have supplied a dependency, or a marker may ask for another version here.
    if graph.lacking(pins):
        try:
            pins = resolve_environment(target, Wanted(requirements, repair=True), uv).pins
            target = apply_pins(target, pins, uv, failed)
        except DshError:
            return target.with_inventory(target.inventory._replace(incomplete=True))
    return target


def apply_pins(
    target: Snapshot, pins: Pins, uv: Uv, failed: dict[str, str] | None = None
) -> Snapshot:
    """Install and uninstall so that an environment matches `pins`.

    A failed install raises, unless `failed` is given: then the package and the cause go there.
    """
    before, environment = target.inventory, target.environment
    kept = {
        n: x for n, x in before.packages.items() if is_same_pin(before.pins[n], pins.get(n, {}))
    }
    venv.uninstall(environment, before.packages.keys() - kept.keys(), uv)
    fresh = {name: pin for name, pin in pins.items() if name not in kept}
    if failed is None:  # a pin that could not be installed before is not this change's fault
        failed = {n: "see `dsh doctor`" for n, pin in fresh.items() if before.pins.get(n) == pin}
        for source, batch in _by_source(target, _without(fresh, failed), uv).items():
            _install(target, batch, uv._replace(indexes=source))
    else:
        failed |= install_from_anywhere(target, _without(fresh, failed), uv)
    if target.generation.isolated and fresh:
        fallback = fallback_directory(target.profile.home, target.host)
        venv.compile_for_sandbox(environment, fallback, is_large=len(fresh) > 1)
    requirements = target.manifest.requirements
    packages = kept | venv.scan_installed(environment, fresh.keys() - failed.keys(), requirements)
    shared = shared_files.digests(environment)
    packages = {name: each._replace(shared=shared.get(name, {})) for name, each in packages.items()}
    unfit = graph_of(requirements.values(), target.host, packages).unfit(failed)
    incomplete = any(_is_remote(pins[name]) for name in failed)
    return target.with_inventory(Inventory(ABI, packages, pins, unfit, incomplete))


def _without(pins: Pins, names: Collection[str]) -> Pins:
    return {name: pin for name, pin in pins.items() if name not in names}


def _is_remote(pin: LockEntry) -> bool:
    return not all("path" in wheel for wheel in pin.get("wheels", [pin.get("archive", {})]))


def _by_source(target: Snapshot, pins: Pins, uv: Uv) -> dict[Indexes, Pins]:
    """Group pins by source: a download needs its password, and a build must see no other index."""
    batches: dict[Indexes, Pins] = defaultdict(dict)
    for name, pin in sorted(pins.items()):
        if _is_remote(pin):
            batches[install_source(target, pin, uv)][name] = pin
    # A kept wheel needs no index, so it goes with any batch.
    if local := {name: pin for name, pin in pins.items() if not _is_remote(pin)}:
        batches[next(iter(batches), Indexes())] |= local
    return batches


def install_source(target: Snapshot, pin: LockEntry, uv: Uv) -> Indexes:
    """Return the index options to fetch and build a pin with: its own, then the command's."""
    requirements, origin = target.manifest.requirements, recorded_origin(pin)
    # Until a dependency is installed, any added package may be the one that brought it.
    source = source_of(origin, owners_of(pin["name"], requirements, requirements))
    given = without_reminders(uv.given, [each.indexes for each in requirements.values()])
    return overridden(including(source, [origin] if origin else []), given)


def _install(target: Snapshot, pins: Pins, uv: Uv) -> None:
    signed = {name: pin for name, pin in pins.items() if is_signed(pin) and _is_remote(pin)}
    usable = pins | signed_again(signed, uv) if signed else pins
    venv.install(target.environment, usable, target.profile, target.host, uv)


def _try_install(target: Snapshot, pins: Pins, uv: Uv) -> dict[str, str]:
    """Install the pins together or, failing that, singly. Returns the failures, with causes."""
    try:
        _install(target, pins, uv)
    except UvError as error:
        if "No space left" in error.output or "File too large" in error.output:
            raise
        if len(pins) == 1:
            return dict.fromkeys(pins, error.one_line)
        singly = (_try_install(target, {name: pin}, uv) for name, pin in pins.items())
        return {name: why for failures in singly for name, why in failures.items()}
    return {}


def install_from_anywhere(target: Snapshot, pins: Pins, uv: Uv) -> dict[str, str]:
    """Install each pin from its URL, or from a mirror. Returns the failures, with causes.

    Places that the command names are tried first, since the lock's URLs may be out of reach. A
    place that the lock knows is tried last, since it may be named only to give its password.
    """
    remote = {name: pin for name, pin in pins.items() if _is_remote(pin)}
    origins, given = recorded_origins(remote), given_mirrors(uv.given)
    pending, problems = dict(pins), dict[str, str]()

    def install_from(mirror: Origin, names: Collection[str]) -> None:
        there = uv._replace(indexes=including(uv.indexes, [mirror])).without_cutoff()
        found = find_in_mirror(mirror, {n: x for n, x in pending.items() if n in names}, there)
        failures = _try_install(target, found.pins, there)
        problems.update(found.problems | problems | failures)
        for name in found.pins.keys() - failures.keys():
            del pending[name]

    for mirror in given:
        if mirror not in origins.values():
            install_from(mirror, remote)
    failed: dict[str, str] = {}
    for source, batch in _by_source(target, pending, uv).items():
        failed |= _try_install(target, batch, uv._replace(indexes=source))
    pending = {name: pins[name] for name in failed}
    for mirror in given:
        if mirror in origins.values():
            install_from(mirror, remote)
    if user_settings().indexes.default:  # the default index follows the settings to a mirror
        install_from(DEFAULT, [name for name, origin in origins.items() if origin == DEFAULT])
    for name in pending.keys() & problems.keys():
        failed[name] = f"{problems[name]}; and at its own address: {failed[name]}"
    return {name: failed[name] for name in pending}


def _for_this_python(target: Snapshot, pin: LockEntry, uv: Uv) -> LockEntry:
    """Return a pin of the same version for this Python. Only the pin's own source is asked."""
    name, origin = pin["name"], recorded_origin(pin)
    requirement = target.manifest.requirements.get(name)
    if requirement and requirement.kind != "index":
        command = target.profile.command(f"plugin update {name}")
        raise DshError(f"it was built for another Python; `{command}` builds it again")
    if origin is None or is_gone(origin.url):
        raise DshError("it was built for another Python, and its source is not to be found")
    there = uv._replace(indexes=install_source(target, pin, uv))
    # An option of this command may have replaced the origin.
    origins = {name: origin} if origin in search_order(there.indexes) else {}
    entry = found_again({name: pin}, origins, there)[name]
    return storable(entry, origins.get(name), target.profile, there)


def rebuilt(part: Generation, found: Inventory | None, blank: Snapshot, uv: Uv) -> Inventory:
    """Build one of a stored generation's environments from its lock, in `blank`, and move it in.

    `found` is the inventory of the environment that is there now, if that is sound.
    """
    environment, pins = part.environment(blank.host), read_lock(part.lock_file)
    final = environment.root
    if final.is_dir() and environment.read() is None:
        _restore_inventory(environment, blank.manifest.part(part.isolated), pins)
    donors = sorted(part.environments(), key=lambda each: each.root != final)
    if found and not found.incomplete:
        donors = []  # a rebuild on request trusts no installed file
    built = _derive_one(blank, part.isolated, pins, donors, uv)
    if found and built.inventory.packages.keys() < found.packages.keys():
        causes = "; ".join(dict.fromkeys(built.inventory.unfit.values()))
        raise DshError(f"cannot rebuild: {causes}", "the old environment was kept; try again")
    if found and donors and built.inventory == found:
        return found
    built.environment.write(built.inventory)
    sync_tree(built.environment.root)
    final.parent.mkdir(parents=True, exist_ok=True)
    if final.exists():
        final.rename(blank.generation.directory / "replaced")
    built.environment.root.rename(final)
    fsync_path(final.parent)
    return built.inventory


def _restore_inventory(environment: Environment, manifest: Manifest, pins: Pins) -> None:
    """Record the packages that are installed at their locked versions, to save fetching them."""
    installed = pins.keys() & metadata_directories(environment.site_packages).keys()
    try:
        found = venv.scan_installed(environment, installed, manifest.requirements)
    except Exception:  # damaged metadata raises all sorts, and then everything is installed anew
        return
    packages = {n: each for n, each in found.items() if each.version == pins[n].get("version")}
    kept = {name: pins[name] for name in packages}
    environment.write(Inventory(ABI, packages, kept, {}, incomplete=True))
