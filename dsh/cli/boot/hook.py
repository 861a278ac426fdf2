"""`dsh hook`: boot the rows that one plugin's hooks need, and run those for another agent."""

import hashlib
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from dsh.cli import common
from dsh.cli.boot.guest import deployed_agents, is_in_project, only, sync_notice
from dsh.cli.boot.launch import run_app
from dsh.cli.boot.project import in_project
from dsh.cli.common import Command
from dsh.core.errors import DshError, describe, did_you_mean
from dsh.core.terminal import report_error, warn
from dsh.core.tools.foreign_events import EVENTS, HOSTS, NATIVE_EVENTS
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.boot.plan import make_plan
from dsh.profiles.boot.verbose import show_traceback
from dsh.profiles.project import find_project

_APP = "dsh_hooks.hosted"
_ROWS = ("tools", "prompt", "credentials", "permissions", "sandbox")
_DENIED = 2  # to every one of these agents


class _HookCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # The usual status of 2 would refuse every message, or never let the agent stop.
            raise DshError(error.format_message(), "see `dsh hook --help`") from None


@click.command(cls=_HookCommand)
@click.option("--background", is_flag=True, help="Run the hooks that nobody waits for.")
@click.argument("agent", type=click.Choice([*HOSTS]), metavar="AGENT")
@click.argument("plugin")
@click.argument("event")
def hook(agent: str, plugin: str, event: str, background: bool) -> int:
    """Run a plugin's hooks for one event of another agent.

    AGENT is claude-code, codex, cursor or gemini. EVENT, the input on stdin and the output are that
    agent's. `dsh sync` writes these calls into its settings.
    """
    if event not in (events := _events(agent)):
        message = f"{HOSTS[agent]} has no event {event!r}{did_you_mean(event, events)}"
        raise DshError(message, f"its events are: {', '.join(events)}")
    try:
        return _run(agent, plugin, event, background)
    except Exception as error:
        if background or not (events[event] == "PreToolUse" or event == "beforeReadFile"):
            raise
        show_traceback(error)
        message = f"the hooks of {plugin} decide on this call, and cannot start: {describe(error)}"
        report_error(message, getattr(error, "hint", None) or "run `dsh doctor`")
        return _DENIED


def _run(agent: str, plugin: str, event: str, background: bool) -> int:
    given = _input(agent)
    # An agent may run its hooks wherever its shell has gone, even outside the project.
    start = os.environ.get(f"{agent.removesuffix('-code').upper()}_PROJECT_DIR", "")
    if os.path.isdir(start) and (find_project(Path(start)) or not is_in_project()):
        os.chdir(start)
    if agent == "claude-code" and "cursor_version" in given:  # Cursor reads Claude Code's file too
        agent, event = "cursor", str(given.get("hook_event_name"))
        if agent in deployed_agents() or event not in _events(agent):
            return 0
    plan, notice = make_plan(in_project(open_profile(common.profile()))), sync_notice()
    row = plugin if plugin in plan.rows and plan.rows[plugin].name == "hooks" else f"hooks:{plugin}"
    if row not in plan.rows or plan.rows[row].disabled:
        fix = "run `dsh sync`" if is_in_project() else "see `dsh plugin list`"
        if _is_news(given, notice := notice or f"no enabled plugin {plugin!r} has hooks: {fix}"):
            warn(notice)
            if agent != "cursor":  # it shows a hook's words only with a denial, and logs stderr
                common.out(json.dumps({"systemMessage": f"dsh: {notice}"}))
        return 0
    if background and agent != "claude-code":  # which alone can go on without waiting
        _detach()
    steps = [plan.steps[each] for each in _ROWS if each in plan.steps]
    if step := plan.steps.get(row):  # else the plan has its fault
        host = {"agent": agent, "event": event, "kind": _events(agent)[event]}
        host["notice"] = notice if notice and not background and _is_news(given, notice) else ""
        config = {**step.config, "host": host | {"background": background}}
        steps.append(step._replace(target=_APP, config=config))
    plan = only(plan, steps, plan.rows.keys() - {*_ROWS, row})
    # A run of dsh's own says these things. Here they would come again at every call.
    quiet = plan.overlay and plan.overlay._replace(clashes=[], held=[])
    return run_app(plan._replace(warnings=[], overlay=quiet), task=json.dumps(given))


def _events(agent: str) -> dict[str, str]:
    """Return dsh's name for each of an agent's events."""
    return NATIVE_EVENTS.get(agent) or dict(zip(EVENTS, EVENTS, strict=True))


def _input(agent: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if not sys.stdin.isatty() and isinstance(given := json.load(sys.stdin.buffer), dict):
            return given
    raise DshError("the input is not a JSON object", f"have {HOSTS[agent]} run this command")


def _is_news(given: dict[str, Any], message: str) -> bool:
    """Whether the agent's session has yet to be told this. Its hooks may run side by side."""
    if session := given.get("session_id") or given.get("conversation_id"):
        key = hashlib.sha256(ascii([session, message]).encode()).hexdigest()[:32]
        try:
            Path(tempfile.gettempdir(), f"dsh-told-{key}").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
    return True


def _detach() -> None:
    """Go on in a process that the agent does not wait for."""
    if os.fork():
        os._exit(0)
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
