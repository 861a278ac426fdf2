"""The command `dsh acp`."""

import asyncio
import os
import stat
from pathlib import Path

import click

from dsh import DshError, relaunch
from dsh_acp import MODES


def _model(ctx: click.Context, param: object, text: str | None) -> str | None:
    if text is not None and not all(text.strip().partition("/")):
        raise click.BadParameter("write PROVIDER/MODEL, such as deepseek-official/deepseek-flash")
    return text


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--patch",
    "patches",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Apply a patch file on top.",
)
@click.option("--model", metavar="PROVIDER/MODEL", callback=_model, help="The sessions' model.")
@click.option("--permission", type=click.Choice(MODES), help="The mode that sessions start in.")
@click.argument("setup", type=click.Choice(["setup"]), metavar="[setup]", required=False)
def acp(
    patches: tuple[Path, ...], model: str | None, permission: str | None, setup: str | None
) -> None:
    """Be an editor's agent: speak the Agent Client Protocol on standard input and output.

    Like every command of dsh, it also takes --profile NAME and --verbose. An editor appends
    `setup` to run `dsh setup` in a terminal.
    """
    dsh = relaunch()
    if setup:
        os.execve(dsh.program[0], [*dsh.program, setup], dsh.env)
    kinds = (os.fstat(descriptor).st_mode for descriptor in (0, 1))
    if not all(stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind) for kind in kinds):
        raise DshError(
            "dsh acp is for an editor to start, with pipes as its input and output",
            "name it as a custom agent in the editor's settings; in a terminal, use `dsh chat`",
        )
    options = [*dsh.options, *(f"--patch={each.absolute()}" for each in patches)]
    options += [f"--model={model}"] if model else []
    options += [f"--permission={permission}"] if permission else []

    from dsh_acp.editor.agent import serve  # the SDK is slow to import

    asyncio.run(serve(dsh._replace(options=options)))
