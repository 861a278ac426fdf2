"""Make a damaged record again from what is still on disk."""

from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.plugin_manager.install import venv
from dsh.plugin_manager.install.lockfile import Pins
from dsh.profiles.generation.environment import Environment, Inventory
from dsh.profiles.generation.manifest import Manifest
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.pointer import (
    generation_numbers,
    read_pointer,
    write_pointer,
)
from dsh.profiles.generation.snapshot import load_snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host.host import ABI, Host
from dsh.profiles.metadata.package import metadata_directories
from dsh.profiles.patches.departed import offered_rows


def restore_pointer(profile: Profile, host: Host) -> None:
    """Write profile.json again. The caller holds the profile's lock."""
    pointer = read_pointer(profile)
    departed: dict[str, str] = {}
    for number in generation_numbers(profile, pointer):
        try:
            snapshot = load_snapshot(profile, host, Generation.of(profile, number), {})
        except (DshError, OSError):
            continue
        departed |= offered_rows(snapshot) if snapshot else {}
    write_pointer(profile, pointer._replace(departed=departed | pointer.departed))
    warn(
        f"{profile.pointer_file} was missing or damaged, and now names generation {pointer.live}",
        f"to choose another, see {profile.command('profile history')}",
    )


def restore_inventory(environment: Environment, manifest: Manifest, pins: Pins) -> None:
    """Record what is installed at its locked version, so that none of it is fetched again."""
    installed = pins.keys() & metadata_directories(environment.site_packages).keys()
    try:
        found = venv.scan_installed(environment, installed, manifest.requirements)
    except Exception:  # damaged metadata raises all sorts, and then everything is installed anew
        return
    packages = {n: each for n, each in found.items() if each.version == pins[n].get("version")}
    kept = {name: pins[name] for name in packages}
    environment.write(Inventory(ABI, packages, kept, {}, incomplete=True))
