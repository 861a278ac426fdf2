"""`dsh keys`."""

import os
import re
import sys

import click

from dsh.cli import common
from dsh.cli.common import Command, Usage
from dsh.cli.options import json_option
from dsh.core.errors import DshError
from dsh.core.keys import KeyStore


@click.command("set", context_settings={"allow_extra_args": True}, cls=Command)
@click.argument("name")
def set_(name: str) -> None:
    """Store a key, from a hidden prompt or standard input."""
    # Neither message repeats what was typed, which may be the key itself.
    usage = "run `dsh keys set DEEPSEEK_API_KEY`, then paste the key or pipe it in"
    if click.get_current_context().args or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise Usage("this takes only a name, spelled like a variable's", usage)
    store_key(name, checked_key(typed_key(name), usage))


def typed_key(question: str) -> str:
    """Read from a hidden prompt or, with no terminal, from standard input."""
    if sys.stdin.isatty():
        return str(click.prompt(question, "", show_default=False, hide_input=True, err=True))
    return sys.stdin.read(65536)


def checked_key(typed: str, hint: str) -> str:
    value = typed.removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[!-~]{1,16384}", value):
        raise Usage("a key is one word of printable ASCII, and this is not", hint)
    return value


def store_key(name: str, value: str) -> None:
    home = common.home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    KeyStore(home).put(name, value)
    click.echo(f"Stored {name}", err=True)


@click.command("list", cls=Command)
@json_option
def list_(as_json: bool) -> None:
    """List the names of the stored keys."""
    names = sorted(KeyStore(common.home()).read())
    records = [
        {"name": name, "overridden": bool(os.environ.get(name, "").strip())} for name in names
    ]
    common.listing(records, as_json, "No stored keys")


@click.command(cls=Command)
@click.argument("name")
def remove(name: str) -> None:
    """Forget a stored key."""
    store = KeyStore(common.home())
    if name not in store.read():
        raise DshError("no stored key has that name", "see the names: dsh keys list")
    store.put(name, None)
    click.echo(f"Removed {name}", err=True)
