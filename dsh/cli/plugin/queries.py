"""`dsh plugin list`, `show` and `why`."""

import click

from dsh.cli import common
from dsh.cli.common import Command, complete_plugins
from dsh.cli.options import json_option, project_option
from dsh.core.terminal import printable
from dsh.plugin_manager.commands.queries import details, reasons, summary
from dsh.plugin_manager.store.live import open_profile

name_argument = click.argument("name", shell_complete=complete_plugins)


@click.command("list", cls=Command)
@json_option
@project_option
def list_(as_json: bool) -> None:
    """List the packages that were added to the profile."""
    live = open_profile(common.profile())
    records = [summary(live, name) for name in live.manifest.added]
    if not as_json:
        for record, name in zip(records, live.manifest.added, strict=True):
            record["confined"] = live.is_confined(name)
            record["grants"] = ", ".join(record.pop("grants"))
        # Leave out the columns that would say nothing.
        idle = [] if live.manifest.isolated else ["isolated"]
        if not any(x["confined"] is not None for x in records if live.manifest.has_converted):
            idle += ["confined", "grants"] if idle else ["confined"]
        records = [{key: x for key, x in each.items() if key not in idle} for each in records]
    common.listing(records, as_json, "No plugins; add one with `dsh plugin add SPEC`")
    if not (as_json or live.profile.is_project):
        from dsh.cli.boot.project import beside_the_list

        for line in beside_the_list(live):
            click.echo(printable(line), err=True)


@click.command(cls=Command)
@name_argument
@json_option
@project_option
def show(name: str, as_json: bool) -> None:
    """Show a package's version, source, rows and plugins."""
    record = details(open_profile(common.profile()), name)
    if as_json:
        common.out_json(record)
    else:
        common.table(
            (f"{k}:", ", ".join(v) if isinstance(v, list) else v) for k, v in record.items()
        )


@click.command(cls=Command)
@name_argument
@json_option
@project_option
def why(name: str, as_json: bool) -> None:
    """Show what needs a package, and whether the profile or the host supplies it."""
    record = reasons(open_profile(common.profile()), name)
    if as_json:
        common.out_json(record)
    else:
        common.out("{name}=={version} is supplied by the {supplier}".format_map(record))
        common.out("\n".join(f"  {' -> '.join(chain)}" for chain in record["chains"]))
