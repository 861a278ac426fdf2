"""From the options of a run to the rows that would boot."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Usage
from dsh.core.terminal import warn
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.boot.faults import layer_fault
from dsh.profiles.boot.plan import Plan, boot_error, make_plan
from dsh.profiles.home import SAFE_PROFILE
from dsh.profiles.patches.compose import compose
from dsh.profiles.patches.dump import dump
from dsh.profiles.patches.layers import Overlays, bundle_layers


def plan_run(
    patches: tuple[str, ...],
    specs: tuple[str, ...],
    model: tuple[str, str] | None,
    permission: str | None,
    safe: bool,
    yes: bool,
    isolated: bool | None,
    allow: tuple[str, ...],
    chat: bool = False,
) -> Plan:
    profile = common.profile()
    if safe:
        if specs or permission not in (None, "read-only"):
            raise Usage("--safe is read-only, and adds no package", "drop --with or --permission")
        profile, permission = profile._replace(name=SAFE_PROFILE), "read-only"
        click.echo("dsh: safe mode: only what ships with dsh, and any --patch; read-only", err=True)
    if specs:
        # Only here does a run need the installer, which is much to import.
        from dsh.cli.plugin.changes import placement_of, with_isolating_command
        from dsh.plugin_manager.commands.one_run import open_with

        with with_isolating_command("--with"):
            snapshot = open_with(profile, specs, yes, placement_of(isolated, allow))
    elif allow or isolated is not None:
        hint = "for a plugin of the profile, use `dsh plugin allow` or `dsh plugin add --isolated`"
        raise Usage("--isolated and --allow are about a package of --with", hint)
    else:
        snapshot = open_profile(profile)
    return make_plan(snapshot, Overlays([Path(each) for each in patches], model, permission, chat))


def print_rows(plan: Plan, defaults: bool) -> int:
    snapshot = plan.snapshot
    rows, problems, warnings, _ = (
        compose(bundle_layers(snapshot), {}) if defaults else plan.composition
    )
    for warning in warnings:
        warn(warning.message, warning.hint)
    if problems:
        raise boot_error(snapshot, layer_fault(problems[0]))
    common.out(dump(rows.values()), end="")
    return 0


def as_words(options: Mapping[str, Any]) -> list[str]:
    """Paths are made absolute, since that process may start in another directory."""
    specs = (Path(x).absolute() if _is_path(x) else x for x in options["specs"])
    words = [f"--patch={Path(each).absolute()}" for each in options["patches"]]
    words += [f"--with={each}" for each in specs]
    words += [f"--allow={each}" for each in options["allow"]]
    words += {True: ["--isolated"], False: ["--no-isolated"]}.get(options["isolated"], [])
    words += [f"--{name}" for name in ("safe", "yes") if options[name]]
    words += [f"--permission={options['permission']}"] if options["permission"] else []
    words += ["--model={}/{}".format(*options["model"])] if options["model"] else []
    return words + (["--verbose"] if "--verbose" in sys.argv else [])


def _is_path(spec: str) -> bool:
    """A bare name means a package, even beside a directory of that name."""
    return spec.startswith(".") or (("/" in spec or spec.endswith(".whl")) and os.path.exists(spec))
