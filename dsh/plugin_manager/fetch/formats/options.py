"""Read the settings that a plugin asks its user for. Each is kept in a variable or a stored key."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsh.plugin_manager.fetch.formats.description import Omission, Option
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.formats.servers import is_text

# Every plugin with an OAuth client uses these names, and one service must not get another's secret.
_SHARED_NAMES = ("CLIENT_ID", "CLIENT_SECRET")


def read_options(manifest: Mapping[str, Any], field: str) -> tuple[list[Option], list[Omission]]:
    """Read Claude Code's `userConfig`, Cursor's `variables` or Gemini's `settings`."""
    found, left_out = [], []
    for key, about in _entries(field, manifest.get(field) if field else None):
        has_prefix = field == "userConfig" or key in _SHARED_NAMES
        pattern = r"[\w-]+" if has_prefix else r"[A-Za-z_]\w*"
        if not (is_text(key) and re.fullmatch(pattern, key, re.ASCII) and isinstance(about, dict)):
            what = f"the setting {key!r}" if key else f"a setting in `{field}`"
            left_out.append(Omission(what, "it must be an object, named as a variable is"))
            continue
        default = about.get("default", None if about.get("required") else "")
        if not (default is None or is_text(default)):
            default = json.dumps(default)
        variable = prefixed(key, manifest) if has_prefix else key
        # Cursor marks no variable as a secret, and most are tokens.
        is_secret = bool(about.get("sensitive", field == "variables"))
        found.append(Option(key, variable, default, is_secret))
    return found, left_out


def prefixed(key: str, manifest: Mapping[str, Any]) -> str:
    """Return the variable `PLUGIN_KEY`."""
    plugin, name = (
        re.sub(r"[^A-Z0-9]", "_", one_line(x).upper()) for x in (manifest.get("name"), key)
    )
    name = name if name.startswith(plugin) else f"{plugin}_{name}"
    return f"_{name}" if name[0].isdigit() else name


def _entries(field: str, value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each setting's key and its fields, as `userConfig` spells them."""
    if field == "settings" and isinstance(value, list):
        yield from ((x.get("envVar") if isinstance(x, dict) else "", x) for x in value)
    elif field == "userConfig" and isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, dict) and isinstance(table := value.get("properties"), dict):
        required = value["required"] if isinstance(value.get("required"), list) else []
        for key, about in table.items():
            yield key, about | {"required": key in required} if isinstance(about, dict) else about
    elif value and value != {"type": "object"}:
        yield "", value
