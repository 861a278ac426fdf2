"""Turn the options of a boot into a plan: the rows that would mount."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import click

from dsh.cli import common
from dsh.cli.boot.project import in_project, project_notice
from dsh.cli.common import Usage
from dsh.core.terminal import show, warn
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.boot.faults import layer_fault
from dsh.profiles.boot.plan import Plan, boot_error, make_plan
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import SAFE_PROFILE, Profile
from dsh.profiles.patches.compose import compose
from dsh.profiles.patches.dump import dump
from dsh.profiles.patches.layers import Overrides, bundle_layers


class BootOptions(NamedTuple):
    """The values of `options.boot_options`."""

    patches: tuple[str, ...]
    isolated: bool | None
    allow: tuple[str, ...]
    yes: bool
    specs: tuple[str, ...]
    """The packages of `--with`."""
    model: tuple[str, str] | None
    permission: str | None
    safe: bool

    def overrides(self, chat: bool) -> Overrides:
        permission = "read-only" if self.safe else self.permission
        return Overrides([Path(each) for each in self.patches], self.model, permission, chat)

    def as_arguments(self) -> list[str]:
        """Spell the options out for another dsh process, which may start in another directory."""
        words = [f"--patch={Path(each).absolute()}" for each in self.patches]
        words += [f"--with={Path(x).absolute() if _is_path(x) else x}" for x in self.specs]
        words += [f"--allow={each}" for each in self.allow]
        if self.isolated is not None:
            words.append("--isolated" if self.isolated else "--no-isolated")
        if self.safe:
            words.append("--safe")
        if self.yes:
            words.append("--yes")
        if self.permission:
            words.append(f"--permission={self.permission}")
        if self.model:
            words.append(f"--model={'/'.join(self.model)}")
        if "--verbose" in sys.argv:
            words.append("--verbose")
        return words


def _is_path(spec: str) -> bool:
    """A bare name means a package, even if a directory has that name."""
    return spec.startswith(".") or (("/" in spec or spec.endswith(".whl")) and os.path.exists(spec))


def plan_boot(options: BootOptions, chat: bool = False) -> Plan:
    """Plan a boot of the user's profile and, in a synced project, of the project with it."""
    profile = common.profile()
    if options.safe:
        if options.specs or options.permission not in (None, "read-only"):
            raise Usage("--safe is read-only, and adds no package", "drop --with or --permission")
        profile = profile._replace(name=SAFE_PROFILE)
        click.echo("dsh: safe mode: only what ships with dsh, and any --patch; read-only", err=True)
    if options.specs:
        snapshot = _open_with_packages(profile, options)
    elif options.allow or options.isolated is not None:
        hint = "for a plugin of the profile, use `dsh plugin allow` or `dsh plugin add --isolated`"
        raise Usage("--isolated and --allow are about a package of --with", hint)
    else:
        snapshot = open_profile(profile)
    if not options.safe:
        snapshot = in_project(snapshot)
        if notice := project_notice(profile.home):
            show(f"dsh: {notice}")
    return make_plan(snapshot, options.overrides(chat))


def _open_with_packages(profile: Profile, options: BootOptions) -> Snapshot:
    # The installer is slow to import, and only --with needs it.
    from dsh.cli.plugin.changes import parse_placement, suggest_isolation
    from dsh.plugin_manager.commands.one_run import open_with
    from dsh.plugin_manager.fetch.placement import FitsIsolated

    placement = parse_placement(options.isolated, options.allow)
    try:
        return open_with(profile, options.specs, options.yes, placement)
    except FitsIsolated as conflict:
        suggest_isolation(conflict, beside="--with")
        raise


def print_rows(plan: Plan, defaults: bool) -> None:
    """Print the rows as YAML. With `defaults`, only the bundles' layers apply."""
    snapshot = plan.snapshot
    rows, problems, warnings, _ = plan.composition
    if defaults:
        layers = plan.overlay.layers if plan.overlay else bundle_layers(snapshot)
        rows, problems, warnings, _ = compose((x for x in layers if x.package), {})
    for line in plan.notices():
        show(f"dsh: {line}")
    for warning in warnings:
        warn(warning.message, warning.hint)
    if problems:
        raise boot_error(snapshot, layer_fault(problems[0]))
    common.out(dump(rows.values()), end="")
