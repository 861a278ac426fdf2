"""`plugin audit`: the known vulnerabilities of a generation's packages and its host's."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from packaging.version import Version

from dsh.plugin_manager.commands.reports.advisories import Advisory, first_fix, flaws
from dsh.plugin_manager.commands.reports.disclosure import Claims, Withheld, withheld
from dsh.plugin_manager.commands.reports.osv import Release, advisories_of
from dsh.plugin_manager.commands.reports.remedies import remedy
from dsh.plugin_manager.resolve.indexes import Provenance, without_host
from dsh.profiles.generation import Snapshot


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
    found = [(records, first_fix(records, name, version)) for records in flaws(advisories)]
    if not found:
        return
    mendable = [each for records, fixed in found if fixed for each in records]
    target = first_fix(mendable, name, version)
    is_hosts = name in live.host.packages
    owners = ("dsh",) if is_hosts else tuple(each.name for each in provenance.owners(name))
    for records, fixed in sorted(found, key=lambda each: each[0][0].id):
        first = records[0]
        ratings = ((each.database_specific or {}).get("severity") for each in records)
        yield Vulnerability(
            name,
            version,
            "host" if is_hosts else "profile",
            owners,
            first.id,
            tuple(sorted({alias for each in records for alias in each.names} - {first.id})),
            textwrap.shorten(first.summary or first.details or "", 200, placeholder="..."),
            next((each.lower() for each in ratings if isinstance(each, str)), None),
            fixed,
            remedy(name, fixed and (target or fixed), live, provenance),
        )
