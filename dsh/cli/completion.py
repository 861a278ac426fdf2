"""`dsh completion`."""

import click
from click.shell_completion import get_completion_class

from dsh.cli import common
from dsh.cli.common import Command


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's script for tab completion.

    In ~/.bashrc: eval "$(dsh completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind is not None
    root = click.get_current_context().find_root().command
    common.out(kind(root, {}, "dsh", "_DSH_COMPLETE").source())
