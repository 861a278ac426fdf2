"""Run one package's command inside the profile, booting the rows only if it asks for them."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, redirect_stdout
from typing import Any, NoReturn

import click

from dsh.cli.boot.launch import leave_within
from dsh.cli.boot.plan import as_words, plan_run
from dsh.cli.common import Command
from dsh.cli.menu import offers_of
from dsh.cli.options import boot_options
from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.kernel.events import resolved
from dsh.core.kernel.importing import load_target
from dsh.core.relaunching import RELAUNCH, Relaunch
from dsh.core.with_profile import IN_PROFILE
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.run import booted, enter
from dsh.profiles.home import Profile

EXIT_SECONDS = 3


@click.command(cls=Command)
@boot_options
@click.argument("name")
@click.argument("args", nargs=-1)
def plugin_command(name: str, args: tuple[str, ...], **boot: Any) -> None:
    """What `dsh NAME ARGS` comes to, where NAME is a package's command."""
    run_command(plan_run(**boot), name, args, as_words(boot))


def run_command(plan: Plan, name: str, args: Sequence[str], options: Sequence[str]) -> NoReturn:
    if (offer := offers_of(plan.snapshot).get(name)) is None:
        hint = 'quote a task: dsh "fix the test"' if plan.snapshot.tried else "leave out --safe"
        raise DshError(f"there is no command {name!r} here", hint)
    own = (row.id for row in plan.rows.values() if row.touches[0].layer.package == offer.package)
    rows, status = _Rows(plan, next(own, offer.package)), 1
    IN_PROFILE.set(rows.call)
    RELAUNCH.set(_relaunch(plan.snapshot.profile, options))
    with redirect_stdout(sys.stderr):  # this runs the packages' .pth files
        enter(plan.snapshot)
    try:
        with redirect_stdout(sys.stderr):
            command = load_target(offer.target)
        if not isinstance(command, click.Command):
            raise TypeError(f"{offer.target} is not a click command")
        command.main(args, prog_name=f"dsh {name}")
    except SystemExit as ending:  # which is how every click command ends
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise
    except DshError:
        raise
    except Exception as error:
        cause = Failure.of(error).describe(plan.snapshot.packages())
        hint = f"tell the author of {offer.package}; --verbose shows the traceback"
        raise DshError(f"`dsh {name}` failed: {cause}", hint) from error
    finally:
        rows.close()
        leave_within(EXIT_SECONDS, status)


def _relaunch(profile: Profile, options: Sequence[str]) -> Relaunch:
    # -P, or Python would import from the directory that it is started in: somebody's repository.
    program = [sys.executable, "-P", "-m", "dsh", f"--profile={profile.name}"]
    return Relaunch(program, options, {**os.environ, "DSH_HOME": str(profile.home.absolute())})


class _Rows:
    """Booted at the first `@with_profile`, and kept until the command ends."""

    def __init__(self, plan: Plan, row: str) -> None:
        self._boot, self._loop, self._stack = booted(plan, row), asyncio.Runner(), AsyncExitStack()
        self._ctx: Context | None = None

    def call(self, function: Callable[[Context], Any]) -> Any:
        if self._ctx is None:
            with redirect_stdout(sys.stderr):  # what plugins print is no part of the result
                self._ctx = self._loop.run(self._stack.enter_async_context(self._boot))
        result = function(self._ctx)
        return self._loop.run(resolved(result)) if inspect.isawaitable(result) else result

    def close(self) -> None:
        with self._loop, redirect_stdout(sys.stderr):
            self._loop.run(self._stack.aclose())
