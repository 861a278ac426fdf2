"""Which of the user's packages give way to a project's.

Both profiles' shared environments are on one `sys.path`, the project's first. So wherever the two
have the same module, the user's plugins get the project's.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import short_name


class PackageClashes(NamedTuple):
    same: set[str]
    """The plugins that both have, with the same code and grants. These are no clash."""
    replaced: set[str]
    """The other plugins that both have."""
    unfit: set[str]
    """The user's plugins that cannot run beside the project's packages."""
    untested: set[str | None]
    """The user's packages that run on another version of a library. None stands for files."""
    notes: list[str]


def package_clashes(project: Snapshot, user: Snapshot, bundles: Collection[str]) -> PackageClashes:
    """`bundles` are the packages whose bundles the project uses."""
    both = [name for name in bundles if user.has_bundle(name)]
    same = {x for x in both if _is_same_code(x, project.holder(x), user.holder(x))}
    same = {name for name in same if _grants(name, project) == _grants(name, user)}
    replaced = {*both} - same
    notes = [_versions("plugin", name, project, user) for name in sorted(replaced)]

    theirs, mine = project.inventory.packages, user.inventory.packages
    moved = {name for name in mine if name in theirs and not _is_same_code(name, project, user)}
    notes += [_versions("library", name, project, user) for name in sorted(moved - replaced)]
    modules = {module for each in theirs.values() for module in each.imports}
    hidden = {x for x in mine if x not in theirs and modules.intersection(mine[x].imports)}

    unfit, untested = set(), set[str | None]([None, *moved] if moved else ())
    others = (x for x in user.manifest.requirements.values() if x.enabled and x.name not in both)
    for added in others if moved or hidden else ():
        needs = dict(_needs(added, project, user, moved))
        if unmet := [name for name, is_met in needs.items() if name in hidden or not is_met]:
            unfit.add(added.name)
            cause = short_name(unmet[0])
            why = f"{cause} has the project's module name" if unmet[0] in hidden else ""
            why = why or f"it needs another {cause}"
            notes.append(f"your plugin {short_name(added.name)} is left out, as {why}")
        elif moved & needs.keys():
            untested.update(needs.keys() & mine.keys())

    commands = {name: each.name for each in theirs.values() for name in each.commands}
    for package in mine.values():
        lost = (x for x in package.commands if commands.get(x, package.name) != package.name)
        notes += (f"the command `dsh {name}`" for name in lost)
    return PackageClashes(same, replaced, unfit, untested, notes)


def _needs(
    added: AddedPackage, project: Snapshot, user: Snapshot, moved: Collection[str]
) -> Iterator[tuple[str, bool]]:
    """Yield each package that a plugin needs, and whether the version that it would get will do."""
    from dsh.profiles.metadata import walk  # slow to import, and few boots get here

    edges = walk([added.line], user.package)
    for name in dict.fromkeys(edge.name for edge in edges):
        if name in moved:
            version = project.inventory.packages[name].version
            ranges = (edge.requirement.specifier for edge in edges if edge.name == name)
            # A plugin's patch is read from the user's copy, and so needs that copy's code.
            yield name, name != added.name and all(x.contains(version, True) for x in ranges)
        else:
            yield name, True


def _is_same_code(name: str, project: Snapshot, user: Snapshot) -> bool:
    one, other = (each.inventory.pins.get(name, {}) for each in (project, user))
    if one.get("version") != other.get("version"):
        return False
    package = project.inventory.packages.get(name)
    if name in project.host.first_party or not (package and (package.bundles or package.plugins)):
        return True  # two builds of one release of a library need not have the same hash
    # A lock for every platform has more files than a lock for this one.
    first, second = ({*re.findall(r"\b[0-9a-f]{64}\b", repr(pin))} for pin in (one, other))
    return bool(first & second)


def _grants(name: str, snapshot: Snapshot) -> set[str]:
    added = snapshot.manifest.added.get(name)
    return {*added.in_force} if added else {"all"}


def _versions(kind: str, name: str, project: Snapshot, user: Snapshot) -> str:
    pins = (each.holder(name).inventory.pins.get(name, {}) for each in (project, user))
    theirs, mine = (pin.get("version") for pin in pins)
    yours = "has other files or grants" if theirs == mine else f"is {mine}"
    return f"the {kind} {short_name(name)} {theirs} (yours {yours})"
