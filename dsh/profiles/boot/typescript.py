"""The words for a plugin that was written for the TypeScript dsh."""

import re
from collections.abc import Collection

from dsh.core.errors import DshError
from dsh.profiles.host.host import Host


def is_npm_name(name: str) -> bool:
    return re.fullmatch(r"@[\w.-]+/[\w./-]+", name) is not None and not name.endswith(".py")


def not_python(name: str, host: Host, plugins: Collection[str]) -> DshError:
    """The error for a row that names an npm package, with our plugin of that name if we have it."""
    package = name.split("/")[1]
    plugin = package.removeprefix("dsh-")
    hint = "look for a Python port of it, or write one: dsh plugin new NAME"
    if plugin in plugins:
        hint = f"this dsh has its own: write `name: {plugin}`"
    elif package in host.first_party:
        hint = f"this dsh has its own: run `dsh plugin add {package}`, and write `name: {plugin}`"
    return DshError(f"{name} is a TypeScript plugin from npm, and this dsh runs Python ones", hint)
