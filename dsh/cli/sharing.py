"""`dsh profile export`, `import` and `copy`."""

from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.changes import index_options, report, yes_option
from dsh.cli.common import Command, Usage
from dsh.core.terminal import show, warn
from dsh.plugin_manager.change import begin
from dsh.plugin_manager.commands.sharing.copy import copy_profile
from dsh.plugin_manager.commands.sharing.export import export_profile
from dsh.plugin_manager.commands.sharing.import_ import drift_of, import_profile


@click.command(cls=Command)
@click.argument("directory", type=click.Path())
@click.option("--vendor", is_flag=True, help="Write every wheel, so that no index is needed.")
@index_options
def export(directory: str, **options: Any) -> None:
    """Write what a team would commit to have this profile."""
    for warning in export_profile(common.profile(), Path(directory).absolute(), **options):
        warn(warning.message, warning.hint)
    click.echo(f"Exported to {directory}; use it with `dsh profile import`", err=True)


@click.command("import", cls=Command)
@click.argument("directory", type=click.Path())
@click.option("--check", is_flag=True, help="Only list the differences; exit 1 if there are any.")
@common.json_option
@yes_option
@index_options
def import_(directory: str, check: bool, as_json: bool, yes: bool, **options: Any) -> int:
    """Give the profile the packages and patch of an export."""
    if check:
        return _check(directory, as_json)
    if as_json:
        raise Usage("--json goes with --check", "add --check, or leave --json out")
    with begin(common.profile(), create=True, **options) as transaction:
        report(import_profile(transaction, Path(directory).absolute(), yes))
    return 0


def _check(directory: str, as_json: bool) -> int:
    chosen = common.profile()
    drift = drift_of(chosen, Path(directory).absolute())
    if as_json:
        common.out_json([each._asdict() for each in drift])
    elif drift:
        common.out("\n".join(map(str, drift)))
    show(
        f"The profile {chosen.name!r} {'differs from' if drift else 'is in step with'} {directory}"
    )
    return 1 if drift else 0


@click.command(cls=Command)
@click.argument("source", metavar="FROM", shell_complete=common.complete_profiles)
@click.argument("target", metavar="TO")
@click.option("--with-data", is_flag=True, help="Also copy what its plugins have stored.")
def copy(source: str, target: str, with_data: bool) -> None:
    """Make a profile that starts as another is now."""
    for each in copy_profile(common.profile(source), common.profile(target), with_data=with_data):
        warn(each.message, each.hint)
    show(f"Copied the profile {source!r} to {target!r}")
