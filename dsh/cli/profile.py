"""`dsh profile`. The code for sharing is imported on use, so that a rollback starts sooner."""

import sys
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command, Usage
from dsh.cli.options import index_options, json_option, project_option, yes_option
from dsh.cli.plugin.changes import report
from dsh.core.errors import DshError
from dsh.core.terminal import show, warn
from dsh.plugin_manager.change import begin
from dsh.plugin_manager.commands.profiles import (
    collect,
    create_profile,
    delete_profile,
    history_of,
    profile_summaries,
    roll_back,
)
from dsh.plugin_manager.store.live import open_profile

name_argument = click.argument("name", required=False, shell_complete=common.complete_profiles)


@click.command("list", cls=Command)
@json_option
def list_(as_json: bool) -> None:
    """List the profiles."""
    common.listing(profile_summaries(common.profile()), as_json, "No profiles yet")


@click.command(cls=Command)
@name_argument
def create(name: str | None) -> None:
    """Make a profile with the default bundles."""
    chosen = common.profile(name)
    create_profile(chosen)
    click.echo(f"Made the profile {chosen.name!r}; its own layer is {chosen.patch_file}", err=True)


@click.command(cls=Command)
@name_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def delete(name: str | None, yes: bool) -> None:
    """Delete a profile, with its patch and its history."""
    if name is None and "profile" not in click.get_current_context().meta:
        raise Usage("no profile is named", "name it: dsh profile delete NAME")
    chosen = common.profile(name)
    if not chosen.exists():
        raise chosen.missing()
    question = f"Delete {chosen.directory}, with its patch.yml and history?"
    if not yes:
        click.echo(f"{question} [y/N] ", nl=False, err=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise DshError("nothing was deleted", "answer y, or pass --yes")
    delete_profile(chosen)
    click.echo(f"Deleted the profile {chosen.name!r}", err=True)


@click.command(cls=Command)
@json_option
@project_option
def history(as_json: bool) -> None:
    """List the generations."""
    common.listing(history_of(common.profile()), as_json)


@click.command(cls=Command)
@click.option("--to", type=int, metavar="N", help="A generation from `dsh profile history`.")
@yes_option
@project_option
def rollback(to: int | None, yes: bool) -> None:
    """Undo the last change, or switch to generation N."""
    profile = common.profile()
    with begin(profile) as store:
        if project := common.project():
            from dsh.plugin_manager.commands.projects import roll_back_project

            report(roll_back_project(store, project, to, yes), profile=profile)
        else:
            report(roll_back(store, to, yes))


@click.command(cls=Command)
@click.option(
    "--keep", type=click.IntRange(1), default=10, show_default=True, help="Generations to keep."
)
@project_option
def gc(keep: int) -> None:
    """Delete old generations, and files that nothing needs."""
    from dsh.plugin_manager.commands.projects import collect_projects

    pruned = collect(common.profile(), keep)
    common.out(f"Deleted generations: {', '.join(map(str, pruned)) or 'none'}")
    for line in collect_projects(common.home()):
        common.out(line)


@click.command(cls=Command)
@index_options
@project_option
def rebuild(**uv_options: Any) -> None:
    """Install the live generation's environment again, from its lock."""
    with begin(common.profile(), **uv_options) as transaction:
        transaction.open(transaction.pointer.live, rebuild=True)
        transaction.publish()
    click.echo("Rebuilt the environment", err=True)


@click.command(cls=Command)
@project_option
def python() -> None:
    """Print the profile's interpreter, for an IDE."""
    common.out(str(open_profile(common.profile()).environment.python))


@click.command(cls=Command)
@click.argument("directory", type=click.Path())
@click.option("--vendor", is_flag=True, help="Write every wheel, so that no index is needed.")
@index_options
def export(directory: str, **uv_options: Any) -> None:
    """Write what a team would commit to have this profile."""
    from dsh.plugin_manager.commands.sharing.export import export_profile

    for warning in export_profile(common.profile(), Path(directory).absolute(), **uv_options):
        warn(warning.message, warning.hint)
    click.echo(f"Exported to {directory}; use it with `dsh profile import`", err=True)


@click.command("import", cls=Command)
@click.argument("directory", type=click.Path())
@click.option("--check", is_flag=True, help="Only list the differences; exit 1 if there are any.")
@json_option
@yes_option
@index_options
def import_(directory: str, check: bool, as_json: bool, yes: bool, **uv_options: Any) -> int:
    """Give the profile the packages and patch of an export."""
    from dsh.plugin_manager.commands.sharing.import_ import import_profile

    if check:
        return _check(directory, as_json)
    if as_json:
        raise Usage("--json goes with --check", "add --check, or leave --json out")
    with begin(common.profile(), create=True, **uv_options) as transaction:
        report(import_profile(transaction, Path(directory).absolute(), yes))
    return 0


def _check(directory: str, as_json: bool) -> int:
    from dsh.plugin_manager.commands.sharing.import_ import drift_of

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
    from dsh.plugin_manager.commands.sharing.copy import copy_profile

    for each in copy_profile(common.profile(source), common.profile(target), with_data=with_data):
        warn(each.message, each.hint)
    show(f"Copied the profile {source!r} to {target!r}")
