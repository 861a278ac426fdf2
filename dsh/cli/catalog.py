"""`dsh catalog`."""

from collections.abc import Sequence

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option, project_option
from dsh.core.errors import DshError
from dsh.core.terminal import local_time, progress_line, report_error, show, warn
from dsh.plugin_manager.fetch.catalogs import sources, stored

_OMISSIONS_SHOWN = 10
_NO_CATALOGS = f"No catalogs; {stored.suggestion(())}"


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in stored.names(common.home()) if name.startswith(typed)]


@click.command(cls=Command)
@click.argument("source", type=click.Path())
@click.option("--name", help="What to call it [default: the name that it gives itself].")
@project_option
def add(source: str, name: str | None) -> None:
    """Fetch a catalog, and keep it for searching.

    SOURCE is github:OWNER/REPO[@REF], git+URL, a directory, or the path or URL of a catalog's file.
    """
    if not _in_project("add", [name] if name else [], source):
        add_catalog(source, name)


def add_catalog(source: str, name: str | None) -> None:
    with progress_line():
        fetched = sources.add(common.home(), source, name)
    _report(fetched)


@click.command("list", cls=Command)
@json_option
@project_option
def list_(as_json: bool) -> None:
    """List the catalogs."""
    if project := common.project():
        from dsh.plugin_manager.project.state import State

        state = State.read(project, common.home())
        pins = {name: pin.commit for name, pin in state.lock.catalogs.items()}
        declared = state.declared.catalogs.items()
        found = [{"name": name, "commit": pins.get(name), "source": x} for name, x in declared]
        common.listing(
            found, as_json, "No catalogs; add one with `dsh catalog add --project SOURCE`"
        )
        return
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
    common.listing(records, as_json, _NO_CATALOGS)


@click.command(cls=Command)
@click.argument("names", nargs=-1, shell_complete=_complete)
@project_option
def update(names: tuple[str, ...]) -> int:
    """Fetch catalogs again; all, if none is named. Installed plugins stay as they are."""
    if _in_project("update", names):
        return 0
    home, status = common.home(), 0
    if not (chosen := names or stored.names(home)):
        show(_NO_CATALOGS)
    for name in chosen:
        try:
            with progress_line():
                fetched = sources.update(home, name)
            _report(fetched)
        except DshError as error:  # one unreachable catalog must not stop the others
            report_error(error.message, error.hint)
            status = 1
    return status


@click.command(cls=Command)
@click.argument("name", shell_complete=_complete)
@project_option
def remove(name: str) -> None:
    """Forget a catalog. What was installed from it stays."""
    if not _in_project("remove", [name]):
        sources.remove(common.home(), name)
        show(f"Removed the catalog {name!r}")


def _in_project(verb: str, names: Sequence[str], source: str = "") -> bool:
    if not (project := common.project()):
        return False
    from dsh.cli.plugin.changes import report
    from dsh.plugin_manager.commands import projects

    with projects.opened(project, common.home()) as store:
        report(projects.change_catalogs(store, project, verb, names, source), profile=store.profile)
    return True


def _report(fetched: sources.Fetched) -> None:
    catalog, left_out, _, before = fetched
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
