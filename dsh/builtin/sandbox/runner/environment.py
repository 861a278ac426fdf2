"""The environment variables, caches and settings that a command gets."""

import os
import re
import sys
import tempfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from dsh import Launch, secret_variables
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.protected.settings import FILES_BY_VARIABLE
from dsh.builtin.sandbox.protected.toolchains import places
from dsh.builtin.sandbox.runner.caches import PrivateCaches
from dsh.builtin.sandbox.runner.installs import PYTHON_INSTALL
from dsh.builtin.shared.paths import entries

# Git's maintenance would detach, and be killed half done when the command ends.
_GIT_STAYS = "'gc.autoDetach=false' 'maintenance.autoDetach=false'"
_MOST_LOOKED_AT = 200
# A hard link to a cache would make the package read-only to the next command.
_COPIES = {"UV_LINK_MODE": "copy", "CONDA_ALWAYS_COPY": "true", "MAMBA_ALWAYS_COPY": "true"}
_PNPM_COPIES = {f"{x}_config_package_import_method": "clone-or-copy" for x in ("npm", "pnpm")}
# A check for a new version would have dsh ask about a host that the command does not need.
_NO_UPDATE_CHECKS = {
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
}
_LISTS = ("GIT_CONFIG_PARAMETERS", "JAVA_TOOL_OPTIONS", "MAVEN_OPTS")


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


def with_tools(
    grant: Grant, command: Launch, backend: Backend, caches: PrivateCaches, may_download: bool
) -> tuple[Grant, dict[str, str]]:
    """Return a grant and an environment in which tools that write to the home still work."""
    text, can_mount = " ".join(command.argv), backend.mechanism == "mounts"
    near = [command.cwd, *command.cwd.parents, *entries(command.cwd)[:_MOST_LOOKED_AT]]

    def is_near(name: str) -> bool:
        return any(os.access(os.path.join(each, name), os.F_OK) for each in near)

    # npm warns about pnpm's variables, and Java prints its own, so other commands go without.
    uses_pnpm = "pnpm" in text or is_near("pnpm-lock.yaml")
    grant, ours = caches.added_to(grant, can_mount, may_download, uses_pnpm)
    ours["CONDA_REGISTER_ENVS"] = "false"  # the list of environments is in the home
    ours |= _COPIES | _NO_UPDATE_CHECKS | (_PNPM_COPIES if uses_pnpm else {})
    if re.search(r"\buv tool (?!run)", text):  # it is about the user's tools, unlike uvx
        del ours["UV_TOOL_DIR"], ours["UV_TOOL_BIN_DIR"]
    if re.search(r"\b(?:java|mvnw?|gradlew?|sbt)\s", f"{text} "):  # Java ignores $TMPDIR
        ours["JAVA_TOOL_OPTIONS"] = f'-Djava.io.tmpdir="{grant.temp}"'
    if " " in ours.get("MAVEN_OPTS", ""):  # Maven would split the path
        del ours["MAVEN_OPTS"]
    # After any edit of pyproject.toml, `uv run` builds the project again and installs it.
    may_sync = grant.workspace and (may_download or re.search(PYTHON_INSTALL, text))
    environment = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    if not may_sync and is_near(f"{environment}/pyvenv.cfg"):
        ours["UV_NO_SYNC"] = "1"
    if grant.git:
        ours["GIT_CONFIG_PARAMETERS"] = _GIT_STAYS
    if not can_mount:
        grant, copies = _with_copied_settings(grant)
        ours |= copies
    ours |= {x: f"{command.env.get(x, '')} {ours[x]}".strip() for x in _LISTS if x in ours}
    replaced = {name.lower() for name in ours}  # npm reads its variables in either case
    return grant, {x: value for x, value in command.env.items() if x.lower() not in replaced} | ours


def _with_copied_settings(grant: Grant) -> tuple[Grant, dict[str, str]]:
    """Do without mounts: send npm and pip to copies of their settings that have no tokens.

    No variable does that for other tools, so their files stay readable, and are only redacted.
    """
    variables, opened = {}, {*grant.stand_ins}
    for name, table in FILES_BY_VARIABLE.items():
        files = [Path(os.path.realpath(each)) for each in places(table) if os.path.isfile(each)]
        opened -= {*files}
        if files and files[0] in grant.stand_ins and files[0] not in grant.opened:
            variables[name] = _copy(grant.stand_ins[files[0]], grant.temp)
    return grant._replace(opened=[*grant.opened, *opened], stand_ins={}), variables


@lru_cache(16)
def _copy(content: bytes, temp: Path) -> str:
    with tempfile.NamedTemporaryFile(dir=temp, prefix=".settings-", delete=False) as file:
        file.write(content)
    return file.name
