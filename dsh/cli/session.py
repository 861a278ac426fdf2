"""`dsh session`."""

from typing import Literal

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.transcript import transcript_line
from dsh.cli.undoing import rewind
from dsh.core.session import catalog
from dsh.core.session.format import Reader
from dsh.core.terminal import local_time, show


@click.command("list", cls=Command)
@common.json_option
def list_(as_json: bool) -> None:
    """List the sessions, the newest first."""

    records = []
    for found in catalog.summaries(common.home() / "sessions"):
        opening = found.task.strip().partition("\n\n")[0]  # a skill's text follows its command
        task = found.task if as_json else " ".join(opening.split())[:60]
        records.append({**found._asdict(), "updated": local_time(found.updated), "task": task})
    common.listing(records, as_json, "No sessions yet")


@click.command("show", cls=Command)
@click.argument("session_id", metavar="ID")
@click.option("--json", "as_json", is_flag=True, help="Print every event, one a line.")
def show_(session_id: str, as_json: bool) -> None:
    """Print a session's conversation."""
    path = catalog.find(common.home() / "sessions", session_id)
    with open(path, "rb") as file:
        for event in Reader(file, path):
            if line := event.to_json(path.stem) if as_json else transcript_line(event):
                common.out(line)


@click.command(cls=Command)
@click.argument("session_id", metavar="[ID]", required=False)
@click.option("--force", is_flag=True, help="Also put back files that were changed since.")
def undo(session_id: str | None, force: bool) -> None:
    """Put back the files that the last turn changed. Repeat it to go further back.

    With no ID, that is the last turn of any session in this directory.
    """
    _rewind("undo", session_id, force)


@click.command(cls=Command)
@click.argument("session_id", metavar="[ID]", required=False)
@click.option("--force", is_flag=True, help="Also replace files that were changed since.")
def redo(session_id: str | None, force: bool) -> None:
    """Take back the last undo. Repeat it to go further forward.

    With no ID, that is the last undo of any session in this directory.
    """
    _rewind("redo", session_id, force)


def _rewind(verb: Literal["undo", "redo"], session_id: str | None, force: bool) -> None:
    home = common.home()
    if session_id is not None:
        session_id = catalog.find(home / "sessions", session_id).stem
    files, notes = rewind(verb, home, session_id, force)
    if files:
        common.out("\n".join(files))
    show("\n".join(notes))
