"""The `dsh plugin` commands that change a profile, and the options and report of any change."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command, Usage, complete_plugins
from dsh.cli.options import (
    index_options,
    isolation_options,
    setting_options,
    yes_option,
)
from dsh.core.errors import DshError
from dsh.core.redaction import redact
from dsh.core.terminal import show
from dsh.isolated.grants import checked, values
from dsh.plugin_manager.change import apply, begin
from dsh.plugin_manager.commands import packages
from dsh.plugin_manager.fetch.formats.detect import TITLES
from dsh.plugin_manager.fetch.placement import FitsIsolated
from dsh.plugin_manager.fetch.specs import parse_spec
from dsh.plugin_manager.request import Placement, Request, parse_edits
from dsh.plugin_manager.resolve.indexes import without_secrets
from dsh.plugin_manager.summary import Outcome
from dsh.plugin_manager.trial.refusal import NeedsValues
from dsh.profiles.boot.verbose import warn_of

format_option = click.option(
    "--format",
    type=click.Choice(list(TITLES)),
    help="What to take a directory or repository for, if it is several things.",
)

names_argument = click.argument("names", nargs=-1, required=True, shell_complete=complete_plugins)


def report(outcome: Outcome, dry_run: bool = False, as_json: bool = False) -> None:
    for warning in (*outcome.surprises, *outcome.warnings):
        warn_of(warning)
    name = common.profile().name
    if outcome.generation is not None:
        show(f"The profile {name!r} is now at generation {outcome.generation}")
    else:
        show("Dry run: nothing was changed" if dry_run and outcome.lines else "Nothing to change")
    if as_json:
        common.out_json(_record(outcome))
    elif outcome.lines:
        common.out("\n".join(outcome.lines))
    for line in outcome.values:  # for people, so not among the lines that scripts read
        show(f"  {line}")
    if outcome.accounts:
        show("\n".join(outcome.accounts))


def _record(outcome: Outcome) -> dict[str, object]:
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


@contextmanager
def completing_the_command(row: str | None = None) -> Iterator[None]:
    """Have a refusal for want of values end with this very command, and those values in it.

    `row` is that of a `config set`; without one they are given with `--set`.
    """
    try:
        yield
    except NeedsValues as error:
        if row is None:
            more = [word for each in error.needed for word in ("--set", each.with_row)]
        else:
            more = [each.assignment for each in error.needed if each.row == row]
        typed = [without_secrets(word) for word in sys.argv[1:]]
        end = typed.index("--") if "--" in typed and row is None else len(typed)
        if more:
            error.advise(shlex.join(["dsh", *typed[:end], *more, *typed[end:]]))
        raise


def typed_grants(texts: Sequence[str], must_exist: bool = True) -> list[str]:
    grants, home = [checked(text, Path.cwd()) for text in texts], common.profile().home
    for text in values(grants, "read") if grants and must_exist else ():
        path = Path(text).expanduser()
        if not path.exists():
            raise DshError(f"there is no file or directory {path}", "correct the path of read=")
        if path.resolve().is_relative_to(home):
            message = f"{path} is in dsh's home, which holds keys and other plugins' data"
            raise DshError(message, "move what the plugin is to read somewhere else")
    return grants


def placement_of(isolated: bool | None, allow: Sequence[str]) -> Placement:
    if isolated is False and allow:
        raise Usage("--allow is for an isolated plugin", "drop it, or --no-isolated")
    return Placement(isolated, typed_grants(allow))


@contextmanager
def with_isolating_command(beside: str) -> Iterator[None]:
    """Have a conflict end with this very command, isolating. The options go beside that word."""
    try:
        yield
    except FitsIsolated as conflict:
        words = [without_secrets(word) for word in sys.argv[1:] if word != "--no-isolated"]
        at = next(n for n, word in enumerate(words) if word.partition("=")[0] == beside)
        at += not beside.startswith("-")
        conflict.offer(shlex.join(["dsh", *words[:at], *conflict.options, *words[at:]]))
        raise


@click.command(cls=Command)
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True, type=click.Path())
@click.option("-e", "--editable", is_flag=True, help="Link the directories; edits are live.")
@format_option
@isolation_options
@click.option("--disabled", is_flag=True, help="Install without turning the bundle on.")
@click.option("--dry-run", is_flag=True, help="Try it and say what would change.")
@common.json_option
@setting_options
@yes_option
@index_options
def add(
    specs: tuple[str, ...],
    editable: bool,
    format: str,
    isolated: bool | None,
    allow: tuple[str, ...],
    disabled: bool,
    dry_run: bool,
    as_json: bool,
    sets: tuple[str, ...],
    unsets: tuple[str, ...],
    yes: bool,
    **options: Any,
) -> None:
    """Install packages into the profile, all or none.

    SPEC is a directory, a wheel, an sdist, NAME[extra]>=1.0, git+URL@ref#subdirectory=DIR,
    github:OWNER/REPO[@REF] or NAME@CATALOG. A directory or repository may hold a Python project,
    Agent Skills, an Agent Plugin or a Claude Code plugin.
    """
    profile, placement = common.profile(), placement_of(isolated, allow)
    edits = parse_edits(profile.home, sets, unsets)
    request = Request("add", placement=placement, edits=edits, dry_run=dry_run, yes=yes)
    with (
        with_isolating_command("add"),
        completing_the_command(),
        begin(profile, create=True, **options) as store,
    ):
        parsed = (parse_spec(text, store.host, editable=editable) for text in specs)
        request = request._replace(
            specs=[spec._replace(format=format or "") for spec in parsed],
            enabled=False if disabled else None,
        )
        report(apply(store, request), dry_run, as_json)


@click.command(cls=Command)
@names_argument
@yes_option
def remove(names: tuple[str, ...], yes: bool) -> None:
    """Uninstall packages, and what only they needed."""
    with begin(common.profile()) as store:
        report(packages.remove(store, names, yes))


@click.command(cls=Command)
@click.argument("names", nargs=-1, shell_complete=complete_plugins)
@click.option("--dry-run", is_flag=True, help="Try it and say what would change.")
@common.json_option
@setting_options
@yes_option
@index_options
def update(
    names: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    sets: tuple[str, ...],
    unsets: tuple[str, ...],
    yes: bool,
    **options: Any,
) -> None:
    """Take the newest from each package's source; all, if none is named."""
    profile = common.profile()
    edits = parse_edits(profile.home, sets, unsets)
    request = Request("update", names, edits=edits, dry_run=dry_run, yes=yes)
    with completing_the_command(), begin(profile, **options) as store:
        report(packages.update(store, request), dry_run, as_json)


