"""`dsh run`, which is also what `dsh "task"` and `dsh --dump-config` come to."""

from __future__ import annotations

import sys
from typing import Any

import click

from dsh.cli.boot.plan import plan_run, print_rows
from dsh.cli.common import Command, Usage
from dsh.cli.options import one_session, task_options

MAX_TASK_BYTES = 16 * 1024 * 1024


@click.command(cls=Command)
@click.argument("task", nargs=-1)
@click.option("--or-command", multiple=True, hidden=True, help="The words, if --with brings it.")
@task_options
def run(
    task: tuple[str, ...],
    or_command: tuple[str, ...],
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
        return print_rows(plan_run(**boot), defaults=dump_default_config)
    one_session(latest, resume)
    text = _read_task() if task == ("-",) else " ".join(task) if task else None
    if text is not None and not text.strip():
        raise Usage("the task is empty", 'say what to do: dsh "fix the failing test"')
    plan = plan_run(**boot)
    if or_command:
        from dsh.cli.boot.plan import as_words
        from dsh.cli.boot.plugin_command import run_command
        from dsh.cli.menu import offers_of

        if or_command[0] in offers_of(plan.snapshot):
            run_command(plan, or_command[0], or_command[1:], as_words(boot))
    # A dump starts no runtime, so it does not import one.
    from dsh.cli.boot.launch import run_app, warn_of_unread_input

    if text is not None:
        warn_of_unread_input()
    return run_app(plan, task=text, json=as_json, resume=resume, continue_latest=latest)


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
