"""`plugin outdated` and `plugin audit`, for what is pinned for hooks and servers."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from dsh.core.errors import DshError
from dsh.plugin_manager.commands.reports.audit import Audit, Unchecked, vulnerabilities
from dsh.plugin_manager.commands.reports.disclosure import Claims, withheld_from_runtime
from dsh.plugin_manager.commands.reports.git_refs import GitSource, moved
from dsh.plugin_manager.commands.reports.osv import ECOSYSTEM, Release, advisories_of
from dsh.plugin_manager.commands.reports.outdated import Status
from dsh.plugin_manager.commands.reports.releases import one_line
from dsh.plugin_manager.resolve.runtimes import (
    NPM,
    Lock,
    Need,
    each_lock,
    moves,
    needs_of,
    read_locks,
    repository_of,
)
from dsh.plugin_manager.resolve.uv import Uv, with_options
from dsh.plugin_manager.store.runtimes import lock_of
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import short_name


def outdated_runtimes(live: Snapshot, logins: Sequence[str] = ()) -> list[Status]:
    """List each pin that an update would move. Nothing is installed, and no build script runs."""
    found: list[Status] = []
    with tempfile.TemporaryDirectory(prefix="dsh-outdated-") as scratch:
        uv = with_options(Uv(Path(scratch).resolve()), index=logins, no_build=True)
        # Resolving copies local wheels into the profile, which is not locked.
        base = live._replace(profile=live.profile._replace(home=uv.directory / "home"))
        for name, label, lock in each_lock(read_locks(live.generation.runtimes_file)):
            plugin, need = [short_name(name)], needs_of(live, name).runtimes.get(label)
            own_uv = uv._replace(indexes=live.manifest.requirements[name].indexes)
            try:
                if need and lock.packages:
                    found += _compare(need, lock, base, own_uv, plugin)
            except DshError as error:
                found.append(Status(label, "", plugin, error=one_line(error.message)))
    return found


def _compare(need: Need, lock: Lock, base: Snapshot, uv: Uv, plugin: list[str]) -> Iterator[Status]:
    repositories = [(x, found) for x in lock.packages.values() if (found := repository_of(x))]
    for entry, (url, commit) in repositories:
        # npm's lock has no ref, but the requirement that chose it does.
        in_manifest = str(lock.manifest.get("dependencies", {}).get(entry["name"], ""))
        ref = entry.get("vcs", {}).get("requested-revision") or in_manifest.partition("#")[2]
        git = moved(GitSource(url, ref, commit), offline=uv.is_offline)
        yield Status(entry["name"], entry.get("version", ""), plugin, git=git)
    if not repositories:  # with one, only a build could tell what it requires now
        for name, was, now in moves({"": lock}, {"": lock_of(need, base, uv, lock)}):
            if was and now:
                yield Status(name, was, plugin, fits=now, latest=now)


def audit_runtimes(live: Snapshot, service_url: str, claims: Claims) -> Audit:
    users: dict[Release, dict[str, None]] = {}
    unchecked = []
    for name, _, lock in each_lock(read_locks(live.generation.runtimes_file)):
        indexes = live.manifest.requirements[name].indexes
        for entry in lock.packages.values():
            package, version = entry["name"], entry.get("version", "")
            if why := withheld_from_runtime(lock, entry, indexes, claims):
                unchecked.append(Unchecked(package, version, *why))
                continue
            is_npm = lock.ecosystem == NPM
            public = version if is_npm else Version(version).public
            release = Release(package, public, NPM if is_npm else ECOSYSTEM)
            users.setdefault(release, {})[short_name(name, live.manifest.added)] = None
    findings = []
    for release, advisories in (advisories_of(users, service_url) if users else {}).items():
        plugins = tuple(users[release])
        for each in vulnerabilities(release, advisories, "profile", plugins):
            verb = "update" if each.fixed else "remove"
            command = live.profile.command(f"plugin {verb} {' '.join(plugins)}")
            findings.append(each._replace(command=command))
    return Audit([*users], findings, unchecked)
