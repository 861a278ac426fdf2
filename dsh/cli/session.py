"""`dsh session`."""

import asyncio
import json
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, NoReturn

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option
from dsh.core.context import new_kernel
from dsh.core.kernel.state import Entry, Surroundings
from dsh.core.session import catalog
from dsh.core.session.format import Event, Reader
from dsh.core.terminal import local_time, show
from dsh.profiles.host import load_host


@click.command("list", cls=Command)
@json_option
def list_(as_json: bool) -> None:
    """List the sessions, the newest first."""
    records = []
    for found in catalog.summaries(common.home() / "sessions"):
        opening = found.task.strip().partition("\n\n")[0]  # leave out a skill's text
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
            if line := event.to_json(path.stem) if as_json else _transcript_line(event):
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
    """Undo or redo with only the two plugins that it takes, so that a broken profile is no bar."""
    home = common.home()
    if session_id is not None:
        session_id = catalog.find(home / "sessions", session_id).stem
    targets = load_host(home).dsh.plugins
    names = ("sessions", "dsh-checkpoints")
    entries = [Entry(name, name, partial(resolve_name, targets[name]), {}) for name in names]

    def fail(entry: Entry, error: BaseException) -> NoReturn:
        raise error

    async def run() -> None:
        kernel = new_kernel(Surroundings(home, Path.cwd()))
        try:
            await kernel.mount(entries, fail)
            files, notes = getattr(kernel.ctx.get("checkpoints"), verb)(session_id, force)
        finally:
            await kernel.dispose()
        if files:
            common.out("\n".join(files))
        show("\n".join(notes))

    asyncio.run(run())


def _transcript_line(event: Event) -> str | None:
    """Format an event for people. Return None if it has nothing to show."""
    data = event.data
    match event.type:
        case "assistant/chunk" | "step/start" | "step/end":
            return None
        case "user/message" | "assistant/message":
            text = _text(data["content"])
        case "request/header":
            text = f"{data['provider']}/{data['model']}"
        case "tool/call" | "inner/call":
            text = f"{data['name']} {data['arguments']}"
        case "tool/result" | "inner/result":
            text = _text(data["content"]) or "(empty)"
        case "session/replace":
            said = (f"{each['role']}: {_text(each['content'])}" for each in data["messages"])
            text = "\n".join([f"messages {data['start']} up to {data['end']} give way to:", *said])
        case "turn/end":
            reason = data["reason"]
            text = ": ".join(
                filter(None, [reason["kind"], reason.get("failure", {}).get("message")])
            )
        case _:
            text = json.dumps(data, ensure_ascii=False)
    indented = text.rstrip().replace("\n", "\n" + " " * 24)
    return f"{event.seq:>4}  {event.type:<17} {indented}" if text else None


def _text(content: Any) -> str:
    return "\n".join(
        block.get("text", "(image)") for block in content if block["type"] in ("text", "image")
    )
