"""`dsh config`."""

from collections.abc import Iterator

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import dry_run_option, json_option, patch_option, project_option, yes_option
from dsh.cli.plugin.changes import in_project, report, suggest_values
from dsh.plugin_manager.change import apply, begin
from dsh.plugin_manager.commands.config import RowConfig, show_config
from dsh.plugin_manager.request import Edit, Request, parse_edits
from dsh.plugin_manager.trial.refusal import NeedsValues
from dsh.profiles.patches.config_diff import on_one_line
from dsh.profiles.patches.values import dotted


@click.command(cls=Command)
@click.argument("row", required=False)
@patch_option
@json_option
@project_option
def show(row: str | None, patches: tuple[str, ...], as_json: bool) -> None:
    """Show each option's type, default, description, value and layer."""
    rows = show_config(common.profile(), row, patches)
    if as_json:
        records = [x._asdict() | {"options": [each._asdict() for each in x.options]} for x in rows]
        common.out_json(records if row is None else records[0])
    else:
        common.out("\n".join(line for each in rows for line in _lines(each)))


@click.command("set", cls=Command)
@click.argument("row")
@click.argument("values", metavar="KEY=VALUE...", nargs=-1, required=True)
@dry_run_option
@yes_option
@project_option
def set_(row: str, values: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Set values in a row's config, and leave its other keys as they are.

    A VALUE is YAML: 5, true, '[a, b]', '!key NAME', '!env NAME'. A KEY may be nested: a.b.c.
    """
    edits = parse_edits(common.home(), sets=values, row=row)
    try:
        _edit("set", row, edits, dry_run, yes)
    except NeedsValues as error:
        suggest_values(error, row)
        raise


@click.command(cls=Command)
@click.argument("row")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@dry_run_option
@yes_option
@project_option
def unset(row: str, keys: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Take back values that were set, so that the layers beneath apply."""
    edits = parse_edits(common.home(), unsets=keys, row=row)
    _edit("unset", row, edits, dry_run, yes)


def _edit(verb: str, row: str, edits: list[Edit], dry_run: bool, yes: bool) -> None:
    names = [row, *(dotted(each.key) for each in edits)]
    request = Request(f"config {verb}", names, edits=edits, dry_run=dry_run, yes=yes)
    if not in_project(request):
        with begin(common.profile()) as store:
            report(apply(store, request), dry_run)


def _lines(row: RowConfig) -> Iterator[str]:
    about = [f"plugin {row.plugin}"] if row.plugin != row.id else []
    if row.disabled:
        about.append("disabled")
    if row.schema is None:
        about.append("its options are not known")
    elif row.schema.get("additionalProperties"):
        about.append("takes any key")
    elif not row.options:
        about.append("no options")
    yield on_one_line(row.id) + (f" ({', '.join(about)})" if about else "")
    for option in row.options:
        value = on_one_line(option.value) if option.layer else "(unset)"
        facts = [option.type, "required"] if option.required else [option.type]
        if option.layer == "default":
            facts.append("the default")
        elif option.layer:
            if option.default is not None:
                facts.append(f"default {on_one_line(option.default)}")
            facts.append(f"from {option.layer}")
        yield f"  {option.key} = {value}  # {'; '.join(facts)}"
        yield from (f"      {line}" for line in option.description.splitlines())
