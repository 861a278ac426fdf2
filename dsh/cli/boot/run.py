"""`dsh run`, which also handles `dsh "task"` and `dsh --dump-config`."""

import contextlib
import fcntl
import os
import sys
import termios
from typing import Any

import click

from dsh.cli.boot.plan import BootOptions, plan_boot, print_rows
from dsh.cli.common import Command, Usage
from dsh.cli.menu import plugin_commands
from dsh.cli.options import check_session_choice, task_options
from dsh.core.terminal import has_terminal, warn
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.patches.values import UNSET, value_at

MAX_TASK_BYTES = 16 * 1024 * 1024


@click.command(cls=Command)
@click.argument("task", nargs=-1)
# In `dsh --with PACKAGE WORD`, WORD is a task unless PACKAGE turns out to have that command.
@click.option("--or-command", multiple=True, hidden=True)
# With options but no command and no task, `dsh` in a terminal is the chat.
@click.option("--or-chat", is_flag=True, hidden=True)
@task_options
def run(
    task: tuple[str, ...],
    or_command: tuple[str, ...],
    or_chat: bool,
    latest: bool,
    resume: str | None,
    as_json: bool,
    dump_config: bool,
    dump_default_config: bool,
    **boot: Any,
) -> int:
    """Run one task. With `-`, read it from standard input."""
    options = BootOptions(**boot)
    if dump_config or dump_default_config:
        if task or (dump_config and dump_default_config):
            raise Usage("a dump takes no task, and no other dump", "ask for one thing at a time")
        print_rows(plan_boot(options), defaults=dump_default_config)
        return 0
    check_session_choice(latest, resume)
    text = " ".join(task) if task else None
    if task == ("-",):
        text = _read_task()
    if text is not None and not text.strip():
        raise Usage("the task is empty", 'say what to do: dsh "fix the failing test"')
    plan = plan_boot(options)
    if or_command and or_command[0] in plugin_commands(plan.snapshot):
        from dsh.cli.boot.plugin_command import run_command

        run_command(plan, or_command[0], or_command[1:], options)
    if or_chat and not (task or as_json) and has_terminal(sys.stdout) and _needs_a_task(plan):
        from dsh.cli.boot.chat import open_chat

        plan = make_plan(plan.snapshot, options.overrides(chat=True))
        return open_chat(plan, options, latest, resume, set_up=True)
    # Imported here, since a dump needs no runtime.
    from dsh.cli.boot.launch import run_app

    if text is not None:
        _warn_of_unread_input()
    return run_app(plan, task=text, json=as_json, resume=resume, continue_latest=latest)


def _needs_a_task(plan: Plan) -> bool:
    """A patch may bring an app of its own, or a task for the usual app."""
    app = plan.rows.get("app")
    if app is None or app.name != "app-headless" or app.disabled:
        return False
    return value_at(app.config, ("defaultTask",)) in (UNSET, None)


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


def _warn_of_unread_input() -> None:
    with contextlib.suppress(OSError):
        if not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            hint = "to send it, pipe it in with the task: { echo TASK; COMMAND; } | dsh -"
            warn("standard input is not part of the task", hint)
