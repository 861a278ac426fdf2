"""`dsh doctor`."""

from pathlib import Path

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option
from dsh.plugin_manager.commands.doctor import examine, with_project
from dsh.profiles.project import find_project


@click.command(cls=Command)
@json_option
def doctor(as_json: bool) -> int:
    """Check the profile, and give the fix for each finding."""
    report = examine(common.profile())
    if project := find_project(Path.cwd()):
        report = with_project(report, project, common.home())
    return common.findings(report, report.notes, as_json)
