"""`dsh mcp`: list the profile's servers, and sign in to remote ones."""

import json
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import click
from mcp.client.oauth import OAuthError

from dsh import Context, DshError, redact, show, with_profile, without_passwords
from dsh_mcp_client import AFRESH, LISTED, Entry
from dsh_mcp_client.record import forget_records
from dsh_mcp_client.remote import Remote
from dsh_mcp_client.remote.login import sign_in
from dsh_mcp_client.remote.oauth import stored_logins, user_auth, without_sdk_advice

P = ParamSpec("P")

_STATES = {"authorized": "signed in", "expired": "expired", "not_authorized": "not signed in"}


def _with_entries(function: Callable[Concatenate[Context, P], Any]) -> Callable[P, Any]:
    """Boot the profile so that each row adds its servers to `LISTED`, and starts none."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        LISTED.set([])
        return with_profile(function)(*args, **kwargs)

    return run


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def mcp() -> None:
    """List the profile's MCP servers, and sign in to remote ones."""


@mcp.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_with_entries
def list_(ctx: Context, as_json: bool) -> None:
    """List the servers. None is started or contacted."""
    records = redact([_record(each) for each in LISTED.get()])
    if as_json:
        show(json.dumps(records, indent=2), sys.stdout)
    elif not records:
        show("No MCP servers")
    else:
        rows = [[key.upper() for key in records[0]], *(each.values() for each in records)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            show("  ".join(map(str.ljust, row, widths)).rstrip(), sys.stdout)


@mcp.command()
def refresh() -> None:
    """Start each server now, and record its tools anew."""

    @with_profile
    def count(ctx: Context) -> None:
        tools = sum(name.startswith("mcp__") for name in ctx.tools.owners())
        show(f"The MCP servers have {tools} tool{'s' * (tools != 1)} in this workspace")

    AFRESH.set(True)
    count()


@mcp.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address to sign in at.")
@click.option("--scope", "scopes", multiple=True, help="Ask for this scope too.")
@_with_entries
async def login(ctx: Context, server: str, no_browser: bool, scopes: tuple[str, ...]) -> None:
    """Sign in to a remote server with OAuth."""
    entry = _find(ctx, server)
    remote = Remote(*entry)
    try:
        if entry.config.url is None:
            raise DshError("it runs on this machine", "give it a key: dsh keys set NAME")
        if own := remote.own_login():
            raise DshError(f"it is sent {own}", "to use OAuth, take that out of its entry")
        setter = ctx.command(f"config set {entry.ctx.row} 'servers.{entry.name}")
        await sign_in(remote.auth_for_sign_in(), scopes, not no_browser, setter)
    except (DshError, OAuthError) as error:
        cause, hint = without_sdk_advice(error), getattr(error, "hint", None)
        raise DshError(f"cannot sign in to {entry.name}: {cause}", hint) from None
    forget_records(entry.ctx)  # a server may list more tools to a user that it knows
    show(f"Signed in to {entry.name}")


@mcp.command()
@click.argument("server")
@_with_entries
async def logout(ctx: Context, server: str) -> None:
    """Forget a server's tokens, and have them revoked."""
    # A server may have been removed, or have moved, since the sign-in.
    name = server if stored_logins(ctx.home, server) else _find(ctx, server).name
    if not (addresses := stored_logins(ctx.home, name)):
        show(f"You are not signed in to {name}")
    for url in addresses:
        is_revoked = await user_auth(ctx.home, name, url).delete_tokens()
        rest = "" if is_revoked else ". It did not revoke the tokens; you can do that on its site"
        show(redact(f"Signed out of {name} at {url}{rest}"))


def _find(ctx: Context, name: str) -> Entry:
    """Find a server by its name. A plugin's `PLUGIN_SERVER` also goes by either part alone."""
    entries = LISTED.get()
    found = [each for each in entries if each.name == name]
    found = found or [each for each in entries if each.ctx.row == f"mcp:{name}"]
    found = found or [x for x in entries if x.config.plugin_root and x.name.endswith(f"_{name}")]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(f"{each.name} on the row {each.ctx.row}" for each in found)
        raise DshError(f"{name!r} may mean {names}", "give a name that only one server has")
    raise DshError(f"there is no MCP server {name!r}", f"see them: {ctx.command('mcp list')}")


def _record(entry: Entry) -> dict[str, str]:
    config = entry.config
    target = config.url or " ".join([config.command or "", *config.args])
    return {
        "name": entry.name,
        "row": entry.ctx.row,
        "state": _state(entry),
        "server": without_passwords(" ".join(target.split())),
    }


def _state(entry: Entry) -> str:
    if entry.config.disabled or entry.config.url is None:
        return "disabled" if entry.config.disabled else "local"
    remote = Remote(*entry)
    try:
        if own := remote.own_login():
            return f"uses {own}"
        stored = remote.stored_login()
    except DshError as error:
        return error.message
    return _STATES[stored.status.state if stored else "not_authorized"]
