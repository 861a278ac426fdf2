"""`dsh tools`."""

from typing import Any

import click

from dsh.cli import common
from dsh.cli.boot.launch import print_tools
from dsh.cli.boot.plan import plan_run
from dsh.cli.common import Command
from dsh.cli.options import boot_options


@click.command(cls=Command)
@boot_options
@common.json_option
def tools(as_json: bool, **boot: Any) -> int:
    """Print the tool schemas that a model is sent."""
    plan = plan_run(**boot)
    return print_tools(plan, compact=as_json)
