"""Find a model by its id or alias, and its key."""

import copy
import difflib
import re
from typing import Any, NamedTuple, cast

import llm
import llm.plugins
from llm.models import ModelWithAliases

from dsh import Context, LlmFailure, hide_secret
from dsh_llm_bridge.cache import llm_directory
from dsh_llm_bridge.failures import Failed
from dsh_llm_bridge.plugins import call_hook, installed, plugin_errors, read_settings, stored_keys

_NAMES_SHOWN = 8


class Choice(NamedTuple):
    model: Any
    """The async model if there is one, since its request can be cancelled at once."""
    names: list[str]


def choose(ctx: Context, name: str) -> Choice:
    """Find a model by name. This blocks for seconds.

    Importing llm's built-in OpenAI models is half of that time, and a plugin's model of the same
    name would win, so they are imported only if no plugin has the name.
    """
    stored_keys()
    for plugin in (plugins := installed(ctx)).values():
        with plugin_errors(ctx, plugin.package, "load"):
            plugin.load()
    packages = {plugin.name: plugin.package for plugin in plugins.values()}
    aliases = read_settings(llm_directory() / "aliases.json")
    choices = _registered(ctx, packages, aliases)
    if name not in choices:
        llm.plugins.load_plugins()
        own = _registered(ctx, dict.fromkeys(llm.plugins.DEFAULT_PLUGINS, "llm"), aliases)
        if name not in own:
            raise Failed(_unknown(name, [*choices, *own]))
        return own[name]
    return choices[name]


def _registered(
    ctx: Context, packages: dict[str, str], aliases: dict[str, str]
) -> dict[str, Choice]:
    found: list[Any] = []

    def register(model: Any, async_model: Any = None, aliases: Any = None) -> None:
        if not isinstance((async_model or model).model_id, str):
            raise TypeError("a model's model_id must be text")
        found.append(ModelWithAliases(model, async_model, cast(Any, list(aliases or ()))))

    for hook in reversed(llm.plugins.pm.hook.register_models.get_hookimpls()):  # pluggy's order
        if hook.plugin_name in packages:
            with plugin_errors(ctx, packages[hook.plugin_name], "list its models"):
                call_hook(hook, register=register, model_aliases=found)
    choices: dict[str, Choice] = {}
    for each in found:
        model = each.async_model or each.model
        users = [alias for alias, model_id in aliases.items() if model_id == model.model_id]
        choice = Choice(model, [model.model_id, *each.aliases, *users])
        choices |= dict.fromkeys(choice.names, choice)
    return choices


def _unknown(name: str, names: list[str]) -> LlmFailure:
    near = [each for each in names if name.lower() in each.lower()][::-1]
    near += difflib.get_close_matches(name, names, _NAMES_SHOWN, 0.5)
    listed = ", ".join(f"llm/{each}" for each in list(dict.fromkeys(near or names))[:_NAMES_SHOWN])
    return LlmFailure(
        "NOT_FOUND",
        f"no llm plugin here has the model {name!r}; {'the nearest' if near else 'some'}: {listed}",
        hint="add its plugin, as in `dsh plugin add llm-anthropic`; some list their models only "
        "once `llm keys set` has given them a key",
    )


def key_name(model: Any) -> str | None:
    """Return the name of the model's key, in dsh's store and in the environment."""
    if not model.needs_key:
        return None
    # A model for another server often inherits this name, and must not be sent OpenAI's key.
    inherited = model.key_env_var == "OPENAI_API_KEY" and model.needs_key != "openai"
    if model.key_env_var and not inherited:
        return str(model.key_env_var)
    return re.sub(r"[^A-Z0-9]+", "_", f"{model.needs_key}_API_KEY".upper())


def with_key(ctx: Context, model: Any) -> Any:
    """Return a copy of the model with its key. Each request copies, to pick up a new key."""
    if (name := key_name(model)) is None:
        return model
    key = model.key or ctx.credentials.get(name) or stored_keys().get(model.needs_key)
    if not key and type(model).get_key is not llm.Model.get_key:
        key = model.get_key()  # the model finds its key itself
        if not key:
            return model
    if not key:
        hint = (
            f"run `dsh keys set {name}`, or export {name}; llm's key {model.needs_key!r} also does"
        )
        raise Failed(LlmFailure("MISSING_KEY", f"llm/{model.model_id} needs a key", hint=hint))
    hide_secret(name, key)
    model = copy.copy(model)
    model.key = key
    return model
