"""`dsh tools`."""

import json
from typing import Any, TextIO

import click

from dsh.cli.boot.launch import launch
from dsh.cli.boot.plan import BootOptions, plan_boot
from dsh.cli.common import Command
from dsh.cli.options import boot_options, json_option
from dsh.core.context import Context
from dsh.core.terminal import show


@click.command(cls=Command)
@boot_options
@json_option
def tools(as_json: bool, **boot: Any) -> int:
    """Print the tool schemas that a model is sent."""

    async def print_schemas(ctx: Context, stdout: TextIO) -> int:
        show(json.dumps(ctx.tools.schemas(), indent=None if as_json else 2), stdout)
        return 0

    return launch(plan_boot(BootOptions(**boot)), print_schemas)
