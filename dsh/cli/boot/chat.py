"""`dsh chat`, and the restart behind its `/reload`."""

import asyncio
import atexit
import os
import signal
import subprocess
import sys
from typing import Any

import click

from dsh.cli.boot.launch import run_app
from dsh.cli.boot.plan import BootOptions, plan_boot
from dsh.cli.common import Command
from dsh.cli.options import boot_options, check_session_choice, session_options
from dsh.core.errors import DshError
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan, boot_error, make_plan

_RELOADED = "DSH_RELOADED"


@click.command(cls=Command)
@boot_options
@session_options
@click.option("--only-try", is_flag=True, hidden=True, help="For /reload: only run a trial boot.")
@click.option("--set-up", is_flag=True, hidden=True, help="For `dsh` alone: see to a key first.")
def chat(latest: bool, resume: str | None, only_try: bool, set_up: bool, **boot: Any) -> int:
    """Hold a conversation in the terminal."""
    check_session_choice(latest, resume)
    options = BootOptions(**boot)
    plan = plan_boot(options, chat=True)
    if only_try:
        _check_boot(plan)
        return 0
    return open_chat(plan, options, latest, resume, set_up)


def open_chat(
    plan: Plan, options: BootOptions, latest: bool, resume: str | None, set_up: bool
) -> int:
    # A session that goes on keeps its own model, whose key may not be the default model's.
    if set_up and not (latest or resume or options.safe):
        from dsh.cli.setup import set_up_if_keyless

        if set_up_if_keyless(plan):
            plan = make_plan(plan.snapshot, options.overrides(chat=True))
    restart = Restart(plan.snapshot.users.profile.name, options)
    status = run_app(plan, resume=resume, continue_latest=latest, reloader=restart)
    restart.exec_if_arranged()
    return status


class Restart:
    """Starts the chat again on the profile as it is now, for `/reload`.

    Create it before the boot, which changes `sys.executable`, PATH and stdout.
    """

    def __init__(self, profile: str, options: BootOptions) -> None:
        # The interpreter, its options, and the script or `-m dsh`.
        program = [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]
        self._words = [*program, "chat", f"--profile={profile}", *options.as_arguments()]
        self.has_reloaded = os.environ.pop(_RELOADED, None) is not None
        self._environment, self._directory, self._stdout = dict(os.environ), os.getcwd(), os.dup(1)
        self._arranged: list[str] | None = None

    async def arrange(self, session: str | None, model: str | None) -> None:
        """Prepare the restart. Raise if a trial in another process shows that it would fail."""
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

    def exec_if_arranged(self) -> None:
        """Replace this process with the new chat."""
        if self._arranged:
            atexit._run_exitfuncs()
            signal.alarm(0)  # the exit deadline would otherwise kill the new program
            os.dup2(self._stdout, 1)
            os.chdir(self._directory)
            os.execve(self._arranged[0], self._arranged, self._environment | {_RELOADED: "1"})


def _check_boot(plan: Plan) -> None:
    """Run a trial boot. Raise if a row fails, or if no adapter serves the chosen model."""
    trial = run_trial(plan, TrialOptions())
    if trial.faults:
        raise boot_error(plan.snapshot, trial.faults[0])
    route, _ = plan.model() or (None, None)
    if route not in trial.facts.served_routes and not trial.may_hide_routes:
        raise DshError(f"no adapter would serve the route {route!r}")
