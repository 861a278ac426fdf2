"""`dsh model`."""

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option, parse_model, patch_option
from dsh.core.terminal import show
from dsh.plugin_manager.commands.model import choose_model


@click.command(cls=Command)
@click.argument("choice", metavar="[PROVIDER/MODEL]", required=False, callback=parse_model)
@patch_option
@json_option
def model(choice: tuple[str, str] | None, patches: tuple[str, ...], as_json: bool) -> None:
    """Show the model in use, or save one as the default."""
    current, layer = choose_model(common.profile(), choice, patches)
    if as_json:
        common.out_json({"provider": current[0], "model": current[1], "layer": layer})
    else:
        common.out("{}/{}".format(*current))
        show(f"chosen by {layer}")
