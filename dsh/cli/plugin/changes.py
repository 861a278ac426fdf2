"""The `dsh plugin` commands that change a profile, and the report that any change prints."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import click

from dsh.cli import common
from dsh.cli.common import Command, Usage, complete_plugins
from dsh.cli.options import (
    dry_run_option,
    edit_options,
    index_options,
    isolation_options,
    json_option,
    project_option,
    yes_option,
)
from dsh.core.errors import DshError
from dsh.core.grants import checked, paths
from dsh.core.redaction import redact
from dsh.core.secrets import without_secrets
from dsh.core.terminal import show
from dsh.plugin_manager.change import apply, begin
from dsh.plugin_manager.commands import packages
from dsh.plugin_manager.fetch.formats.detect import TITLES
from dsh.plugin_manager.fetch.placement import FitsIsolated
from dsh.plugin_manager.fetch.specs import parse_spec
from dsh.plugin_manager.request import Placement, Request, check_granted_paths, parse_edits
from dsh.plugin_manager.summary import Outcome
from dsh.plugin_manager.trial.refusal import NeedsValues
from dsh.profiles.boot.verbose import warn_of
from dsh.profiles.home import Profile

format_option = click.option(
    "--format",
    type=click.Choice(list(TITLES)),
    help="What to take a directory or repository for, if it is several things.",
)

install_options = common.option_group(
    dry_run_option, json_option, edit_options, yes_option, index_options
)

names_argument = click.argument("names", nargs=-1, required=True, shell_complete=complete_plugins)


@click.command(cls=Command)
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True, type=click.Path())
@click.option("-e", "--editable", is_flag=True, help="Link the directories; edits are live.")
@format_option
@isolation_options
@click.option("--disabled", is_flag=True, help="Install without turning the bundle on.")
@install_options
@project_option
def add(
    specs: tuple[str, ...],
    editable: bool,
    format: str,
    isolated: bool | None,
    allow: tuple[str, ...],
    disabled: bool,
    dry_run: bool,
    as_json: bool,
    values_to_set: tuple[str, ...],
    keys_to_unset: tuple[str, ...],
    yes: bool,
    **uv_options: Any,
) -> None:
    """Install packages into the profile, all or none.

    SPEC is a directory, a wheel, an sdist, NAME[extra]>=1.0, git+URL@ref#subdirectory=DIR,
    github:OWNER/REPO[@REF] or NAME@CATALOG. A directory or repository may hold a Python project,
    skills, an MCP server, or a plugin for Claude Code, Codex, Cursor, Copilot, Gemini or Kiro.
    """
    placement = parse_placement(isolated, allow)
    edits = parse_edits(common.home(), values_to_set, keys_to_unset)
    enabled = False if disabled else None
    request = Request(
        "add", placement=placement, enabled=enabled, edits=edits, dry_run=dry_run, yes=yes
    )
    try:
        if project := common.project():
            if editable:
                message = "-e would run a project's edited plugin before anyone has been asked"
                raise Usage(message, "leave it out: `dsh sync` installs the plugin again")
            from dsh.plugin_manager.commands import projects

            with projects.opened(project, common.home(), **uv_options) as store:
                outcome = projects.add(store, project, request, specs, format or "")
        else:
            with begin(common.profile(), create=True, **uv_options) as store:
                parsed = (parse_spec(text, store.host, editable=editable) for text in specs)
                formatted = [spec._replace(format=format or "") for spec in parsed]
                outcome = apply(store, request._replace(specs=formatted))
        report(outcome, dry_run, as_json, store.profile)
    except NeedsValues as error:
        suggest_values(error)
        raise
    except FitsIsolated as conflict:
        suggest_isolation(conflict, beside="add")
        raise


@click.command(cls=Command)
@names_argument
@yes_option
@project_option
def remove(names: tuple[str, ...], yes: bool) -> None:
    """Uninstall packages, and what only they needed."""
    if not in_project(Request("remove", names, yes=yes)):
        with begin(common.profile()) as store:
            report(packages.remove(store, names, yes))


@click.command(cls=Command)
@click.argument("names", nargs=-1, shell_complete=complete_plugins)
@install_options
@project_option
def update(
    names: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    values_to_set: tuple[str, ...],
    keys_to_unset: tuple[str, ...],
    yes: bool,
    **uv_options: Any,
) -> None:
    """Take the newest from each package's source; all, if none is named."""
    edits = parse_edits(common.home(), values_to_set, keys_to_unset)
    request = Request("update", names, edits=edits, dry_run=dry_run, yes=yes)
    try:
        if not in_project(request, as_json, **uv_options):
            with begin(common.profile(), **uv_options) as store:
                report(packages.update(store, request), dry_run, as_json)
    except NeedsValues as error:
        suggest_values(error)
        raise


@click.command(cls=Command)
@names_argument
@yes_option
@project_option
def enable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles on."""
    if not in_project(Request("enable", names, yes=yes)):
        with begin(common.profile()) as store:
            report(packages.set_enabled(store, names, True, yes))


@click.command(cls=Command)
@names_argument
@yes_option
@project_option
def disable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles off, and keep them installed."""
    if not in_project(Request("disable", names, yes=yes)):
        with begin(common.profile()) as store:
            report(packages.set_enabled(store, names, False, yes))


