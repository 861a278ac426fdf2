"""What every command shares: `--profile`, `--verbose`, completion, and printing results."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from dsh.core.errors import DshError
from dsh.core.terminal import show
from dsh.profiles.home import (
    DEFAULT_PROFILE,
    NAME_RULE,
    Profile,
    is_profile_name,
    open_home,
    profile_names,
)

if TYPE_CHECKING:
    from dsh.plugin_manager.commands.authoring.check import Check
    from dsh.plugin_manager.commands.doctor import Report
# What other tools call our commands.
SYNONYMS = {"install": "add", "uninstall": "remove", "upgrade": "update", "rm": "remove"}


class Usage(click.UsageError):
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
    """The profile of this name; else the one that `--profile` or the environment chooses."""
    if name is None:
        fallback = os.environ.get("DSH_PROFILE") or DEFAULT_PROFILE
        name = (ctx or click.get_current_context()).meta.get("profile", fallback)
    if not is_profile_name(name):
        raise Usage(f"{name!r} is not a profile name", f"use {NAME_RULE}")
    return Profile(home(), name)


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
    return [x for name in names if (x := short_name(name, names)).startswith(typed)]


def _remember_profile(ctx: click.Context, param: click.Parameter, name: str | None) -> None:
    if name is not None:
        ctx.meta["profile"] = name


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(
                ["--profile"],
                metavar="NAME",
                help="The profile to use [default: $DSH_PROFILE, else headless].",
                expose_value=False,
                callback=_remember_profile,
                shell_complete=complete_profiles,
            ),
            click.Option(
                ["--verbose"], is_flag=True, expose_value=False, help="Show an error's traceback."
            ),
        ]


class Lazy(click.Command):
    """Stands for a command in listings. Its module is imported only when the command is chosen."""

    def __init__(self, name: str, target: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self.target = f"dsh.cli.{target}"

    def load(self, ctx: click.Context) -> Any:
        return resolve_name(self.target)


class Tried(Lazy):
    """A command that runs a trial. The trial's process imports its half of dsh on another core,
    while this one imports the plugin manager."""

    def load(self, ctx: click.Context) -> Any:
        if not ctx.resilient_parsing:
            from dsh.plugin_manager.trial.process import first_process

            ctx.with_resource(first_process())
        return super().load(ctx)


class Group(Command, click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if (ours := SYNONYMS.get(args[0])) in self.commands and not ctx.resilient_parsing:
            message = f"there is no command {args[0]!r}"
            raise Usage(message, f"did you mean `{ctx.command_path} {ours}`?")
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load(ctx) if isinstance(command, Lazy) else command, rest


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
patch_option = click.option(
    "--patch", "patches", type=click.Path(), multiple=True, help="Apply a patch file on top."
)


def out(text: str, end: str = "\n") -> None:
    show(text, sys.stdout, end=end)


def out_json(value: object) -> None:
    out(json.dumps(value, indent=2))


def listing(records: Sequence[dict[str, Any]], as_json: bool, empty: str = "") -> None:
    """Records as a JSON array, or as a table under their keys."""
    if as_json:
        out_json(records)
    elif records:
        table([[key.upper() for key in records[0]], *(each.values() for each in records)])
    else:
        click.echo(empty, err=True)


def findings(report: Report | Check, notes: Sequence[str], as_json: bool) -> int:
    """Print what an examination found, and return its exit status."""
    if as_json:
        fields = report._asdict() | {"findings": [each._asdict() for each in report.findings]}
        out_json({k: v._asdict() if hasattr(v, "_asdict") else v for k, v in fields.items()})
    else:
        lines = [f"problem: {each.problem}\n    fix: {each.fix}" for each in report.findings]
        out("\n".join([*notes, *(lines or ["No problems found"])]))
    return 1 if report.findings else 0


def table(rows: Iterable[Iterable[object]]) -> None:
    words = {True: "yes", False: "no"}
    cells = [[words[x] if isinstance(x, bool) else str(x or "-") for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    out("\n".join(lines))
