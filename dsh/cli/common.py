"""What every command shares: its base class, the chosen profile, and the printing of results."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh.core.errors import DshError
from dsh.core.terminal import show
from dsh.profiles.home import (
    NAME_RULE,
    Profile,
    implied_profile,
    is_profile_name,
    open_home,
    profile_names,
)

if TYPE_CHECKING:
    from dsh.plugin_manager.commands.authoring.check import Check
    from dsh.plugin_manager.commands.doctor import Report
    from dsh.profiles.project import Project

F = TypeVar("F", bound=Callable[..., Any])

# Other tools' names for our commands. They are not aliases: the error suggests our name.
SYNONYMS = {"install": "add", "uninstall": "remove", "upgrade": "update", "rm": "remove"}


class Usage(click.UsageError):
    """A mistake in the command line, with a hint. The exit status is 2."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def home() -> Path:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise Usage("the current directory has been deleted", "change to one that exists") from None
    return open_home(Path(os.environ.get("DSH_HOME") or click.get_app_dir("dsh")))


def profile(name: str | None = None, ctx: click.Context | None = None) -> Profile:
    """Return the named profile. With no name, `--project` or `--profile`, then $DSH_PROFILE."""
    if name is None and (chosen := project(ctx)):
        return _profile_of(chosen)
    if name is None:
        name = (ctx or click.get_current_context()).meta.get("profile", implied_profile())
    if not is_profile_name(name):
        raise Usage(f"{name!r} is not a profile name", f"use {NAME_RULE}")
    return Profile(home(), name)


def project(ctx: click.Context | None = None) -> Project | None:
    """Return the project, if the command has `--project`."""
    meta = (ctx or click.get_current_context()).meta
    if meta.get("project") and "profile" in meta:
        raise Usage("--project and --profile both choose where the plugins are", "give one of them")
    return nearest_project() if meta.get("project") else None


def nearest_project() -> Project:
    from dsh.profiles.project import find_project

    if not (found := find_project(Path.cwd())):
        message = f"there is no dsh.toml in {Path.cwd()}, or above it in its repository"
        raise DshError(message, "start a project with `dsh init`")
    return found


def _profile_of(chosen: Project) -> Profile:
    if not (found := chosen.profile(home())):
        raise DshError(f"the project in {chosen.root} is not installed yet", "run `dsh sync`")
    if found.pending_sync.exists():
        from dsh.plugin_manager.commands.projects import finish

        finish(chosen, found)
    return found


def complete_profiles(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    try:
        return [name for name in profile_names(home()) if name.startswith(typed)]
    except DshError:
        return []


def complete_plugins(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from dsh.profiles.generation import Generation
    from dsh.profiles.manifest import read_manifest
    from dsh.profiles.packages import short_name
    from dsh.profiles.pointer import read_pointer

    try:
        chosen = profile(ctx=ctx)
        live = Generation.of(chosen, read_pointer(chosen).live)
        names = read_manifest(live.manifest_file).added
    except (DshError, OSError, Usage):
        return []
    short_names = (short_name(name, names) for name in names)
    return [name for name in short_names if name.startswith(typed)]


def remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    """Keep an option's value where each command can find it."""
    if value is not None:
        ctx.meta[str(param.name)] = value


class Command(click.Command):
    """A command that also takes `--profile` and `--verbose`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(
                ["--profile"],
                metavar="NAME",
                help="The profile to use [default: $DSH_PROFILE, else headless].",
                expose_value=False,
                callback=remember,
                shell_complete=complete_profiles,
            ),
            click.Option(
                ["--verbose"], is_flag=True, expose_value=False, help="Show an error's traceback."
            ),
        ]


class Lazy(click.Command):
    """A placeholder for help and completion. The real command is imported when it is chosen."""

    def __init__(self, name: str, target: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self.target = f"dsh.cli.{target}"

    def load(self, ctx: click.Context) -> Any:
        return resolve_name(self.target)


class LazyWithTrial(Lazy):
    """A placeholder for a command that runs a trial boot.

    The trial's process starts first, so that it imports the runtime on another core while this
    process imports the plugin manager.
    """

    def load(self, ctx: click.Context) -> Any:
        if not ctx.resilient_parsing:
            from dsh.plugin_manager.trial.process import first_process

            ctx.with_resource(first_process())
        return super().load(ctx)


class Group(Command, click.Group):
    """A group whose commands may be placeholders."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if (ours := SYNONYMS.get(args[0])) in self.commands and not ctx.resilient_parsing:
            message = f"there is no command {args[0]!r}"
            raise Usage(message, f"did you mean `{ctx.command_path} {ours}`?")
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load(ctx) if isinstance(command, Lazy) else command, rest


def option_group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds several options. `--help` lists them in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def out(text: str, end: str = "\n") -> None:
    """Print a result to stdout. Messages for people go to stderr."""
    show(text, sys.stdout, end=end)


def out_json(value: object) -> None:
    out(json.dumps(value, indent=2))


def listing(records: Sequence[dict[str, Any]], as_json: bool, empty: str = "") -> None:
    """Print records as a JSON array, or as a table with their keys as its headings."""
    if as_json:
        out_json(records)
    elif records:
        table([[key.upper() for key in records[0]], *(each.values() for each in records)])
    else:
        click.echo(empty, err=True)


def findings(report: Report | Check, notes: Sequence[str], as_json: bool) -> int:
    """Print the report of `doctor` or `plugin check`, and return the exit status."""
    if as_json:
        fields = report._asdict() | {"findings": [each._asdict() for each in report.findings]}
        out_json({k: v._asdict() if hasattr(v, "_asdict") else v for k, v in fields.items()})
    else:
        lines = [f"problem: {each.problem}\n    fix: {each.fix}" for each in report.findings]
        out("\n".join([*notes, *(lines or ["No problems found"])]))
    return 1 if report.findings else 0


def table(rows: Iterable[Iterable[object]]) -> None:
    """Print aligned columns, with booleans as yes or no, and `-` in an empty cell."""
    words = {True: "yes", False: "no"}
    cells = [[words[x] if isinstance(x, bool) else str(x or "-") for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    out("\n".join(lines))
