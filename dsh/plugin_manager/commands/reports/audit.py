"""`plugin audit`: known vulnerabilities in a profile and its host, and commands that fix them."""

from __future__ import annotations

import shlex
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.version import Version

from dsh.plugin_manager.commands.reports.disclosure import Claims, Withheld, withheld
from dsh.plugin_manager.commands.reports.osv import (
    Advisory,
    Release,
    advisories_of,
    first_fix,
    flaws,
)
from dsh.plugin_manager.commands.reports.outdated import outdated
from dsh.plugin_manager.resolve.indexes import NO_CUTOFF, Provenance, without_host
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.profiles.generation import Snapshot
from dsh.profiles.host import SOURCE
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import HOST_NAME


class Vulnerability(NamedTuple):
    name: str
    version: str
    supplier: Literal["profile", "host"]
    needed_by: tuple[str, ...]
    """The added packages that bring the package, which may be itself. For the host's, "dsh"."""
    id: str
    aliases: tuple[str, ...]
    summary: str
    severity: str | None
    fixed: str | None
    command: str | None
    """Installs a release that fixes every vulnerability of the package that has a fix."""


class Unchecked(NamedTuple):
    name: str
    version: str
    reason: str
    in_doubt: bool


class Audit(NamedTuple):
    checked: list[Release]
    findings: list[Vulnerability]
    unchecked: list[Unchecked]

    @property
    def is_complete(self) -> bool:
        return bool(self.checked) and not any(each.in_doubt for each in self.unchecked)


def audit(live: Snapshot, service_url: str, claims: Claims) -> Audit:
    live = without_host(live)
    provenance = Provenance(live)
    versions = {name: pin.get("version", "") for name, pin in live.inventory.pins.items()}
    versions |= {name: package.version for name, package in live.host.packages.items()}
    hidden = withheld(live, provenance, claims)
    for name in versions.keys() - hidden.keys():
        if not versions[name]:
            hidden[name] = Withheld("its version is not recorded", is_in_doubt=True)
    # A local version, as in 2.1+cpu, is a build of the public version. Its label is not sent.
    names = sorted(versions.keys() - hidden.keys())
    releases = [Release(name, Version(versions[name]).public) for name in names]
    findings = [
        each
        for release, advisories in advisories_of(releases, service_url).items()
        for each in _findings(release.name, versions[release.name], advisories, live, provenance)
    ]
    unchecked = [Unchecked(name, versions[name], *why) for name, why in sorted(hidden.items())]
    return Audit(releases, findings, unchecked)


def combined(audits: Iterable[Audit]) -> Audit:
    """Merge the audits of several environments, without repeats."""
    every = list(audits)
    return Audit(
        list(dict.fromkeys(x for each in every for x in each.checked)),
        list(dict.fromkeys(x for each in every for x in each.findings)),
        list(dict.fromkeys(x for each in every for x in each.unchecked)),
    )


def _findings(
    name: str, version: str, advisories: Sequence[Advisory], live: Snapshot, provenance: Provenance
) -> Iterator[Vulnerability]:
    if not (found := flaws(advisories)):
        return
    mendable = [each for records in found if first_fix(records, name, version) for each in records]
    target = first_fix(mendable, name, version)
    is_hosts = name in live.host.packages
    owners = ("dsh",) if is_hosts else tuple(each.name for each in provenance.owners(name))
    release = Release(name, version)
    for each in vulnerabilities(release, advisories, "host" if is_hosts else "profile", owners):
        fixed = each.fixed and (target or each.fixed)
        yield each._replace(command=_remedy(name, fixed, live, provenance))


def vulnerabilities(
    release: Release,
    advisories: Sequence[Advisory],
    supplier: Literal["profile", "host"],
    owners: tuple[str, ...],
) -> Iterator[Vulnerability]:
    """Describe each of a release's flaws, with no command yet."""
    for records in sorted(flaws(advisories), key=lambda each: each[0].id):
        first = records[0]
        ratings = ((each.database_specific or {}).get("severity") for each in records)
        yield Vulnerability(
            release.name,
            release.version,
            supplier,
            owners,
            first.id,
            tuple(sorted({alias for each in records for alias in each.names} - {first.id})),
            textwrap.shorten(first.summary or first.details or "", 200, placeholder="..."),
            next((each.lower() for each in ratings if isinstance(each, str)), None),
            first_fix(records, *release),
            None,
        )


def _remedy(name: str, fixed: str | None, live: Snapshot, provenance: Provenance) -> str | None:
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
