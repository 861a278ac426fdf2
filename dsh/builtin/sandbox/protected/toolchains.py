"""The programs, toolchains and settings outside the system's directories that commands need."""

import os
from collections.abc import Iterator
from pathlib import Path

from dsh.builtin.sandbox.protected.stores import places

# A path starts at the home directory, or at the variable that it names.
_KNOWN = """
    .gitconfig .gitignore .gitignore_global .gitattributes $XDG_CONFIG_HOME/git
    .pyenv .nvm .rustup .cargo/bin .cargo/registry .cargo/git .cargo/config.toml
    $XDG_DATA_HOME/uv/python $XDG_CONFIG_HOME/uv $XDG_CONFIG_HOME/pip
"""
# What a toolchain keeps beside its `bin`. The rest of that directory may be somebody's project.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")


def toolchain_paths() -> Iterator[Path]:
    """Yield paths to show to commands. They may be missing, and may be or pass through links."""
    yield from places(_KNOWN)
    for directory in filter(Path.is_absolute, map(Path, os.get_exec_path())):
        yield directory
        if directory.name == "bin":
            yield from (directory.with_name(name) for name in _BESIDE_BIN)
