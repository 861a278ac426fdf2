"""Find what must not leave this machine in a patch: secrets, and absolute paths."""

from __future__ import annotations

import os
import re
from pathlib import Path

from dsh.core.secrets import in_config, in_settings
from dsh.profiles.patches.yaml_reader import Env

SECRET, ABSOLUTE = "looks like a secret", "holds an absolute path"
_PATH = r"(?:^|=|file://)(/[^/\s]+)"


def as_written(value: object) -> object:
    """A config with each `!env` replaced by its default, which is all of it that a file holds."""
    if isinstance(value, Env):
        return as_written(value.default[0]) if value.default else None
    if isinstance(value, dict):
        return {key: as_written(each) for key, each in value.items()}
    return [as_written(each) for each in value] if isinstance(value, list) else value


def problem_in_value(keys: list[str], value: str) -> str | None:
    if any(in_config(value, tuple(keys))):
        return SECRET
    if any(os.path.isdir(top) for top in re.findall(_PATH, value)):  # /v1/chat is no path
        return ABSOLUTE
    return problem_in_text(value)


def problem_in_text(text: str) -> str | None:
    if any(in_settings(text)):
        return SECRET
    return ABSOLUTE if re.search(rf"(?<![\w/:.]){re.escape(str(Path.home()))}/\w", text) else None