@click.command(cls=Command)
@names_argument
@yes_option
def enable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles on."""
    _set_enabled(names, True, yes)


@click.command(cls=Command)
@names_argument
@yes_option
def disable(names: tuple[str, ...], yes: bool) -> None:
    """Turn bundles off, and keep them installed."""
    _set_enabled(names, False, yes)


@click.command("allow", cls=Command)
@click.argument("name", shell_complete=complete_plugins)
@click.argument("what", nargs=-1, required=True)
@yes_option
def allow_(name: str, what: tuple[str, ...], yes: bool) -> None:
    """Grant an isolated plugin more.

    WHAT is network, write, read=PATH, key=NAME, build or all.
    """
    typed = typed_grants(what)
    with begin(common.profile()) as store:
        report(packages.allow(store, name, typed, yes))


@click.command(cls=Command)
@click.argument("name", shell_complete=complete_plugins)
@click.argument("what", nargs=-1, required=True)
@yes_option
def revoke(name: str, what: tuple[str, ...], yes: bool) -> None:
    """Take grants away from an isolated plugin."""
    typed = typed_grants(what, must_exist=False)
    with begin(common.profile()) as store:
        report(packages.revoke(store, name, typed, yes))


def _set_enabled(names: tuple[str, ...], enabled: bool, yes: bool) -> None:
    with begin(common.profile()) as store:
        report(packages.set_enabled(store, names, enabled, yes))
