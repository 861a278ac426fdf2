"""`dsh plugin outdated` and `audit`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option, project_option
from dsh.core.terminal import progress, report_error, show
from dsh.plugin_manager.commands.reports import audit as auditing
from dsh.plugin_manager.commands.reports import outdated as comparing
from dsh.plugin_manager.commands.reports.disclosure import Claims
from dsh.plugin_manager.commands.reports.osv import SERVICE_URL
from dsh.plugin_manager.commands.reports.runtimes import audit_runtimes, outdated_runtimes
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.store.transaction import transaction
from dsh.profiles.packages import short_name


@click.command(cls=Command)
@click.option(
    "--index",
    "--default-index",
    "--find-links",
    "logins",
    metavar="URL",
    multiple=True,
    help="The URL of a package's source, to give its password.",
)
@json_option
@project_option
def outdated(logins: tuple[str, ...], as_json: bool) -> int:
    """Show newer releases and what holds them back, yanked ones, and moved git refs."""
    live = open_profile(common.profile())
    if project := common.project():
        from dsh.plugin_manager.commands.projects import store_newest_catalogs

        with transaction(live.profile, live.host) as store:
            store_newest_catalogs(store, project)
    progress("Asking the packages' sources")
    statuses = [each for part in live.parts() for each in comparing.outdated(part, logins)]
    added = live.manifest.requirements
    news = [x._replace(name=short_name(x.name, added)) for x in statuses if x.is_news]
    news += [each for each in outdated_runtimes(live, logins) if each.is_news]
    if as_json:
        common.out_json([_plain(each) for each in news])
    elif news:
        common.table([("NAME", "INSTALLED", "FITS", "LATEST", "NOTES"), *map(_row, news)])
    else:
        show("Nothing is outdated")
    compared = {*(each.name for each in statuses), *live.host.first_party}
    pinned = {name for part in live.parts() for name in part.inventory.pins}
    if others := sorted(short_name(x, added) for x in pinned - compared):
        show(f"Not compared, for want of an index or a repository: {', '.join(others)}")
    if failed := [each.name for each in news if each.error]:
        hint = "check the network; for a password, use ~/.netrc or give the URL with --index"
        report_error(f"could not check {', '.join(failed)}", hint)
    return 1 if failed else 0


def _row(each: comparing.Status) -> tuple[object, ...]:
    notes = [f"for {', '.join(each.needed_by)}"] if each.needed_by else []
    if each.yanked is not None:
        notes.append(f"yanked: {each.yanked}" if each.yanked else "yanked")
    if each.held_by:
        notes.append(f"held back: {'; '.join(obstacle.reason for obstacle in each.held_by)}")
    elif each.error:
        notes.append(f"not checked: {each.error}")
    elif each.latest and not each.fits:
        notes.append("an update removes it")
    if git := each.git:
        notes.append(f"the tag {git.ref} has moved" if git.is_tag else f"{git.ref} has moved")
        return each.name, git.installed[:10], None, git.latest[:10], "; ".join(notes)
    return each.name, each.installed, each.fits, each.latest, "; ".join(notes)


@click.command(cls=Command)
@click.option(
    "--service-url",
    metavar="URL",
    default=SERVICE_URL,
    show_default=True,
    help="A service with OSV's API.",
)
@click.option(
    "--public",
    metavar="URL|NAME",
    multiple=True,
    help="An index that mirrors the public one, or a package that is public: send its names.",
)
@click.option(
    "--private",
    metavar="URL|NAME",
    multiple=True,
    help="An index or a package, such as 'acme-*', whose names must not be sent.",
)
@json_option
@project_option
def audit(
    service_url: str, public: tuple[str, ...], private: tuple[str, ...], as_json: bool
) -> int:
    """Look up known vulnerabilities of the profile's packages and the host's."""
    live, claims = open_profile(common.profile()), Claims(public, private)
    audits = [auditing.audit(part, service_url, claims) for part in live.parts()]
    found = auditing.combined([*audits, audit_runtimes(live, service_url, claims)])
    if as_json:
        common.out_json({**_plain(found), "complete": found.is_complete})
    else:
        common.out("\n".join([*_findings(found), *_unchecked(found), _verdict(found)]))
    if not found.is_complete:
        doubts = [each.name for each in found.unchecked if each.in_doubt]
        report_error(
            f"the audit is incomplete: dsh cannot tell if these are public: {', '.join(doubts)}"
            if doubts
            else "no package was checked",
            "say which they are with --public or --private, each with an index's URL or a name",
        )
    return 0 if found.is_complete and not found.findings else 1


def _findings(found: auditing.Audit) -> Iterator[str]:
    by_package = groupby(found.findings, key=lambda x: (x.name, x.version, x.needed_by))
    for (name, version, needed_by), group in by_package:
        findings = list(group)
        bringer = "" if needed_by == (name,) else f", brought by {', '.join(needed_by)}"
        yield f"{name} {version}{bringer}"
        for each in findings:
            aliases = f" ({', '.join(each.aliases)})" if each.aliases else ""
            severity = f" [{each.severity}]" if each.severity else ""
            yield f"  {each.id}{aliases}{severity}: {each.summary or 'no summary'}"
            yield f"    fixed in {each.fixed}" if each.fixed else "    no fixed version is known"
        commands = {each.command: bool(each.fixed) for each in findings if each.command}
        for command, is_fix in commands.items():
            yield f"  {'run' if is_fix else 'to be rid of what has no fix'}: {command}"
        yield ""


def _unchecked(found: auditing.Audit) -> Iterator[str]:
    names = defaultdict(list)
    for each in found.unchecked:
        names[each.reason].append(each.name)
    yield from (f"unchecked, {reason}: {', '.join(each)}" for reason, each in names.items())


def _verdict(found: auditing.Audit) -> str:
    count = len(found.findings)
    head = f"{count or 'No'} known {'vulnerability' if count == 1 else 'vulnerabilities'}"
    verdict = f"{head} in the {len(found.checked)} checked; {len(found.unchecked)} unchecked"
    return verdict if found.is_complete else f"Incomplete. {verdict}"


def _plain(value: Any) -> Any:
    """Turn named tuples into dicts, at any depth: json would write them as arrays."""
    if hasattr(value, "_asdict"):
        return {key: _plain(each) for key, each in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
