"""`dsh profile`, apart from the commands that share one."""

import sys
from typing import Any

import click

from dsh.cli import common
from dsh.cli.changes import index_options, report, yes_option
from dsh.cli.common import Command, Usage
from dsh.core.errors import DshError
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
@common.json_option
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
@common.json_option
def history(as_json: bool) -> None:
    """List the generations."""
    common.listing(history_of(common.profile()), as_json)


@click.command(cls=Command)
@click.option("--to", type=int, metavar="N", help="A generation from `dsh profile history`.")
@yes_option
def rollback(to: int | None, yes: bool) -> None:
    """Undo the last change, or switch to generation N."""
    with begin(common.profile()) as transaction:
        report(roll_back(transaction, to, yes))


@click.command(cls=Command)
@click.option(
    "--keep", type=click.IntRange(1), default=10, show_default=True, help="Generations to keep."
)
def gc(keep: int) -> None:
    """Delete old generations, and files that nothing needs."""
    pruned = collect(common.profile(), keep)
    common.out(f"Deleted generations: {', '.join(map(str, pruned)) or 'none'}")


@click.command(cls=Command)
@index_options
def rebuild(**options: Any) -> None:
    """Install the live generation's environment again, from its lock."""
    with begin(common.profile(), **options) as transaction:
        transaction.open(transaction.pointer.live, rebuild=True)
        transaction.publish()
    click.echo("Rebuilt the environment", err=True)


@click.command(cls=Command)
def python() -> None:
    """Print the profile's interpreter, for an IDE."""
    common.out(str(open_profile(common.profile()).environment.python))
