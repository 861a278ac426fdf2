"""The commands that a profile's packages add to `dsh`, as far as listing them goes."""

from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.packages import OWN_COMMANDS


class Offer(NamedTuple):
    package: str
    target: str
    help: str


def offered(profile: Profile) -> dict[str, Offer]:
    """From what was recorded at install: nothing is imported. A damaged profile offers none."""
    try:
        return offers_of(open_profile(profile)) if profile.exists() else {}
    except (DshError, OSError):
        return {}


def offers_of(live: Snapshot) -> dict[str, Offer]:
    packages = [each for each in live.inventory.packages.values() if each.commands]
    in_use = {name for name, each in live.manifest.requirements.items() if each.enabled}
    if any(each.name not in in_use for each in packages):  # a bundle may include one of them
        from dsh.profiles.patches.layers import layers_of

        in_use |= {str(layer.package) for layer in layers_of(live, *in_use)}
    return {
        name: Offer(package.name, target, package.summary or f"From {package.name}.")
        for package in packages
        for name, target in package.commands.items()
        if package.name in in_use and name not in OWN_COMMANDS
    }
