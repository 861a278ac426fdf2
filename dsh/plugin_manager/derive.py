"""Derive an environment for this host from a manifest and its pins."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from dsh.core.errors import DshError
from dsh.plugin_manager import indexes, venv
from dsh.plugin_manager.fitness import graph_of
from dsh.plugin_manager.lockfile import Pins, file_name
from dsh.plugin_manager.resolver import Wanted, compile_pins, resolve, storable
from dsh.plugin_manager.sources import first_party_wheel
from dsh.plugin_manager.trees import clone
from dsh.plugin_manager.uv import Uv, UvError
from dsh.plugin_manager.wheels import pin_wheel
from dsh.profiles.environment import Environment, Inventory, LockEntry
from dsh.profiles.host import ABI
from dsh.profiles.snapshot import Snapshot


def derive(target: Snapshot, pins: Pins, donors: Iterable[Environment], uv: Uv) -> Snapshot:
    """Fill `target`'s environment. What cannot be installed is recorded as unfit, not raised.

    A donor is another host's environment: whatever it has that still applies needs no network.
    """
    profile, host, requirements = target.profile, target.host, target.manifest.requirements
    remembered = [each.indexes for each in requirements.values()]
    uv = uv._replace(indexes=indexes.combine(uv.indexes, remembered))
    pins = {name: pin for name, pin in pins.items() if name not in host.packages}
    for name in host.first_party:
        if requirements[name].kind == "host" if name in requirements else name in pins:
            pins[name] = pin_wheel(profile, first_party_wheel(name, profile.home, host, uv))

    venv.create(target.environment, profile, host, uv)
    for donor in donors:
        if (inventory := donor.read()) and inventory.abi == ABI and donor.site_packages.is_dir():
            clone(donor.root, target.environment.root)
            target = target._replace(inventory=inventory)
            break
    failed: dict[str, str] = {}
    for name, pin in pins.items():
        if not _installable(pin):
            try:
                pins[name] = _for_this_python(target, pin, uv)
            except DshError as error:
                failed[name] = error.message
    target = apply_pins(target, pins, uv, failed)

    graph = graph_of(requirements.values(), host, target.inventory.packages)
    if any(edge.name not in {*graph.packages, *pins} for edge in graph.unmet()):
        try:  # the old host supplied something that this one does not
            pins = resolve(target, Wanted(requirements, repair=True), uv)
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
        venv.install(environment, {n: pin for n, pin in fresh.items() if n not in failed}, uv)
    else:
        _install_what_can_be(
            target, {n: p for n, p in fresh.items() if n not in failed}, uv, failed
        )
    requirements = target.manifest.requirements
    packages = kept | venv.scan_installed(environment, fresh.keys() - failed.keys(), requirements)
    unfit = graph_of(requirements.values(), target.host, packages).unfit(failed)
    incomplete = any(_is_remote(pins[name]) for name in failed)
    return target._replace(inventory=Inventory(ABI, packages, pins, unfit, incomplete))


def _install_what_can_be(target: Snapshot, pins: Pins, uv: Uv, failed: dict[str, str]) -> None:
    try:
        venv.install(target.environment, pins, uv)
    except UvError as error:
        if "No space left" in error.output or "File too large" in error.output:
            raise
        if len(pins) == 1:
            failed.update(dict.fromkeys(pins, " ".join(error.output.split()) or "uv failed"))
            return
        for name, pin in pins.items():
            _install_what_can_be(target, {name: pin}, uv, failed)


def _installable(pin: LockEntry) -> bool:
    """A lock lists only the wheels that suited the Python that it was made on."""
    tags = {
        tag for each in pin.get("wheels", []) for tag in parse_wheel_filename(file_name(each))[3]
    }
    pure = any(str(tag) == "py3-none-any" for tag in tags)
    return not tags or pure or not tags.isdisjoint(sys_tags())


def _is_remote(pin: LockEntry) -> bool:
    return not all("path" in wheel for wheel in pin.get("wheels", [{}]))


def _for_this_python(target: Snapshot, pin: LockEntry, uv: Uv) -> LockEntry:
    """The same version, in a build for this Python."""
    name = pin["name"]
    requirement = target.manifest.requirements.get(name)
    if requirement and requirement.kind != "index":  # never a stranger's package of the same name
        command = target.profile.command(f"plugin update {name}")
        raise DshError(f"it was built for another Python; `{command}` builds it again")
    found = compile_pins(uv, [f"{name}=={pin['version']}"], {}, {}, "--no-deps")
    return storable(found[name], target, uv)
