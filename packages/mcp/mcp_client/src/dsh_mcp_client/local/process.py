"""How the user's own server is started. It runs unconfined, so a model must not supply its code."""

import os
import re
import shutil
from pathlib import Path

from mcp import StdioServerParameters

from dsh import Context, DshError
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.placeholders import expand, expand_arguments
from dsh_mcp_client.plugin_servers import SCRIPT


def parameters(ctx: Context, config: ServerConfig, env: dict[str, str]) -> StdioServerParameters:
    cwd = ctx.directory / expand(ctx, config, os.path.expanduser(config.cwd))
    args = expand_arguments(ctx, config)
    if not cwd.is_dir():
        raise DshError(f"its cwd {cwd} is not a directory")
    command = expand(ctx, config, os.path.expanduser(config.command or ""))
    if "/" in command:
        command = str(ctx.directory / command)
    program = shutil.which(command, path=env.get("PATH"))
    scripts = [cwd / arg for arg in args if re.fullmatch(SCRIPT, arg) and (cwd / arg).is_file()]
    for file in [*scripts, *([Path(program)] if program else [])]:
        _protect(ctx, file.absolute())
    if any(script.resolve().parent == ctx.workspace.resolve() for script in scripts):
        env = {"PYTHONSAFEPATH": "1"} | env  # or a new file beside it could pose as a library
    # A model could leave a module or an .npmrc in the workspace for the server to load.
    if "cwd" not in config.model_fields_set and _is_the_models(ctx, cwd):
        paths = {arg for arg in args if re.match(r"\.\.?(/|$)", arg) or cwd / arg in scripts}
        args = [str(cwd / arg) if arg in paths else arg for arg in args]
        cwd = ctx.home
    return StdioServerParameters(command=command, args=args, env=env, cwd=cwd)


def _protect(ctx: Context, file: Path) -> None:
    """Protect a file, and the virtual environment or directory that it loads more code from."""
    ctx.protect(file)
    environment = file.parent.parent
    directory = environment if (environment / "pyvenv.cfg").exists() else file.parent
    if _is_the_models(ctx, directory) and directory.resolve() != ctx.workspace.resolve():
        ctx.protect(directory)


def _is_the_models(ctx: Context, path: Path) -> bool:
    inside = path.resolve().is_relative_to
    return inside(ctx.workspace.resolve()) and not inside(ctx.home.resolve())