@click.command("allow", cls=Command)
@click.argument("name", shell_complete=complete_plugins)
@click.argument("what", nargs=-1, required=True)
@yes_option
@project_option
def allow_(name: str, what: tuple[str, ...], yes: bool) -> None:
    """Grant a confined plugin more.

    WHAT is network[=HOST], write[=PATH], read=PATH, key=NAME, build or all.
    """
    grants = _parse_new_grants(what)
    if not in_project(Request("allow", [name], placement=Placement(allow=grants), yes=yes)):
        with begin(common.profile()) as store:
            report(packages.allow(store, name, grants, yes))


@click.command(cls=Command)
@click.argument("name", shell_complete=complete_plugins)
@click.argument("what", nargs=-1, required=True)
@yes_option
@project_option
def revoke(name: str, what: tuple[str, ...], yes: bool) -> None:
    """Take grants away from a plugin."""
    grants = _parse_grants(what)
    if not in_project(Request("revoke", [name], placement=Placement(allow=grants), yes=yes)):
        with begin(common.profile()) as store:
            report(packages.revoke(store, name, grants, yes))


def in_project(request: Request, as_json: bool = False, **uv_options: Any) -> bool:
    """Carry out a request in the project, if the command has `--project`."""
    if not (project := common.project()):
        return False
    from dsh.plugin_manager.commands import projects

    with projects.opened(project, common.home(), **uv_options) as store:
        report(projects.change(store, project, request), request.dry_run, as_json, store.profile)
    return True


def parse_placement(isolated: bool | None, allow: Sequence[str]) -> Placement:
    if isolated is False and allow:
        raise Usage("--allow is for an isolated plugin", "drop it, or --no-isolated")
    return Placement(isolated, _parse_new_grants(allow))


def _parse_grants(texts: Sequence[str]) -> list[str]:
    """Validate grants, and make their paths absolute."""
    return [checked(text, Path.cwd()) for text in texts]


def _parse_new_grants(texts: Sequence[str]) -> list[str]:
    """Also refuse a path that does not exist, or that would open dsh's home."""
    if not texts:
        return []
    grants, home = _parse_grants(texts), common.home()
    for path in paths(grants, "read"):
        if not path.exists():
            raise DshError(f"there is no file or directory {path}", "correct the path of read=")
    check_granted_paths(grants, home)
    return grants


def report(
    outcome: Outcome, dry_run: bool = False, as_json: bool = False, profile: Profile | None = None
) -> None:
    """Print a change's summary to stdout, and its warnings and notes to stderr."""
    for warning in (*outcome.surprises, *outcome.warnings):
        warn_of(warning)
    if outcome.generation is not None:
        title = (profile or common.profile()).title.removeprefix("the ")
        show(f"The {title} is now at generation {outcome.generation}")
        if outcome.files:
            show(f"Wrote {' and '.join(outcome.files)}")
    elif outcome.files:
        show(f"Wrote {' and '.join(outcome.files)}; the installed plugins stay as they are")
    elif not outcome.deployed:
        show("Dry run: nothing was changed" if dry_run and outcome.lines else "Nothing to change")
    if as_json:
        common.out_json(_as_json(outcome))
    elif outcome.lines:
        common.out("\n".join(outcome.lines))
    for line in outcome.values:
        show(f"  {line}")
    if outcome.accounts:
        show("\n".join(outcome.accounts))
    for line in outcome.deployed:
        show(line)


def _as_json(outcome: Outcome) -> dict[str, object]:
    return {
        "generation": outcome.generation,
        "packages": [each._asdict() for each in outcome.packages],
        "rows": [each._asdict() for each in outcome.rows],
        "consent": [redact(each) for each in outcome.loosenings],
        "warnings": [
            {"message": redact(each.message), "hint": each.hint and redact(each.hint)}
            for each in (*outcome.surprises, *outcome.warnings)
        ],
        "summary": outcome.lines,
        "values": outcome.values,
        "accounts": outcome.accounts,
    }


def suggest_values(error: NeedsValues, row: str | None = None) -> None:
    """End the hint with the command that was typed, plus the values that the rows lack.

    `config set` passes its `row`, and gets KEY=VALUE arguments. Other commands get `--set`.
    """
    typed = _typed_arguments()
    if row is None:
        more = [word for each in error.needed for word in ("--set", each.with_row)]
        end = typed.index("--") if "--" in typed else len(typed)
    else:
        more, end = [each.assignment for each in error.needed if each.row == row], len(typed)
    if more:
        error.advise(shlex.join(["dsh", *typed[:end], *more, *typed[end:]]))


def suggest_isolation(conflict: FitsIsolated, beside: Literal["add", "--with"]) -> None:
    """End the hint with the command that was typed, plus the options that isolate its packages."""
    typed = [word for word in _typed_arguments() if word != "--no-isolated"]
    position = [word.partition("=")[0] for word in typed].index(beside)
    if beside == "add":  # options go after `add`, but before `--with` and its value
        position += 1
    conflict.offer(shlex.join(["dsh", *typed[:position], *conflict.options, *typed[position:]]))


def _typed_arguments() -> list[str]:
    return [without_secrets(word) for word in sys.argv[1:]]
