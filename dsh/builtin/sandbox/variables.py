"""Which of the user's variables a command gets."""

import os
import re
import sys
from collections.abc import Collection

from dsh import secret_variables


def withheld(passed: Collection[str], confined: bool) -> list[str]:
    """From a confined command, every secret; from any other, the keys that dsh's plugins use."""
    secrets = secret_variables()
    names = {name for name, is_key in secrets.items() if is_key or confined} - {*passed}
    if any(name.startswith("GIT_CONFIG_") for name in names):  # git fails on half a setting
        names |= {name for name in os.environ if re.match("GIT_CONFIG_(COUNT|KEY_|VALUE_)", name)}
    return sorted(names)


def environment(passed: Collection[str], confined: bool) -> dict[str, str]:
    left_out = withheld(passed, confined)
    given = {name: value for name, value in os.environ.items() if name not in left_out}
    if "PATH" in given:  # the programs that came with plugins are for plugins
        given["PATH"] = given["PATH"].removeprefix(f"{sys.prefix}/scripts{os.pathsep}")
    return given
