"""`dsh plugin`."""

from typing import Any

import click

from dsh.cli import authoring, common
from dsh.cli.changing import changing, index_options, report, yes_option
from dsh.cli.common import Group, complete_plugins

names_argument = click.argument("names", nargs=-1, required=True, shell_complete=complete_plugins)
name_argument = click.argument("name", shell_complete=complete_plugins)


@click.group(cls=Group)
def plugin() -> None:
    """Add, remove, inspect and write plugins."""


plugin.add_command(authoring.new)
plugin.add_command(authoring.check)


@plugin.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True, type=click.Path())
@click.option("-e", "--editable", is_flag=True, help="Link the directories; edits are live.")
@click.option("--disabled", is_flag=True, help="Install without turning the bundle on.")
@click.option("--dry-run", is_flag=True, help="Try it and say what would change.")
@yes_option
@index_options
def add(
    specs: tuple[str, ...], editable: bool, disabled: bool, dry_run: bool, **options: Any
) -> None:
    """Install packages into the profile, all or none.

    SPEC is a directory, a wheel, an sdist, NAME[extra]>=1.0, or git+URL@ref#subdirectory=DIR.
    """
    with changing(create=True, dry_run=dry_run, **options) as change:
        from dsh.plugin_manager import changes
        from dsh.plugin_manager.specs import parse_spec

        parsed = [parse_spec(text, change.live.host, editable=editable) for text in specs]
        report(changes.add(change, parsed, disabled=disabled), dry_run)


@plugin.command()
@names_argument
@yes_option
def remove(names: tuple[str, ...], yes: bool) -> None:
    """Uninstall packages, and what only they needed."""
    with changing(yes=yes) as change:
        from dsh.plugin_manager import changes

        report(changes.remove(change, names))


@plugin.command()
@click.argument("names", nargs=-1, shell_complete=complete_plugins)
@click.option("--dry-run", is_flag=True, help="Try it and say what would change.")
@yes_option
@index_options
def update(names: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Take the newest from each package's source; all, if none is named."""
    with changing(dry_run=dry_run, **options) as change:
        from dsh.plugin_manager import changes

        report(changes.update(change, names), dry_run)


@plugin.command()
@names_argument
@yes_option
def enable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles on."""
    _set_enabled(names, True, yes)


@plugin.command()
@names_argument
@yes_option
def disable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles off, and keep them installed."""
    _set_enabled(names, False, yes)


def _set_enabled(names: tuple[str, ...], enabled: bool, yes: bool) -> None:
    with changing(yes=yes) as change:
        from dsh.plugin_manager import changes

        report(changes.set_enabled(change, names, enabled))


@plugin.command("list")
@common.json_option
def list_(as_json: bool) -> None:
    """List the packages that were added to the profile."""
    from dsh.plugin_manager.opening import open_profile
    from dsh.plugin_manager.queries import summary

    live = open_profile(common.profile())
    records = [summary(live, name) for name in live.manifest.requirements]
    common.listing(records, as_json, "No plugins; add one with `dsh plugin add SPEC`")


@plugin.command()
@name_argument
@common.json_option
def show(name: str, as_json: bool) -> None:
    """Show a package's version, source, rows and plugins."""
    from dsh.plugin_manager.opening import open_profile
    from dsh.plugin_manager.queries import details

    record = details(open_profile(common.profile()), name)
    if as_json:
        common.out_json(record)
    else:
        common.table(
            (f"{k}:", ", ".join(v) if isinstance(v, list) else v) for k, v in record.items()
        )


@plugin.command()
@name_argument
@common.json_option
def why(name: str, as_json: bool) -> None:
    """Show what needs a package, and whether the profile or the host supplies it."""
    from dsh.plugin_manager.opening import open_profile
    from dsh.plugin_manager.queries import reasons

    record = reasons(open_profile(common.profile()), name)
    if as_json:
        common.out_json(record)
    else:
        common.out("{name}=={version} is supplied by the {supplier}".format_map(record))
        common.out("\n".join(f"  {' -> '.join(chain)}" for chain in record["chains"]))
