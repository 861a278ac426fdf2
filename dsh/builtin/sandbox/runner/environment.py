"""The environment variables that a command gets."""

import os
import re
import sys
from collections.abc import Collection
from pathlib import Path

from dsh import secret_variables
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.shared.paths import entries

# Git's maintenance would detach, and be killed half done when the command ends.
_GIT_STAYS = "'gc.autoDetach=false' 'maintenance.autoDetach=false'"
_MOST_LOOKED_AT = 200


def withheld_variables(passed: Collection[str], confined: bool) -> list[str]:
    """Return the variables to unset: every secret if `confined`, else only dsh's plugins' keys."""
    secrets = secret_variables()
    names = {name for name, is_key in secrets.items() if is_key or confined} - {*passed}
    if any(name.startswith("GIT_CONFIG_") for name in names):  # git fails on half a setting
        names |= {name for name in os.environ if re.match("GIT_CONFIG_(COUNT|KEY_|VALUE_)", name)}
    return sorted(names)


def inherited_variables(passed: Collection[str], confined: bool) -> dict[str, str]:
    left_out = withheld_variables(passed, confined)
    given = {name: value for name, value in os.environ.items() if name not in left_out}
    if "PATH" in given:  # the programs that came with plugins are for plugins
        given["PATH"] = given["PATH"].removeprefix(f"{sys.prefix}/scripts{os.pathsep}")
    return given


def tool_variables(grant: Grant, cwd: Path, given: dict[str, str]) -> dict[str, str]:
    """Return settings for tools that fail if they cannot write outside the workspace."""
    # With no network, npm only reads its cache, so the user's own cache will do.
    caches = ["UV_CACHE_DIR", "GOCACHE", *["npm_config_cache"] * grant.network]
    variables = {name: str(grant.temp / f".{name.lower()}") for name in caches}
    variables["UV_LINK_MODE"] = "copy"  # a link to the cache would make the package read-only
    # After any edit of pyproject.toml, `uv run` builds the project again and installs it.
    is_linked = any(each.name == "site-packages" for each in grant.protected)
    can_sync = grant.network and grant.workspace and not is_linked
    if not can_sync and _has_environment(cwd):
        variables["UV_NO_SYNC"] = "1"
    if grant.git:
        earlier = given.get("GIT_CONFIG_PARAMETERS", "")
        variables["GIT_CONFIG_PARAMETERS"] = f"{earlier} {_GIT_STAYS}".strip()
    return variables


def _has_environment(cwd: Path) -> bool:
    """Whether a virtual environment is here, above or one level down. If not, uv may make one."""
    name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    near = [cwd, *cwd.parents, *entries(cwd)[:_MOST_LOOKED_AT]]
    return any(os.path.exists(f"{each / name}/pyvenv.cfg") for each in near)
