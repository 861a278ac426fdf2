"""`dsh doctor`."""

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option
from dsh.plugin_manager.commands.doctor import examine


@click.command(cls=Command)
@json_option
def doctor(as_json: bool) -> int:
    """Check the profile, and give the fix for each finding."""
    report = examine(common.profile())
    return common.findings(report, report.notes, as_json)
