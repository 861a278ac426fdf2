"""What an editor can offer its user: a way to store a key, and pickers for the mode and model."""

from collections.abc import Mapping
from typing import Any

from acp import schema

from dsh import Relaunch

SETUP, STORED_KEY = "setup", "stored-key"
"""The ids of the authentication methods."""


def auth_method(dsh: Relaunch, client: schema.ClientCapabilities | None) -> Any:
    """Offer `dsh setup` in a terminal. The protocol allows that only if the editor can open one."""
    client = client or schema.ClientCapabilities()
    reads_meta = (client.field_meta or {}).get("terminal-auth") is True
    if not (reads_meta or (client.auth and client.auth.terminal)):
        about = "Run `dsh setup` in a terminal, then choose this"
        return schema.AuthMethodAgent(id=STORED_KEY, name="Use a stored key", description=about)
    # Before the protocol had `args`, editors took a whole command from `_meta`. Some still do.
    program, *words = [*dsh.program, SETUP]
    home = {"DSH_HOME": dsh.env["DSH_HOME"]}
    command = {"command": program, "args": words, "env": home, "label": "dsh setup"}
    return schema.TerminalAuthMethod(
        id=SETUP,
        name="Set up dsh",
        description="Choose a provider and a model, and store the key",
        # The protocol appends these to `dsh acp`, and its registry puts them in the place of `acp`.
        args=[SETUP],
        field_meta={"terminal-auth": command} if reads_meta else None,
    )


def pickers(modes: schema.SessionModeState | None, state: Mapping[str, Any]) -> list[Any]:
    """Return the config options. The mode is one, since an editor then ignores `modes`."""
    models = [(name, name, about) for name, about in state["models"].items()]
    found = [_picker("model", state["model"], models)]
    if modes:
        choices = [(x.id, x.name, x.description) for x in modes.available_modes]
        found.insert(0, _picker("mode", modes.current_mode_id, choices))
    return found


def _picker(
    id: str, current: str, choices: list[tuple[str, str, str | None]]
) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(value=value, name=name, description=about)
        for value, name, about in choices
    ]
    return schema.SessionConfigOptionSelect(
        id=id, name=id.capitalize(), category=id, current_value=current, options=options
    )
