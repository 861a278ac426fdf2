"""Fill a generation's environments: as clones of the live ones, or from their locks alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.indexes import (
    file_host,
    including,
    is_signed,
    is_stranded,
    origin_of,
    overridden,
    owners_of,
    places,
    source_of,
    without_reminders,
)
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.resolver import resolve_environment
from dsh.plugin_manager.resolve.solver import found_again, signed_again, storable
from dsh.plugin_manager.resolve.uv import Uv, UvError, progress
from dsh.plugin_manager.resolve.wheels import is_installable, pin_wheel, read_lock
from dsh.plugin_manager.store import shared_files, venv
from dsh.plugin_manager.store.mirrors import Mirrors
from dsh.plugin_manager.store.trees import clone, delete, sync_tree
from dsh.profiles.generation import (
    Environment,
    Generation,
    Inventory,
    LockEntry,
    Pins,
    Snapshot,
)
from dsh.profiles.host import ABI, fallback_directory
from dsh.profiles.manifest import SHARED, AddedPackage, Indexes, Manifest
from dsh.profiles.packages import metadata_directories


def stage(blank: Snapshot, live: Snapshot, pins: Mapping[str, Pins], uv: Uv) -> Snapshot:
    """Clone each live environment into `blank`, and install the difference."""
    inventories = {}
    for name in blank.inventories:
        before, (target, own_uv) = live.part(name), _one_of(blank, name, pins[name], uv)
        target = target.with_inventory(before.inventory)
        if name in live.inventories:
            clone(before.environment.root, target.environment.root)
        else:
            progress(f"Installing {name} in an environment of its own")
            venv.create(target.environment, target.profile, target.host, own_uv)
        has_same_pins = pins[name] == before.inventory.pins
        if not has_same_pins:
            delete(target.environment.root / "records")  # of what its old code registered
        if not has_same_pins or target.manifest.requirements != before.manifest.requirements:
            target = apply_pins(target, pins[name], own_uv)
        inventories[name] = target.inventory
    newly_isolated = blank.manifest.added.keys() - live.manifest.isolated.keys()
    return blank._replace(inventories=inventories, newly_isolated=newly_isolated)


def derive(blank: Snapshot, pins: Mapping[str, Pins], live: Snapshot | None, uv: Uv) -> Snapshot:
    """Fill `blank` from pins that may be another machine's. `live` gives the files that it has."""
    inventories = {}
    for name in blank.inventories:
        donors = [live.part(name).environment] if live and name in live.inventories else []
        inventories[name] = _derive_one(blank, name, pins[name], donors, uv).inventory
    return blank._replace(inventories=inventories)


def _one_of(blank: Snapshot, name: str, pins: Pins, uv: Uv) -> tuple[Snapshot, Uv]:
    """The environment that will hold these pins, and the uv that may fill it."""
    if name == SHARED:
        return blank, uv
    part = blank.part(name)._replace(host=blank.host.shadowed_by(pins))
    return part, uv.granting(blank.manifest.isolated[name])


def _derive_one(
    blank: Snapshot, environment: str, pins: Pins, donors: Iterable[Environment], uv: Uv
) -> Snapshot:
    """Install an environment's pins. What cannot be installed is recorded as unfit, not raised.

    A donor is an environment to clone first, so that the packages which it has need no network.
    """
    target, uv = _one_of(blank, environment, pins, uv)
    profile, host, requirements = target.profile, target.host, target.manifest.requirements
    pins = {name: pin for name, pin in pins.items() if name not in host.packages}
    for name in host.first_party:
        if requirements[name].kind == "host" if name in requirements else name in pins:
            pins[name] = pin_wheel(profile, first_party_wheel(name, profile.home, host, uv))

    venv.create(target.environment, profile, host, uv)
    for donor in donors:
        if (inventory := donor.read()) and inventory.abi == ABI and donor.site_packages.is_dir():
            clone(donor.root, target.environment.root)
            # It may be from a dsh that kept no copies of shared files.
            owners = shared_files.owners_in(target.environment)
            shared_files.set_aside(target.environment, (target.environment, owners))
            target = target.with_inventory(inventory)
            break
    failed: dict[str, str] = {}
    for name, pin in pins.items():
        if not is_installable(pin):
            try:
                pins[name] = _for_this_python(target, pin, uv)
            except DshError as error:
                failed[name] = error.message
    target = apply_pins(target, pins, uv, failed)

    graph = graph_of(requirements.values(), host, target.inventory.packages)
    if graph.lacking(pins):  # the old host supplied it, or a marker asks for another version here
        try:
            pins = resolve_environment(target, Wanted(requirements, repair=True), uv).pins
            target = apply_pins(target, pins, uv, failed)
        except DshError:
            return target.with_inventory(target.inventory._replace(incomplete=True))
    return target


