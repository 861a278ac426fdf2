"""Run a command that a package adds. The rows boot only if the command asks for them."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, redirect_stdout
from typing import Any, NoReturn

import click

from dsh.cli.boot.launch import EXIT_SECONDS, exit_within
from dsh.cli.boot.plan import BootOptions, plan_boot
from dsh.cli.common import Command
from dsh.cli.menu import plugin_commands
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


@click.command(cls=Command)
@boot_options
@click.argument("name")
@click.argument("args", nargs=-1)
def plugin_command(name: str, args: tuple[str, ...], **boot: Any) -> None:
    """Handle `dsh NAME ARGS`, where NAME is a package's command."""
    options = BootOptions(**boot)
    run_command(plan_boot(options), name, args, options)


def run_command(plan: Plan, name: str, args: Sequence[str], options: BootOptions) -> NoReturn:
    if (entry := plugin_commands(plan.snapshot).get(name)) is None:
        hint = 'quote a task: dsh "fix the test"' if options.specs else "leave out --safe"
        raise DshError(f"there is no command {name!r} here", hint)
    # The command gets the `ctx.data` of its package's first row.
    own = (row.id for row in plan.rows.values() if row.touches[0].layer.package == entry.package)
    rows, status = _LazyBoot(plan, next(own, entry.package)), 1
    IN_PROFILE.set(rows.call)
    RELAUNCH.set(_relaunch(plan.snapshot.users.profile, options.as_arguments()))
    with redirect_stdout(sys.stderr):  # this runs the packages' .pth files
        enter(plan.snapshot)
    try:
        with redirect_stdout(sys.stderr):
            command = load_target(entry.target)
        if not isinstance(command, click.Command):
            raise TypeError(f"{entry.target} is not a click command")
        command.main(args, prog_name=f"dsh {name}")
    except SystemExit as ending:  # every click command ends with SystemExit
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise
    except DshError:
        raise
    except Exception as error:
        cause = Failure.of(error).describe(plan.packages())
        hint = f"tell the author of {entry.package}; --verbose shows the traceback"
        raise DshError(f"`dsh {name}` failed: {cause}", hint) from error
    finally:
        rows.close()
        exit_within(EXIT_SECONDS, status)


def _relaunch(profile: Profile, options: Sequence[str]) -> Relaunch:
    # Without -P, Python would import from the current directory, which may be anyone's repository.
    program = [sys.executable, "-P", "-m", "dsh", f"--profile={profile.name}"]
    return Relaunch(program, options, {**os.environ, "DSH_HOME": str(profile.home.absolute())})


class _LazyBoot:
    """Boots the rows at the first `@with_profile` call, and keeps them until the command ends."""

    def __init__(self, plan: Plan, row: str) -> None:
        self._boot, self._loop, self._stack = booted(plan, row), asyncio.Runner(), AsyncExitStack()
        self._ctx: Context | None = None

    def call(self, function: Callable[[Context], Any]) -> Any:
        if self._ctx is None:
            with redirect_stdout(sys.stderr):  # keep what plugins print out of the result
                self._ctx = self._loop.run(self._stack.enter_async_context(self._boot))
        result = function(self._ctx)
        return self._loop.run(resolved(result)) if inspect.isawaitable(result) else result

    def close(self) -> None:
        with self._loop, redirect_stdout(sys.stderr):
            self._loop.run(self._stack.aclose())
