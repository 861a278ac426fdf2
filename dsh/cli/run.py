"""The commands that boot a profile: `run`, `chat` and `tools`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh.cli import common
from dsh.cli.common import Command, Usage

if TYPE_CHECKING:
    from dsh.profiles.plan import Plan

F = TypeVar("F", bound=Callable[..., Any])
MAX_TASK_BYTES = 16 * 1024 * 1024


def parse_model(ctx: click.Context, param: object, text: str | None) -> tuple[str, str] | None:
    if text is None or ctx.resilient_parsing:
        return None
    provider, _, model = text.strip().partition("/")
    if not provider or not model:
        hint = "write PROVIDER/MODEL, such as deepseek-official/deepseek-flash"
        raise Usage(f"{text!r} does not name a provider and a model", hint)
    return provider, model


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
        common.patch_option,
    ):
        command = option(command)
    return command


def session_options(command: F) -> F:
    command = click.option("--resume", metavar="ID", help="Go on with this session.")(command)
    about = "Go on with this directory's latest session."
    return click.option("--continue", "latest", is_flag=True, help=about)(command)


@click.command(cls=Command)
@click.argument("task", nargs=-1)
@boot_options
@session_options
@click.option("--json", "as_json", is_flag=True, help="Print the session's events, one a line.")
@click.option("--dump-config", is_flag=True, help="Print the rows that would boot, and stop.")
@click.option(
    "--dump-default-config", is_flag=True, help="Print the bundles' rows alone, and stop."
)
def run(
    task: tuple[str, ...],
    latest: bool,
    resume: str | None,
    as_json: bool,
    dump_config: bool,
    dump_default_config: bool,
    **boot: Any,
) -> int:
    """Run one task. With `-`, read it from standard input."""
    if dump_config or dump_default_config:
        if task or (dump_config and dump_default_config):
            raise Usage("a dump takes no task, and no other dump", "ask for one thing at a time")
        return _dump(_plan(**boot), defaults=dump_default_config)
    _one_session(latest, resume)
    text = _read_task() if task == ("-",) else " ".join(task) if task else None
    if text is not None and not text.strip():
        raise Usage("the task is empty", 'say what to do: dsh "fix the failing test"')
    plan = _plan(**boot)
    from dsh.cli.launch import run_app, warn_of_unread_input

    if text is not None:
        warn_of_unread_input()
    return run_app(plan, task=text, json=as_json, resume=resume, continue_latest=latest)


@click.command(cls=Command)
@boot_options
@session_options
@click.option("--only-try", is_flag=True, hidden=True, help="For /reload: would it boot?")
def chat(latest: bool, resume: str | None, only_try: bool, **boot: Any) -> int:
    """Hold a conversation in the terminal."""
    from dsh.cli.launch import run_app
    from dsh.cli.reloading import Restart, require_boot

    _one_session(latest, resume)
    plan = _plan(**boot, chat=True)
    if only_try:
        require_boot(plan)
        return 0
    restart = Restart(plan.snapshot.profile.name, boot)
    status = run_app(plan, resume=resume, continue_latest=latest, reloader=restart)
    restart.if_arranged()
    return status


@click.command(cls=Command)
@boot_options
@click.argument("name")
@click.argument("args", nargs=-1)
def plugin_command(name: str, args: tuple[str, ...], **boot: Any) -> None:
    """What `dsh NAME ARGS` comes to, where NAME is a package's command."""
    from dsh.cli.plugin_command import run_command

    run_command(_plan(**boot), name, args)


@click.command(cls=Command)
@boot_options
@common.json_option
def tools(as_json: bool, **boot: Any) -> int:
    """Print the tool schemas that a model is sent."""
    plan = _plan(**boot)
    from dsh.cli.launch import print_tools

    return print_tools(plan, compact=as_json)


def _plan(
    patches: tuple[str, ...],
    specs: tuple[str, ...],
    model: tuple[str, str] | None,
    permission: str | None,
    safe: bool,
    yes: bool,
    chat: bool = False,
) -> Plan:
    from pathlib import Path

    from dsh.plugin_manager.opening import open_profile
    from dsh.profiles.home import SAFE_PROFILE
    from dsh.profiles.layers import Overlays
    from dsh.profiles.plan import make_plan

    profile = common.profile()
    if safe:
        if specs or permission not in (None, "read-only"):
            raise Usage("--safe is read-only, and adds no package", "drop --with or --permission")
        profile, permission = profile._replace(name=SAFE_PROFILE), "read-only"
        click.echo("dsh: safe mode: only what ships with dsh, and any --patch; read-only", err=True)
    if specs:
        from dsh.plugin_manager.trying import open_with

        snapshot = open_with(profile, specs, yes)
    else:
        snapshot = open_profile(profile)
    return make_plan(snapshot, Overlays([Path(each) for each in patches], model, permission, chat))


def _dump(plan: Plan, defaults: bool) -> int:
    from dsh.core.terminal import warn
    from dsh.profiles.compose import compose
    from dsh.profiles.dump import dump
    from dsh.profiles.layers import bundle_layers
    from dsh.profiles.plan import boot_error

    snapshot = plan.snapshot
    rows, faults, warnings, _ = (
        compose(bundle_layers(snapshot), {}) if defaults else plan.composition
    )
    for warning in warnings:
        warn(warning.message, warning.hint)
    if faults:
        raise boot_error(snapshot, faults[0])
    common.out(dump(rows.values()), end="")
    return 0


def _one_session(latest: bool, resume: str | None) -> None:
    if latest and resume is not None:
        raise Usage("--continue and --resume both choose a session", "give one of them")


def _read_task() -> str:
    data = sys.stdin.buffer.read(MAX_TASK_BYTES + 1)
    if len(data) > MAX_TASK_BYTES:
        raise Usage(
            "the task is larger than 16 MiB", "save it as a file, and name that in the task"
        )
    try:
        return data.decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise Usage(f"the task is not UTF-8 text ({error.reason})", "convert it to UTF-8") from None
