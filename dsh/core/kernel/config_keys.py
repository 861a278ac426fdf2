"""The spelling of config keys, and the error for an invalid config."""

import re

from dsh.core.errors import DshError


class ConfigError(DshError):
    """A row's config does not fit. Values stay out of the message: they may be secrets."""

    def __init__(self, message: str, missing: tuple[str, ...] = ()) -> None:
        super().__init__(f"invalid config: {message}")
        self.missing = missing


def camel(name: str) -> str:
    return re.sub(r"_([a-z0-9])", lambda match: match[1].upper(), name)


def folded(key: str) -> str:
    return key.replace("_", "").lower()
