"""`dsh serve`: choose the rows and the tools, and hand stdio to the app that speaks MCP."""

import json
import os
from contextlib import suppress
from typing import Any, BinaryIO

import click

from dsh.cli.boot.guest import deployed_agents, is_in_project, only, sync_notice
from dsh.cli.boot.launch import run_app
from dsh.cli.boot.plan import BootOptions, plan_boot
from dsh.cli.common import Command
from dsh.cli.options import boot_options
from dsh.core.errors import DshError, did_you_mean
from dsh.core.redaction import redact
from dsh.core.terminal import warn
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.step import MountStep
from dsh.profiles.packages import HOST_NAME

_APP, _MCP_CLIENT = "dsh.builtin.apps.serve", "dsh-mcp-client"
_INTERNAL_ERROR = -32603


@click.command(cls=Command)
@boot_options
@click.option(
    "--approve",
    metavar="TOOL",
    multiple=True,
    help="Answer yes where a policy asks about this tool. Repeatable.",
)
@click.argument("server", required=False, default="")
def serve(server: str, approve: tuple[str, ...], **boot: Any) -> int:
    """Offer the plugins' tools, or one MCP server, to an MCP client over stdio."""
    # No plugin, and no child of one, may read the client's messages.
    stdin, stdout = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        plan, notice = plan_boot(BootOptions(**boot)), sync_notice()
        config: dict[str, Any] = {"approve": list(approve), "notice": notice}
        unneeded = _unneeded(plan)
        steps = [step for step in plan.steps.values() if step.id not in unneeded]
        if server:
            row, config["server"] = _find(plan, server, notice)
            steps.append(row)
            unneeded.remove(row.id)
        else:
            config["owners"] = _owners(steps)
        if stdin.isatty():
            warn("waiting for an MCP client's messages", "have an agent start this command")
        app = MountStep("app", _APP, HOST_NAME, "dsh serve", config, "dsh serve", None)
        return run_app(only(plan, [app, *steps], unneeded), stdin=stdin)
    except DshError as error:
        if not stdin.isatty():
            _refuse(error, stdin, stdout)
        raise


def _unneeded(plan: Plan) -> set[str]:
    """Return the rows to leave out. Any Python plugin may be a policy, or use one of dsh's rows."""
    return {
        row.id
        for row in plan.rows.values()
        if row.id == "app"
        or row.name in ("mcp-client", "dsh-skill-folder")
        # An agent runs a project's hooks itself, and a hook must not see one call twice.
        or (row.name == "hooks" and row.of_project and deployed_agents())
    } | {step.id for step in _server_rows(plan)}


def _owners(steps: list[MountStep]) -> list[str]:
    """In a project, every teammate is offered the same tools, unless a profile is named."""
    takes_all = not is_in_project() or "profile" in click.get_current_context().meta
    offered = (step for step in steps if takes_all or step.side == "project")
    return [step.owner for step in offered if step.package != HOST_NAME]


def _find(plan: Plan, name: str, notice: str) -> tuple[MountStep, str]:
    """Return a server's row and whole name. `PLUGIN_SERVER` also goes by either part alone."""
    rows = {
        server: step
        for step in _server_rows(plan)
        for server, entry in step.config["servers"].items()
        if not (isinstance(entry, dict) and entry.get("disabled"))
    }
    found = [name] if name in rows else [x for x in rows if rows[x].id == f"mcp:{name}"]
    found = found or [x for x in rows if rows[x].grantee and x.endswith(f"_{name}")]
    if len(found) == 1:
        return rows[found[0]], found[0]
    if found:
        raise DshError(f"{name!r} may mean {', '.join(found)}", "give one of those names")
    others = f"the servers are: {', '.join(rows)}" if rows else "add a plugin that has one"
    raise DshError(f"there is no MCP server {name!r}{did_you_mean(name, rows)}", notice or others)


def _server_rows(plan: Plan) -> list[MountStep]:
    rows = (step for step in plan.steps.values() if step.package == _MCP_CLIENT)
    return [step for step in rows if isinstance(step.config.get("servers"), dict)]


def _refuse(error: DshError, stdin: BinaryIO, stdout: int) -> None:
    """Answer the handshake with the error, since few clients show a server's stderr."""
    message = redact("; ".join(filter(None, [f"dsh: {error.message}", error.hint])))
    failure = {"code": _INTERNAL_ERROR, "message": message}
    for line in stdin:
        with suppress(ValueError, TypeError, KeyError, OSError):
            request = json.loads(line)
            reply = {"jsonrpc": "2.0", "id": request["id"], "error": failure}
            os.write(stdout, f"{json.dumps(reply)}\n".encode())
            if request["method"] != "server/discover":  # after which a client tries the handshake
                return
