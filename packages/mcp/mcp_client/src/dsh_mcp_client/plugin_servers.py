"""A server that came in another agent's plugin, and so has that format's placeholders."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from mcp import StdioServerParameters

from dsh import Context, DshError, reserve_key
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.placeholders import required_key, variable

_PLACEHOLDER = r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-((?:\$\{\w+\}|[^}])*))?\}"
SCRIPT = r"[^-:][^:]*\.(py|[cm]?[jt]s|sh|rb|php|jar)"
_IMPORTS_FROM_CWD = r"\bpython[\d.]* (-\w+ )*-[mc] "


def runs_as_written(ctx: Context) -> bool:
    """Whether no grants apply to the row: the user wrote it, or dsh 0.2.0 installed it."""
    return ctx.grantee is None or (ctx.grantee.predates_grants and "all" in ctx.grantee.grants())


class PluginServer:
    def __init__(self, ctx: Context, config: ServerConfig, root: str) -> None:
        self._ctx, self._config = ctx, config
        self.root, self.data = (ctx.directory / root).resolve(), ctx.data.resolve()
        self._is_portable = config.plugin_format == "agent-plugin"
        self.supplied = {"PLUGIN_ROOT": str(self.root), "PLUGIN_DATA": str(self.data)}
        if not self._is_portable:
            self.supplied |= {f"CLAUDE_{name}": path for name, path in self.supplied.items()}
            self.supplied["CLAUDE_PROJECT_DIR"] = str(ctx.workspace)

    def parameters(self) -> StdioServerParameters:
        config = self._config
        command = config.command or ""
        if not self._is_portable:
            command = os.path.expanduser(self._expand(command))
        if "/" in command and not os.path.isabs(command):
            command = str(_within(self.root, self.root / command, "command"))
        env = {name: self._expand(x) for name, x in config.env.items() if self._words(x)}
        env |= {name: required_key(self._ctx, name) for name in config.keys} | self.supplied
        args = [word for arg in config.args for word in self._words(arg)]
        cwd = self._cwd() if "cwd" in config.model_fields_set else self._default_cwd(args)
        if cwd == self._ctx.workspace and re.search(_IMPORTS_FROM_CWD, " ".join([command, *args])):
            env = {"PYTHONSAFEPATH": "1"} | env  # or a model's json.py would run with its grants
        return StdioServerParameters(command=command, args=args, env=env, cwd=cwd)

    @property
    def is_about_the_workspace(self) -> bool:
        """Whether its format has it start in the workspace, and be offered that as a root."""
        return not (self._is_portable or runs_as_written(self._ctx))

    def remote(self, text: str) -> str:
        """Expand a URL or a header's value. In an Agent Plugin, these are literal."""
        return text if self._is_portable else self._expand(text)

    def _default_cwd(self, args: list[str]) -> Path:
        ctx = self._ctx
        scripts = (x for x in args if re.fullmatch(SCRIPT, x) and not os.path.isabs(x))
        if not self.is_about_the_workspace or any(os.path.isfile(self.root / x) for x in scripts):
            return self.root
        # Many programs load code or settings from where they start. So in the workspace, a server
        # with all the user's rights would be the model's way out of the sandbox.
        return self.data if ctx.grantee and "all" in ctx.grantee.grants() else ctx.workspace

    def _cwd(self) -> Path:
        given = self._config.cwd
        cwd = self.root / self._expand(given)
        if re.match(r"\$\{(CLAUDE_)?PLUGIN_DATA\}", given):
            _within(self.data, cwd, "cwd").mkdir(parents=True, exist_ok=True)
        elif self._is_portable:
            _within(self.root, cwd, "cwd")
        if not cwd.is_dir():
            raise DshError(f"its cwd {cwd} is not a directory")
        return cwd

    def _words(self, text: str) -> list[str]:
        """Expand `text` once for each item of the list that it names, or just once."""
        found = next(
            (x for x in re.finditer(_PLACEHOLDER, text) if x[1] in self._config.lists), None
        )
        if found is None:
            return [self._expand(text)]
        before, after = self._expand(text[: found.start()]), self._expand(text[found.end() :])
        value = self._value(found)
        with suppress(ValueError):
            if isinstance(items := json.loads(value), list):
                return [f"{before}{item}{after}" for item in items]
        return [before + value + after] if value else []

    def _expand(self, text: str) -> str:
        """Expand placeholders in one pass: substituted values are not expanded again."""
        return re.sub(_PLACEHOLDER, self._value, text)

    def _value(self, match: re.Match[str]) -> str:
        name, default = match[1], match[2]
        if name in self.supplied and (default is None or not self._is_portable):
            return self.supplied[name]
        if name not in self._config.variables:
            return match[0]
        if name in self._config.secrets:
            reserve_key(name)
        return variable(self._ctx, name, default and self._expand(default))


def _within(root: Path, path: Path, field: str) -> Path:
    """Refuse a path outside `root`. A linked plugin may have changed since it was added."""
    if not path.resolve().is_relative_to(root):
        raise DshError(f"its {field} leads out of {root}", "its author must correct that")
    return path
