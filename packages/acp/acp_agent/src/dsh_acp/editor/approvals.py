"""Put a session's question to the editor. Whatever is not a clear yes is a no."""

from acp import Client, RequestError, schema
from pydantic import ValidationError

from dsh import printable


async def ask(editor: Client, session: str, call: schema.ToolCallUpdate, always: list[str]) -> str:
    """Ask the editor to approve a call. Returns `once`, `always`, or `no` for any unclear reply."""
    scope = printable(f"Always in this session: {'; '.join(always)}")
    options = [
        schema.PermissionOption(option_id="once", name="Allow once", kind="allow_once"),
        schema.PermissionOption(option_id="always", name=scope, kind="allow_always"),
        schema.PermissionOption(option_id="no", name="Deny", kind="reject_once"),
    ]
    try:
        reply = await editor.request_permission(session_id=session, tool_call=call, options=options)
    except (ConnectionError, RequestError, ValidationError):
        return "no"
    match reply.outcome:
        case schema.AllowedOutcome(option_id="once" | "always" as choice):
            return choice
    return "no"