def apply_pins(
    target: Snapshot, pins: Pins, uv: Uv, failed: dict[str, str] | None = None
) -> Snapshot:
    """Bring the environment from its inventory to `pins`. Given `failed`, failures go there."""
    before, environment = target.inventory, target.environment
    kept = {n: each for n, each in before.packages.items() if before.pins[n] == pins.get(n)}
    venv.uninstall(environment, before.packages.keys() - kept.keys(), uv)
    fresh = {name: pin for name, pin in pins.items() if name not in kept}
    if failed is None:  # what this host could not install before is not this change's fault
        failed = {n: "see `dsh doctor`" for n, pin in fresh.items() if before.pins.get(n) == pin}
        for source, batch in _by_source(target, fresh, failed, uv).items():
            _install(target, batch, uv._replace(indexes=source))
    else:
        remote = {name: x for name, x in fresh.items() if _is_remote(x) and name not in failed}
        mirrors = Mirrors(target, remote, uv)
        done = mirrors.install_first()
        for source, batch in _by_source(target, fresh, {*failed, *done}, uv).items():
            _install_what_can_be(target, batch, uv._replace(indexes=source), failed)
        mirrors.install_failed(failed)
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


def _by_source(
    target: Snapshot, pins: Pins, failed: Collection[str], uv: Uv
) -> dict[Indexes, Pins]:
    """A download needs its own source's password, and a build must not see another source."""
    batches: dict[Indexes, Pins] = defaultdict(dict)
    # A kept wheel needs no index, so it goes with any batch.
    for name in sorted(pins.keys() - {*failed}, key=lambda n: (not _is_remote(pins[n]), n)):
        pin = pins[name]
        source = (
            sources_of(target, pin, uv)[0] if _is_remote(pin) else next(iter(batches), Indexes())
        )
        batches[source][name] = pin
    return batches


def _owners(target: Snapshot, pin: LockEntry) -> list[AddedPackage]:
    """Until it is installed, any requirement may be the one that brought a dependency."""
    requirements = target.manifest.requirements
    return owners_of(pin["name"], requirements, requirements)


def sources_of(target: Snapshot, pin: LockEntry, uv: Uv) -> list[Indexes]:
    """The options that the pin was found with or, with no origin known, may have been."""
    owners = _owners(target, pin)
    if origin := origin_of(pin, owners):
        sources = [including(source_of(origin, owners), [origin])]
    else:
        sources = list(dict.fromkeys(each.indexes for each in owners)) or [Indexes()]
    remembered = [each.indexes for each in target.manifest.requirements.values()]
    return [overridden(each, without_reminders(uv.given, remembered)) for each in sources]


def _install(target: Snapshot, pins: Pins, uv: Uv) -> None:
    signed = {name: pin for name, pin in pins.items() if is_signed(pin) and _is_remote(pin)}
    usable = pins | signed_again(signed, uv) if signed else pins
    venv.install(target.environment, usable, target.profile, uv)


def _install_what_can_be(target: Snapshot, pins: Pins, uv: Uv, failed: dict[str, str]) -> None:
    try:
        _install(target, pins, uv)
    except UvError as error:
        if "No space left" in error.output or "File too large" in error.output:
            raise
        if len(pins) == 1:
            failed.update(dict.fromkeys(pins, " ".join(error.output.split()) or "uv failed"))
            return
        for name, pin in pins.items():
            _install_what_can_be(target, {name: pin}, uv, failed)


def _is_remote(pin: LockEntry) -> bool:
    return not all("path" in wheel for wheel in pin.get("wheels", [pin.get("archive", {})]))


def _for_this_python(target: Snapshot, pin: LockEntry, uv: Uv) -> LockEntry:
    """The same version, in a build for this Python."""
    name = pin["name"]
    requirement = target.manifest.requirements.get(name)
    if requirement and requirement.kind != "index":  # never a stranger's package of the same name
        command = target.profile.command(f"plugin update {name}")
        raise DshError(f"it was built for another Python; `{command}` builds it again")
    origin = origin_of(pin, _owners(target, pin))
    failure = DshError("it was built for another Python, and its source is not to be found")
    for source in [] if is_stranded(pin, origin) else sources_of(target, pin, uv):
        there = uv._replace(indexes=source)
        # An option of this command may have put another place in its origin's stead.
        origins = {name: origin} if origin in places(source) and origin else {}
        try:
            entry = found_again({name: pin}, origins, there)[name]
        except UvError as error:
            failure = error
            continue
        if origin or file_host(entry) == file_host(pin):
            return storable(entry, origins.get(name), target.profile, there)
    raise failure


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
    """Record what is installed at its locked version, so that none of it is fetched again."""
    installed = pins.keys() & metadata_directories(environment.site_packages).keys()
    try:
        found = venv.scan_installed(environment, installed, manifest.requirements)
    except Exception:  # damaged metadata raises all sorts, and then everything is installed anew
        return
    packages = {n: each for n, each in found.items() if each.version == pins[n].get("version")}
    kept = {name: pins[name] for name in packages}
    environment.write(Inventory(ABI, packages, kept, {}, incomplete=True))
