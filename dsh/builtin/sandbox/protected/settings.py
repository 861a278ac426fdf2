"""The user's settings for git and the package managers, which often hold a token beside an index.

Commands need the index and must not see the token, so they get a copy without it.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.sandbox.protected.config_tokens import cleaned
from dsh.builtin.sandbox.protected.toolchains import is_fixed, places
from dsh.builtin.shared.disk import text_of
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import holds_home, tree_above, within

# Each tool's files, under the variable that sends the tool to a copy of the first that exists.
FILES_BY_VARIABLE = {
    "NPM_CONFIG_USERCONFIG": "$NPM_CONFIG_USERCONFIG $npm_config_userconfig .npmrc",
    "PIP_CONFIG_FILE": "$PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf .pip/pip.conf",
}
_GIT = "$GIT_CONFIG_GLOBAL $GIT_CONFIG_SYSTEM .gitconfig $XDG_CONFIG_HOME/git/config"
_OTHERS = """
    $XDG_CONFIG_HOME/uv/uv.toml $UV_CONFIG_FILE $XDG_CONFIG_HOME/pypoetry/config.toml
    $XDG_CONFIG_HOME/pdm/config.toml .condarc .mambarc $CONDARC $XDG_CONFIG_HOME/pnpm/rc .yarnrc
    .yarnrc.yml $NVM_BIN/../etc/npmrc $CARGO_HOME/config.toml $CARGO_HOME/config
    $XDG_CONFIG_HOME/go/env $GOENV .m2/settings.xml .gradle/gradle.properties .bundle/config
    $XDG_CONFIG_HOME/mise/config.toml
"""
_WITHOUT_TOKENS = """
    $XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes $XDG_CONFIG_HOME/uv/.python-version
    $PIP_CONSTRAINT $UV_CONSTRAINT
"""
_CA_FILE = r"""(?im)^\s*(?:cafile|cert|cainfo|ssl_verify|httpsCaFilePath)[\s=:"']+(~?/[^"'\r\n]*)"""
_GIT_INCLUDE = r"include(if\..*)?\.path"
_GIT_FILE = (
    r"core\.(excludesfile|attributesfile|hookspath)|commit\.template|init\.templatedir"
    r"|blame\.ignorerevsfile|mailmap\.file|http\.(.*\.)?sslca(info|path)"
)
_MOST_GIT_CONFIGS = 20


class Settings(NamedTuple):
    files: list[Path]
    named: list[Path]
    """The other paths that the tools read, such as git's excludes and a CA bundle."""
    stand_ins: dict[Path, bytes]
    """The resolved path of each file that holds a token, with its content less the token."""


def settings_files(workspace: Path) -> list[Path]:
    others = places(" ".join([*FILES_BY_VARIABLE.values(), _OTHERS]))
    return [*_git_files(workspace)[0], *filter(os.path.isfile, others)]


def find_settings(workspace: Path) -> Settings:
    files, named = settings_files(workspace), _git_files(workspace)[1]
    npm = {*places(FILES_BY_VARIABLE["NPM_CONFIG_USERCONFIG"])}
    # Git would commit a stand-in in the place of a file of the project, such as a user's dotfile.
    project = [x for x in (workspace, tree_above(workspace)) if x and not holds_home(x)]
    stand_ins = {}
    for file in filter(lambda x: is_fixed(x, workspace), files):
        text = text_of(real := Path(os.path.realpath(file)))
        named += (Path(os.path.expanduser(x.strip())) for x in re.findall(_CA_FILE, text))
        if file in npm:  # a credential store, so keep only what is plainly a setting
            text = "".join(re.findall(r"(?m)^[ \t]*[\w@][^\s=]*[ \t]*=.*\n?", text))
        content = cleaned(os.fsencode(text)) or (os.fsencode(text) if file in npm else None)
        if content is not None and not any(within(real, each) for each in project):
            stand_ins[real] = content
    return Settings(files, [*named, *places(_WITHOUT_TOKENS)], stand_ins)


def _git_files(workspace: Path) -> tuple[list[Path], list[Path]]:
    """Return the user's git configs, with all that they include, and the other files they name.

    A repository's own config does not count, since a command can make a repository.
    """
    configs, named = [*dict.fromkeys(filter(os.path.isfile, places(_GIT)))], []
    for config in configs:
        for key, path in _git_paths(config, workspace) if is_fixed(config, workspace) else ():
            if re.fullmatch(_GIT_INCLUDE, key):
                path = config.parent / path
                if os.path.isfile(path) and len(configs) < _MOST_GIT_CONFIGS:
                    configs.append(path)
            elif re.fullmatch(_GIT_FILE, key) and path.is_absolute():
                named.append(path)
    return configs, named


def _git_paths(config: Path, workspace: Path) -> Iterator[tuple[str, Path]]:
    text = text_of(Path(os.path.realpath(config)))
    if re.search(r"(?i)path|file|template|cainfo", text):  # most configs need no git process
        for setting in _git_listing(config, text, workspace).split("\0"):
            key, _, value = setting.partition("\n")
            yield key, Path(os.path.expanduser(value))


@lru_cache(_MOST_GIT_CONFIGS)
def _git_listing(config: Path, text: str, workspace: Path) -> str:
    """Have git parse one config. `text` makes the cache notice a change."""
    with suppress(subprocess.TimeoutExpired):
        args = ("config", "--list", f"--file={config}")
        return ask_git(Path("/"), Path(os.devnull), workspace, *args) or ""
    return ""
