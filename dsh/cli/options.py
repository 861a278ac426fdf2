"""The options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from dsh.cli import common
from dsh.cli.common import Usage

F = TypeVar("F", bound=Callable[..., Any])

yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Consent, if the change loosens what protects you."
)


def parse_model(ctx: click.Context, param: object, text: str | None) -> tuple[str, str] | None:
    if text is None or ctx.resilient_parsing:
        return None
    provider, _, model = text.strip().partition("/")
    if not provider or not model:
        hint = "write PROVIDER/MODEL, such as deepseek-official/deepseek-flash"
        raise Usage(f"{text!r} does not name a provider and a model", hint)
    return provider, model


def isolation_options(command: F) -> F:
    grants = "network, write, read=PATH, key=NAME, build or all"
    command = click.option(
        "--allow", metavar="WHAT", multiple=True, help=f"Grant an isolated package {grants}."
    )(command)
    about = "Give the package an environment of its own and a sandbox, or take it out of them."
    return click.option("--isolated/--no-isolated", default=None, help=about)(command)


def boot_options(command: F) -> F:
    modes = click.Choice(["read-only", "workspace-write", "full-access"])
    for option in (
        click.option("--safe", is_flag=True, help="Boot only what ships with dsh, read-only."),
        click.option("--permission", type=modes, help="What tools may do without asking."),
        click.option(
            "--model",
            metavar="PROVIDER/MODEL",
            callback=parse_model,
            help="The model for this run.",
        ),
        click.option(
            "--with",
            "specs",
            metavar="SPEC",
            multiple=True,
            help="Add a package for this run only.",
        ),
        click.option("--yes", is_flag=True, help="Consent to what --with loosens."),
        isolation_options,
        common.patch_option,
    ):
        command = option(command)
    return command


def session_options(command: F) -> F:
    command = click.option("--resume", metavar="ID", help="Go on with this session.")(command)
    about = "Go on with this directory's latest session."
    return click.option("--continue", "latest", is_flag=True, help=about)(command)


def task_options(command: F) -> F:
    for option in (
        click.option(
            "--dump-default-config", is_flag=True, help="Print the bundles' rows alone, and stop."
        ),
        click.option(
            "--dump-config", is_flag=True, help="Print the rows that would boot, and stop."
        ),
        click.option(
            "--json", "as_json", is_flag=True, help="Print the session's events, one a line."
        ),
        session_options,
        boot_options,
    ):
        command = option(command)
    return command


def one_session(latest: bool, resume: str | None) -> None:
    if latest and resume is not None:
        raise Usage("--continue and --resume both choose a session", "give one of them")


def index_options(command: F) -> F:
    modes = click.Choice(["allow", "disallow", "if-necessary", "explicit"])
    for option in (
        click.option("--no-build", is_flag=True, help="Install wheels only; build nothing."),
        click.option("--prerelease", type=modes, help="Whether pre-releases may be chosen."),
        click.option(
            "--exclude-newer",
            metavar="WHEN",
            help="Take nothing uploaded after a date, or within an age such as '7 days'. "
            "'false' lifts it.",
        ),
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


def setting_options(command: F) -> F:
    for flag, form, about in (
        ("unset", "ROW.KEY", "Take back a value that was set."),
        ("set", "ROW.KEY=VALUE", "Set a value, as `dsh config set` does."),
    ):
        option = click.option(f"--{flag}", f"{flag}s", metavar=form, multiple=True, help=about)
        command = option(command)
    return command
