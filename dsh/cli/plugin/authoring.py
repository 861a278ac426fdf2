"""`dsh plugin new`, `refresh` and `check`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import index_options, json_option
from dsh.cli.plugin.changes import format_option
from dsh.core.terminal import show
from dsh.plugin_manager.commands.authoring.check import check_package
from dsh.plugin_manager.commands.authoring.refresh import refresh as refresh_project
from dsh.plugin_manager.commands.authoring.scaffold import scaffold
from dsh.profiles.host import load_host
from dsh.profiles.project import find_project


@click.command(cls=Command)
@click.argument("directory", type=click.Path())
@click.option(
    "--kind",
    type=click.Choice(["tool", "adapter", "policy", "skill"]),
    default="tool",
    show_default=True,
)
def new(directory: str, kind: str) -> None:
    """Write a small working plugin package."""
    home = common.home()
    files = scaffold(Path(os.path.abspath(directory)), kind, load_host(home), home)
    common.out("\n".join(map(os.path.relpath, files)))
    path = shlex.quote(directory if directory.startswith(("/", ".")) else f"./{directory}")
    steps = [f"uv run --directory {path} pytest", f"dsh plugin check --test {path}"]
    if kind == "skill":
        steps = [f"dsh plugin check {path}"]
    project = find_project(Path.cwd())
    option = "--project" if project and project.holds_path(directory) else "-e"
    show("\n  ".join(["\nNext:", *steps, f"dsh plugin add {option} {path}"]))


@click.command(cls=Command)
@click.argument("directory", type=click.Path(), default=".")
def refresh(directory: str) -> None:
    """Have a plugin's project develop against this dsh."""
    home = common.home()
    written, removed = refresh_project(Path(os.path.abspath(directory)), load_host(home), home)
    for sign, paths in (("-", removed), ("+", written)):
        for path in paths:
            common.out(f"{'~' if path.suffix == '.toml' else sign} {os.path.relpath(path)}")
    show("Next: uv sync, and commit the changes" if written else "Nothing to change")


@click.command(cls=Command)
@click.argument("spec", type=click.Path())
@click.option("--test", is_flag=True, help="Also run the package's pytest suite there.")
@click.option(
    "--patch", "patches", type=click.Path(), multiple=True, help="Config that its rows need."
)
@click.option(
    "--with",
    "others",
    metavar="SPEC",
    type=click.Path(),
    multiple=True,
    help="Add another package first, for a plugin that needs it.",
)
@format_option
@json_option
@index_options
def check(
    spec: str,
    test: bool,
    patches: tuple[str, ...],
    others: tuple[str, ...],
    format: str | None,
    as_json: bool,
    **uv_options: Any,
) -> int:
    """Build a package, and judge the wheel in a throwaway profile."""
    files = [Path(each) for each in patches]
    found = check_package(spec, files, test, others, format or "", common.home(), **uv_options)
    notes = [f"{found.package} adds:", *(f"  {each}" for each in found.adds or ["nothing"])]
    if found.isolation:
        notes.append(str(found.isolation))
    return common.findings(found, notes, as_json)
