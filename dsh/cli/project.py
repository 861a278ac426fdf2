"""`dsh init` and `dsh sync`. A sync with nothing to do imports nothing that installs."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import index_options, yes_option
from dsh.core.terminal import has_terminal, show
from dsh.profiles.adopted import HOOKS_FILE
from dsh.profiles.project import AGENTS, MANIFEST, Project, find_project


@click.command(cls=Command)
@click.option(
    "--agent",
    "agents",
    type=click.Choice(AGENTS),
    multiple=True,
    help="Another agent that gets the plugins [default: claude-code and codex].",
)
@click.option(
    "--adopt/--no-adopt",
    default=None,
    help="Whether dsh is to run the repository's own hooks and servers [default: ask].",
)
@yes_option
def init(agents: tuple[str, ...], adopt: bool | None, yes: bool) -> None:
    """Start a project: write dsh.toml at the top of this repository."""
    from dsh.plugin_manager.commands import projects

    home = common.home()
    if project := find_project(Path.cwd()):
        show(f"There is {project.root / MANIFEST} already; `dsh sync` installs what it says")
        _offer_adoption(project, adopt, yes)
        return
    project = Project(Project(Path.cwd().resolve()).top)
    projects.write_manifest(project, agents)
    show(f"Wrote {project.root / MANIFEST}")
    with projects.opened(project, home) as store:
        projects.sync_project(store, project, frozen=False, yes=yes)
    show("Add plugins with `dsh plugin add --project SPEC`, then commit what has changed")
    _offer_adoption(project, adopt, yes)


def _offer_adoption(project: Project, adopt: bool | None, yes: bool) -> None:
    from dsh.cli.plugin.changes import report
    from dsh.plugin_manager.commands import projects
    from dsh.plugin_manager.request import Request

    if adopt is False or not (found := projects.adoptable(project)):
        return
    for name, entries in found.items():
        kind = "hooks on" if name == HOOKS_FILE else "the MCP servers"
        show(f"{name} has {kind} {', '.join(entries)}")
    if not (adopt or yes):
        if not has_terminal(sys.stderr):
            show("To run them in dsh too, pinned and confined: dsh init --adopt")
            return
        show("Adopt them, so that dsh runs them too, pinned and confined? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return
    specs = [os.path.join(".", os.path.relpath(project.root / name)) for name in found]
    with projects.opened(project, common.home()) as store:
        outcome = projects.add(store, project, Request("add", yes=yes), specs, "")
    report(outcome, profile=store.profile)


@click.command(cls=Command)
@click.option("--frozen", is_flag=True, help="Exit 1 rather than change a committed file.")
@click.option("--check", is_flag=True, help="Change nothing; exit 1 if anything is out of step.")
@yes_option
@index_options
def sync(frozen: bool, check: bool, yes: bool, **uv_options: Any) -> None:
    """Install the plugins of dsh.toml, for dsh and the other agents."""
    home, project = common.home(), common.nearest_project()
    if not check and project.is_current(home):
        show("Nothing to change")
        return
    if not check:
        from dsh.plugin_manager.trial.process import first_process

        click.get_current_context().with_resource(first_process())  # see LazyWithTrial
    from dsh.cli.plugin.changes import report
    from dsh.plugin_manager.commands import projects

    if check:
        show(projects.check(project, home))
        return
    with projects.opened(project, home, beside=common.profile().name, **uv_options) as store:
        report(projects.sync_project(store, project, frozen, yes), profile=store.profile)
