"""`dsh catalog`."""

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option
from dsh.core.errors import DshError
from dsh.core.terminal import local_time, report_error, show, warn
from dsh.plugin_manager.fetch.catalogs import sources, stored

_OMISSIONS_SHOWN = 10


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in stored.names(common.home()) if name.startswith(typed)]


@click.command(cls=Command)
@click.argument("source", type=click.Path())
@click.option("--name", help="What to call it [default: the name that it gives itself].")
def add(source: str, name: str | None) -> None:
    """Fetch a catalog, and keep it for searching.

    SOURCE is github:OWNER/REPO[@REF], git+URL, a directory, or the path or URL of a catalog's file.
    """
    _report(sources.add(common.home(), source, name))


@click.command("list", cls=Command)
@json_option
def list_(as_json: bool) -> None:
    """List the catalogs."""
    catalogs, errors = stored.read_all(common.home())
    for error in errors:
        warn(error.message, error.hint)
    records = [
        {
            "name": x.name,
            "plugins": len(x.entries),
            "fetched": local_time(x.time),
            "source": x.source,
        }
        for x in catalogs
    ]
    common.listing(records, as_json, "No catalogs; add one with `dsh catalog add SOURCE`")


@click.command(cls=Command)
@click.argument("names", nargs=-1, shell_complete=_complete)
def update(names: tuple[str, ...]) -> int:
    """Fetch catalogs again; all, if none is named. Installed plugins stay as they are."""
    home, status = common.home(), 0
    if not (chosen := names or stored.names(home)):
        show("No catalogs; add one with `dsh catalog add SOURCE`")
    for name in chosen:
        try:
            _report(sources.update(home, name))
        except DshError as error:  # one unreachable catalog must not stop the others
            report_error(error.message, error.hint)
            status = 1
    return status


@click.command(cls=Command)
@click.argument("name", shell_complete=_complete)
def remove(name: str) -> None:
    """Forget a catalog. What was installed from it stays."""
    sources.remove(common.home(), name)
    show(f"Removed the catalog {name!r}")


def _report(fetched: sources.Fetched) -> None:
    catalog, left_out, before = fetched
    for each in left_out[:_OMISSIONS_SHOWN]:
        warn(f"left out {each.what}: {each.why}")
    new = {each.name for each in catalog.entries}
    counts = ["1 plugin" if len(new) == 1 else f"{len(new):,} plugins"]
    if before:
        old = {each.name for each in before.entries}
        counts += [f"{len(new - old):,} new", f"{len(old - new):,} gone"]
    if left_out:
        counts.append(f"{len(left_out):,} left out")
    common.out(f"{catalog.name}: {', '.join(counts)}")
