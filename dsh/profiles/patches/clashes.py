"""Which of the user's packages give way to a project's.

Both profiles' shared environments are on one `sys.path`, the project's first. So wherever the two
have the same module, the user's plugins get the project's.
"""

import re
from typing import NamedTuple

from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import short_name


class PackageClashes(NamedTuple):
    same: set[str]
    """The plugins that both have, with the same code and grants. These are no clash."""
    left_out: set[str]
    """The user's plugins that the project replaces, or that cannot run on its libraries."""
    untested: set[str | None]
    """The user's plugins that run on another version of a library. None stands for files."""
    notes: list[str]


def package_clashes(project: Snapshot, user: Snapshot) -> PackageClashes:
    theirs, mine = project.manifest.added, user.manifest.added
    both = [name for name in mine if name in theirs]
    same = {
        name
        for name in both
        if _is_same_code(name, project.holder(name), user.holder(name))
        and set(theirs[name].in_force) == set(mine[name].in_force)
    }
    left_out = {name for name in both if name not in same}
    notes = [
        _versions("plugin", x, project, user) for x in both if x in left_out and mine[x].enabled
    ]

    ours, yours = project.inventory.packages, user.inventory.packages
    moved = {x for x in yours if x in ours and not _is_same_code(x, project, user)}
    modules = {module for each in ours.values() for module in each.imports}
    hidden = {x for x in yours if x not in ours and modules.intersection(yours[x].imports)}
    notes += [_versions("library", name, project, user) for name in sorted(moved - left_out)]
    untested: set[str | None] = {None, *moved} if moved else set()
    others = (x for x in user.manifest.requirements.values() if x.enabled and x.name not in both)
    for added in others if moved or hidden else ():
        from dsh.profiles.metadata import walk  # slow to import, and few boots get here

        edges = walk([added.line], user.package)
        unmet = [
            edge.line.partition(";")[0].strip()
            for edge in edges
            if edge.name in hidden
            or (edge.name in moved and edge.name == added.name)
            or (
                edge.name in moved
                and not edge.requirement.specifier.contains(ours[edge.name].version, True)
            )
        ]
        if unmet:
            left_out.add(added.name)
            why = "has a module of the same name" if added.name in hidden else f"needs {unmet[0]}"
            notes.append(f"your plugin {short_name(added.name)} {why}, and is left out")
        elif any(edge.name in moved for edge in edges):
            untested.update(edge.name for edge in edges)
    return PackageClashes(same, left_out, untested, notes)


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


def _versions(kind: str, name: str, project: Snapshot, user: Snapshot) -> str:
    ours, yours = (
        x.holder(name).inventory.pins.get(name, {}).get("version") for x in (project, user)
    )
    other = "differs" if ours == yours else f"is {yours}"
    return f"the {kind} {short_name(name)} {ours} (yours {other})"
