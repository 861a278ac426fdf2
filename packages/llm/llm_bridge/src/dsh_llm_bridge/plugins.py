"""Import llm's plugins one by one. llm's own loader takes all at once, and stops at a bad one."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

import llm.plugins
from llm.plugins import pm

from dsh import Context, DshError, hide_secret, proxy_variables, warn
from dsh_llm_bridge.cache import llm_directory

# The profile says which plugins there are. With this, llm's loader adds only its built-in ones.
llm.plugins.LLM_LOAD_PLUGINS = ""
# Its plugins make their own HTTP clients, which raise at a variable that says socks://.
os.environ.update(proxy_variables())
_LOADING = threading.RLock()


class Plugin(NamedTuple):
    name: str
    package: str
    editable: bool
    point: EntryPoint

    def load(self) -> None:
        with _LOADING:
            if not pm.has_plugin(self.name):
                module = self.point.load()
                try:
                    pm.register(module, self.name)
                except Exception:
                    pm.unregister(name=self.name)  # or its good hooks would stay
                    raise

    def hooks(self, name: str) -> list[Any]:
        return [x for x in getattr(pm.hook, name).get_hookimpls() if x.plugin_name == self.name]


def installed(ctx: Context) -> dict[str, Plugin]:
    found = {}
    for point in entry_points(group="llm"):
        assert point.dist is not None
        if re.sub(r"[-_.]+", "-", point.dist.name).lower() in ctx.disabled_packages:
            continue
        origin = json.loads(point.dist.read_text("direct_url.json") or "{}")
        editable = origin.get("dir_info", {}).get("editable", False)
        name = f"{point.dist.name}:{point.name}"  # two packages may choose one name
        found[name] = Plugin(name, point.dist.name, editable, point)
    return dict(sorted(found.items()))


def call_hook(hook: Any, **arguments: object) -> None:
    """Call a hook with only the arguments that it declares."""
    hook.function(*(arguments[name] for name in hook.argnames))


@contextmanager
def plugin_errors(ctx: Context, package: str, what: str) -> Iterator[None]:
    """Warn of a plugin's error and go on. In a trial, raise instead, so that the add is refused."""
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"the llm plugin {package} failed to {what}: {ctx.explain(error)}"
        if ctx.trial:
            raise DshError(message, f"choose another version of {package}, or remove it") from error
        warn(f"{message}; going on without it", f"to turn it off: dsh plugin disable {package}")


def stored_keys() -> dict[str, str]:
    """Return the keys of `llm keys set`, and redact them: any plugin may read and print them."""
    path = llm_directory() / "keys.json"
    keys = {name: key for name, key in read_settings(path).items() if not name.startswith("//")}
    for name, key in keys.items():
        hide_secret(name, key)
    return keys


def read_settings(path: Path) -> dict[str, str]:
    """Read one of llm's JSON files of names and values."""
    with suppress(ValueError):
        try:
            settings = json.loads(path.read_bytes())
        except FileNotFoundError:
            return {}
        if isinstance(settings, dict):
            return {name: each.strip() for name, each in settings.items() if isinstance(each, str)}
    raise DshError(f"llm's file {path} is not a JSON object", "correct it, or delete it")
