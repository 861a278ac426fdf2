"""Derive an environment for this host from a manifest and its pins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from dsh.core.errors import DshError
from dsh.plugin_manager.change.mirrors import Mirrors
from dsh.plugin_manager.install import shared_files, venv
from dsh.plugin_manager.install.indexes import overridden, without_reminders
from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.install.trees import clone
from dsh.plugin_manager.install.uv import Uv, UvError
from dsh.plugin_manager.install.wheels import is_installable, pin_wheel
from dsh.plugin_manager.resolve.origins import (
    file_host,
    including,
    is_signed,
    is_stranded,
    origin_of,
    owners_of,
    places,
    source_of,
)
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.resolver import resolve
from dsh.plugin_manager.resolve.sources import first_party_wheel
from dsh.plugin_manager.resolve.storing import found_again, signed_again, storable
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.profiles.generation.environment import Environment, Inventory, LockEntry
from dsh.profiles.generation.manifest import AddedPackage, Indexes
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.host.host import ABI


def derive(target: Snapshot, pins: Pins, donors: Iterable[Environment], uv: Uv) -> Snapshot:
    """Fill `target`'s environment. What cannot be installed is recorded as unfit, not raised.

    A donor is another host's environment: whatever it has that still applies needs no network.
    """
    if name := target.generation.isolated:
        target = target._replace(host=target.host.beneath(pins))
        uv = uv.granting(target.manifest.requirements[name])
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
            target = target._replace(inventory=inventory)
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
            pins = resolve(target, Wanted(requirements, repair=True), uv).pins
            target = apply_pins(target, pins, uv, failed)
        except DshError:
            return target._replace(inventory=target.inventory._replace(incomplete=True))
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
        venv.compile_for_sandbox(environment, target.host, is_large=len(fresh) > 1)
    requirements = target.manifest.requirements
    packages = kept | venv.scan_installed(environment, fresh.keys() - failed.keys(), requirements)
    shared = shared_files.digests(environment)
    packages = {name: each._replace(shared=shared.get(name, {})) for name, each in packages.items()}
    unfit = graph_of(requirements.values(), target.host, packages).unfit(failed)
    incomplete = any(_is_remote(pins[name]) for name in failed)
    return target._replace(inventory=Inventory(ABI, packages, pins, unfit, incomplete))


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
