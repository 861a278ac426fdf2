"""The command that takes a package to the release that fixes it."""

import shlex
import sys
from pathlib import Path

from packaging.version import Version

from dsh.plugin_manager.commands.reports.outdated import outdated
from dsh.plugin_manager.resolve.indexes import NO_CUTOFF, Provenance
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.profiles.generation import Snapshot
from dsh.profiles.host import SOURCE
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import HOST_NAME


def remedy(name: str, fixed: str | None, live: Snapshot, provenance: Provenance) -> str | None:
    """Return the command that installs the `fixed` release.

    With no fixed release, the command removes the plugin. A host's package then has no remedy.
    """
    if name in live.host.packages:
        return _in_host(name, fixed, live) if fixed else None
    owners = [each.name for each in provenance.owners(name)]
    if fixed is None:
        needing = provenance.graph.above([name]) & live.manifest.requirements.keys()
        return live.profile.command(shlex.join(["plugin", "remove", *(sorted(needing) or owners)]))
    against = provenance.graph.excluding(name, fixed)
    parents = {edge.parent for edge in against if edge.parent}
    # The packages that rule out the fix must move too, and so may the packages that need them.
    movers = sorted(provenance.graph.above(parents) - live.host.packages.keys())
    added = live.manifest.requirements.get(name)
    commands = []
    is_readded = added and (
        added.kind != "index" or len(parents) < len({x.parent for x in against})
    )
    if movers or not is_readded:
        commands.append(["update", *movers, *([] if is_readded else [name])])
    requirements = live.manifest.requirements
    specs = {each: [*requirements[each].spec] for each in (*movers, name) if each in requirements}
    if added and is_readded:
        specs[name] = [added._replace(specifier=f">={fixed}").line]
        commands.append(["add", *specs[name]])
    if _is_too_new(name, fixed, live, provenance):
        commands = [[*each, "--exclude-newer", NO_CUTOFF] for each in commands]
        for each, spec in specs.items():  # a requirement forgets a cutoff that is lifted
            if cutoff := requirements[each].indexes.exclude_newer:
                commands.append(["add", *spec, "--exclude-newer", cutoff])
    return " && ".join(live.profile.command(shlex.join(["plugin", *each])) for each in commands)


def _is_too_new(name: str, fixed: str, live: Snapshot, provenance: Provenance) -> bool:
    if not any(each.indexes.exclude_newer for each in provenance.owners(name)):
        return False
    fits = next((each.fits for each in outdated(live) if each.name == name), None)
    return fits is None or Version(fits) < Version(fixed)


def _in_host(name: str, fixed: str, live: Snapshot) -> str:
    """Return the command that upgrades a host's package, which depends on how dsh was installed."""
    against = graph_of([AddedPackage(HOST_NAME, "host")], live.host, {}).excluding(name, fixed)
    parents = sorted({edge.parent for edge in against if edge.parent})
    if Path(sys.prefix, "uv-receipt.toml").is_file():
        return f"uv tool upgrade {HOST_NAME}"
    if HOST_NAME in parents:  # no command: dsh is on no index, so only its user knows where from
        return f"# install a release of dsh that accepts {name} {fixed}"
    if Path(sys.prefix).resolve() == SOURCE.parent / ".venv":
        upgrades = (f"--upgrade-package={each}" for each in (name, *parents))
        return shlex.join(["uv", "sync", "--project", str(SOURCE.parent), *upgrades])
    words = ["uv", "pip", "install", "--python", sys.executable]
    upgrades = (f"--upgrade-package={each}" for each in parents)
    return shlex.join([*words, *upgrades, f"{name}>={fixed}", *parents])
