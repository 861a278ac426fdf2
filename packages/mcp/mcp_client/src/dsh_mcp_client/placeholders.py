"""`${NAME}` and its relatives, as servers' own instructions and other clients write them."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from dsh import Context, DshError, looks_secret

if TYPE_CHECKING:
    from dsh_mcp_client.config import ServerConfig

_PLACEHOLDER = r"\$\{(env:|input:)?([A-Za-z_][\w-]*?)(?::-([^}]*))?\}"
_WORKSPACE = ("workspace", "workspaceFolder")


def variable(ctx: Context, name: str, default: str | None) -> str:
    """Return a variable from the environment, or else from the stored keys."""
    # `credentials.get` makes a value secret, which must not happen to a variable such as HOME.
    plain = None if looks_secret(name) else os.environ.get(name)
    value = plain or ctx.credentials.get(name) or default
    if value is None and name not in os.environ:
        raise DshError(f"{name} is not set", f"run `dsh keys set {name}`, or export it")
    return value or ""


def required_key(ctx: Context, name: str) -> str:
    if (key := ctx.credentials.get(name)) is None:
        raise DshError(f"there is no key {name}", f"run `dsh keys set {name}`, or export it")
    return key


def expand(ctx: Context, config: ServerConfig, text: str, is_argument: bool = False) -> str:
    """Expand placeholders in one pass: substituted values are not expanded again."""

    def value(match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        if kind == "input:":
            hint = "write ${NAME} in its place, and run `dsh keys set NAME`"
            raise DshError(f"dsh does not ask for values, as {match[0]} wants", hint)
        if name in _WORKSPACE and not kind:
            return str(ctx.workspace)
        # A program may expand its own arguments, as mcp-remote does to keep a key out of `ps`.
        if is_argument and not kind and name in (*config.env, *config.keys):
            return match[0]
        return variable(ctx, name, default)

    return re.sub(_PLACEHOLDER, value, text) if config.placeholders else text


def expand_arguments(ctx: Context, config: ServerConfig) -> list[str]:
    def argument(flag: str, text: str) -> str:
        if config.placeholders and re.fullmatch(r"-[a-z]?[ce]|--eval", flag) and " " in text:
            return text.replace("${workspace}", str(ctx.workspace))  # code, with its own variables
        return expand(ctx, config, text, is_argument=True)

    return list(map(argument, ["", *config.args], config.args))
