"""How a stdio server is started. It runs unconfined, so a model must not supply its code."""

import os
import re
import shutil
from pathlib import Path

from mcp import StdioServerParameters

from dsh import Context, DshError
from dsh_mcp_client.config import ServerConfig

_SCRIPT = r"[^-:][^:]*\.(py|[cm]?[jt]s|sh|rb|php|jar)"


def parameters(ctx: Context, config: ServerConfig, env: dict[str, str]) -> StdioServerParameters:
    def path(text: str) -> Path:
        return ctx.directory / expand(ctx, os.path.expanduser(text))

    cwd, args = path(config.cwd), [expand(ctx, arg) for arg in config.args]
    if not cwd.is_dir():
        raise DshError(f"its cwd {cwd} is not a directory")
    command = config.command or ""
    if "/" in command:
        command = str(path(command))
    program = shutil.which(command, path=env.get("PATH"))
    scripts = [cwd / arg for arg in args if re.fullmatch(_SCRIPT, arg) and (cwd / arg).is_file()]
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


def expand(ctx: Context, text: str) -> str:
    return text.replace("${workspace}", str(ctx.workspace))


def _protect(ctx: Context, file: Path) -> None:
    """The file, with the virtual environment or the directory that it loads more code from."""
    ctx.protect(file)
    environment = file.parent.parent
    directory = environment if (environment / "pyvenv.cfg").exists() else file.parent
    if _is_the_models(ctx, directory) and directory.resolve() != ctx.workspace.resolve():
        ctx.protect(directory)


def _is_the_models(ctx: Context, path: Path) -> bool:
    inside = path.resolve().is_relative_to
    return inside(ctx.workspace.resolve()) and not inside(ctx.home.resolve())
