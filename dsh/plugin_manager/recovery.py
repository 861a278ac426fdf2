"""Make a damaged record again from what is still on disk."""

from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.plugin_manager import venv
from dsh.plugin_manager.lockfile import Pins
from dsh.profiles import generations
from dsh.profiles.departed import offered_rows
from dsh.profiles.environment import Environment, Inventory
from dsh.profiles.home import Profile
from dsh.profiles.host import ABI, Host
from dsh.profiles.manifest import Manifest
from dsh.profiles.package import metadata_directories
from dsh.profiles.snapshot import load_snapshot


def restore_pointer(profile: Profile, host: Host) -> None:
    """Write profile.json again. The caller holds the profile's lock."""
    pointer = generations.read_pointer(profile)
    departed: dict[str, str] = {}
    for number in generations.numbers(profile, pointer):
        try:
            snapshot = load_snapshot(profile, host, profile.generations / str(number), {})
        except (DshError, OSError):
            continue
        departed |= offered_rows(snapshot) if snapshot else {}
    generations.switch(profile, pointer._replace(departed=departed | pointer.departed))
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
