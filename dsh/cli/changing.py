"""What the commands that change a profile share: their options, their set-up, their report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh.cli import common

if TYPE_CHECKING:
    from dsh.plugin_manager.apply import Change
    from dsh.plugin_manager.outcome import Outcome
    from dsh.plugin_manager.transaction import Transaction
    from dsh.plugin_manager.trial_process import TrialProcess
    from dsh.profiles.home import Profile

F = TypeVar("F", bound=Callable[..., Any])

yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Consent, if the change loosens what protects you."
)


def index_options(command: F) -> F:
    modes = click.Choice(["allow", "disallow", "if-necessary", "explicit"])
    for option in (
        click.option("--no-build", is_flag=True, help="Install wheels only; build nothing."),
        click.option("--prerelease", type=modes, help="Whether pre-releases may be chosen."),
        click.option("--offline", is_flag=True, help="Use no network."),
        click.option(
            "--find-links",
            "-f",
            metavar="PLACE",
            multiple=True,
            help="A directory or page of wheels.",
        ),
        click.option(
            "--default-index", metavar="URL", help="The index to use in place of the usual one."
        ),
        click.option("--index", metavar="URL", multiple=True, help="An index to search first."),
    ):
        command = option(command)
    return command


@contextmanager
def begin(
    profile: Profile, *, create: bool = False, **options: Any
) -> Iterator[tuple[Transaction, TrialProcess]]:
    """A transaction whose uv has the command's index options, and a trial process warming up."""
    from dsh.plugin_manager.opening import open_host
    from dsh.plugin_manager.trial_process import TrialProcess

    host = open_host(profile)
    with TrialProcess.of(host) as process:
        from dsh.plugin_manager.transaction import transaction
        from dsh.plugin_manager.uv import with_options

        with transaction(profile, host, create=create) as opened:
            opened.uv = with_options(opened.uv, **options)
            yield opened, process


@contextmanager
def changing(
    *, create: bool = False, dry_run: bool = False, yes: bool = False, **options: Any
) -> Iterator[Change]:
    with begin(common.profile(), create=create, **options) as (transaction, process):
        from dsh.plugin_manager.apply import Change

        yield Change(transaction, transaction.live(), process, dry_run, yes)


def report(outcome: Outcome, dry_run: bool = False) -> None:
    from dsh.core.terminal import show
    from dsh.profiles.verbose import warn_of

    for warning in outcome.warnings:
        warn_of(warning)
    name = common.profile().name
    if outcome.generation is not None:
        show(f"The profile {name!r} is now at generation {outcome.generation}")
    else:
        show("Dry run: nothing was changed" if dry_run and outcome.lines else "Nothing to change")
    if outcome.lines:
        common.out("\n".join(outcome.lines))
    for line in outcome.values:  # for people, so not among the lines that scripts read
        show(f"  {line}")
