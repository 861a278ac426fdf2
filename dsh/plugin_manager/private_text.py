"""Find what must not leave this machine in a patch: secrets, and absolute paths."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dsh.core.secrets import looks_secret
from dsh.profiles.yaml_reader import Env

SECRET, ABSOLUTE = "looks like a secret", "holds an absolute path"
# `tokenUrl` and `apiKeyEnv` are about a secret, and are not one.
_ABOUT = r"(?i)(env|var|ur[il]|endpoint|file|path|dir|name|type|method|limit|budget|count)s?$"
# A key may be one to sort by, and `auth` may name a method. What they hold decides.
_VAGUE = r"(?i)(?<!api)(?<!api[_-])(keys?|auth)$"
_WORD = r"[a-z_-]{1,15}"
_VALUE = r"""["']?([^\s"'&;,}\]]{1,64}+)"""
# Values are matched by looking ahead, since one may hold the next pair.
_PAIRS = (
    rf"(?<![\w.-])([\w.-]+)\s?=\s?(?={_VALUE})",  # a query, a connection string, an option
    rf"(?<![\w-])--([\w-]+)\s+(?!-)(?={_VALUE})",
    rf"""(?<![\w.-])([\w.-]+)["']?:\s*(?={_VALUE}(?!\s+\w))""",  # a header or YAML, but no prose
)
_TOKEN = (
    r"\bBearer\s+[\w.~+/=-]*[0-9A-Z]|\bBasic\s+[\w+/]{12,}|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|\b(sk|glpat|xox[abp])-[\w-]{16,}|\b(gh[opsu]|github_pat|hf)_\w{16,}"
)
_PATH = r"(?:^|=|file://)(/[^/\s]+)"


def config_values(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[list[str], str]]:
    """Each text and number in a config, with the keys and the `--option` that lead to it."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from config_values(each, (*keys, name))
    elif isinstance(value, list | Env):
        flag: tuple[str, ...] = ()
        for each in value.default if isinstance(value, Env) else value:
            yield from config_values(each, (*keys, *flag))
            flag = (each,) if isinstance(each, str) and re.fullmatch(r"--[\w-]+", each) else ()
    elif value not in (None, "") and not isinstance(value, bool):
        yield list(keys), str(value)


def problem_in_value(keys: list[str], value: str) -> str | None:
    # All that lies under `credentials` is taken for secret, unless its own key says otherwise.
    suspects = [] if re.search(_ABOUT, keys[-1]) else keys
    if any(_is_secret(key, value) for key in suspects):
        return SECRET
    if any(os.path.isdir(top) for top in re.findall(_PATH, value)):  # /v1/chat is no path
        return ABSOLUTE
    return problem_in_text(value)


def problem_in_text(text: str) -> str | None:
    pairs = (match.group(1, 2) for pattern in _PAIRS for match in re.finditer(pattern, text))
    if looks_secret("", text) or re.search(_TOKEN, text) or any(_is_secret(*p) for p in pairs):
        return SECRET
    return ABSOLUTE if re.search(rf"(?<![\w/:.]){re.escape(str(Path.home()))}/\w", text) else None


def _is_secret(name: str, value: str) -> bool:
    is_placeholder = value.startswith(("$", "<", "!env"))
    if is_placeholder or not looks_secret(name) or re.search(_ABOUT, name):
        return False
    is_vague = re.search(_VAGUE, name) and not looks_secret(re.sub(_VAGUE, "", name))
    return not (is_vague and re.fullmatch(_WORD, value))
