"""`dsh chat`, and the restart behind its `/reload`."""

import asyncio
import atexit
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import click

from dsh.cli.boot.launch import run_app
from dsh.cli.boot.plan import as_words, plan_run
from dsh.cli.common import Command
from dsh.cli.options import boot_options, one_session, session_options
from dsh.core.errors import DshError
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan, boot_error

_RELOADED = "DSH_RELOADED"


@click.command(cls=Command)
@boot_options
@session_options
@click.option("--only-try", is_flag=True, hidden=True, help="For /reload: would it boot?")
def chat(latest: bool, resume: str | None, only_try: bool, **boot: Any) -> int:
    """Hold a conversation in the terminal."""
    one_session(latest, resume)
    plan = plan_run(**boot, chat=True)
    if only_try:
        require_boot(plan)
        return 0
    restart = Restart(plan.snapshot.profile.name, boot)
    status = run_app(plan, resume=resume, continue_latest=latest, reloader=restart)
    restart.if_arranged()
    return status


class Restart:
    """Made before the profile is entered, which changes the interpreter, PATH and stdout."""

    def __init__(self, profile: str, options: Mapping[str, Any]) -> None:
        program = [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]
        self._words = [*program, "chat", f"--profile={profile}", *as_words(options)]
        self.has_reloaded = os.environ.pop(_RELOADED, None) is not None
        self._environment, self._directory, self._stdout = dict(os.environ), os.getcwd(), os.dup(1)
        self._arranged: list[str] | None = None

    async def arrange(self, session: str | None, model: str | None) -> None:
        words = [*self._words, *([f"--model={model}"] if model else [])]
        tried = await asyncio.to_thread(
            subprocess.run,
            [*words, "--only-try"],
            env=self._environment,
            cwd=self._directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if tried.returncode:
            said = tried.stderr.decode(errors="replace").rpartition("dsh: error: ")[2]
            cause = said.partition("\nhint: ")[0].strip()
            hint = "the chat goes on as it was; mend that, and /reload again"
            raise DshError(f"nothing was reloaded: {cause}", hint)
        self._arranged = [*words, *([f"--resume={session}"] if session else [])]

    def if_arranged(self) -> None:
        if self._arranged:
            atexit._run_exitfuncs()
            signal.alarm(0)  # the deadline for leaving would go off in the new program
            os.dup2(self._stdout, 1)
            os.chdir(self._directory)
            os.execve(self._arranged[0], self._arranged, self._environment | {_RELOADED: "1"})


def require_boot(plan: Plan) -> None:
    trial = run_trial(plan, TrialOptions())
    for fault in trial.faults:
        raise boot_error(plan.snapshot, fault)
    route, _ = plan.model() or (None, None)
    if route not in trial.facts.routes and not trial.may_hide_routes:
        raise DshError(f"no adapter would serve the route {route!r}")
