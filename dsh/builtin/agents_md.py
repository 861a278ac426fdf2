"""`agents-md`: the workspace's AGENTS.md joins the system prompt, as it is when a turn starts."""

import os
from pathlib import Path

from dsh import Context, warn
from dsh.builtin.files.disk import open_regular
from dsh.builtin.permissions.stores import Stores
from dsh.builtin.sandbox.paths import within

inject = ["prompt"]

MAX_BYTES = 64 * 1024


def apply(ctx: Context) -> None:
    ctx.prompt.add("agents-md", lambda: _section(ctx))


def _section(ctx: Context) -> str:
    named = ctx.workspace / "AGENTS.md"
    if not os.path.lexists(named):
        return ""
    path = Path(os.path.realpath(named))
    # Or a cloned repository could have any of the user's files sent to the model.
    permissions = ctx.get("permissions")
    stores = permissions.stores if permissions else Stores(ctx.home, ctx.workspace, (), ())
    if not within(path, ctx.workspace) or (path != named and stores.hides(path)):
        warn(f"{named} is left out: it links to {path}", "copy the text into the workspace")
        return ""
    try:
        with open_regular(path) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        warn(f"{named} is left out: {error.strerror}")
        return ""
    if b"\0" in data:
        warn(f"{named} is left out: it is not UTF-8 text", "save it as UTF-8")
        return ""
    text = data[:MAX_BYTES].decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
    if len(data) > MAX_BYTES:
        warn(f"only the first {MAX_BYTES >> 10} KiB of {named} are used", "shorten it")
        text += "\n[cut: read AGENTS.md for the rest]"
    return text and f"The project's instructions, from AGENTS.md:\n\n{text}"
