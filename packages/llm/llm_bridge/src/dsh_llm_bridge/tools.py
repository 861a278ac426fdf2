"""Ask plugins for their tools, and run those. All of this happens on one thread."""

import inspect
import json
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping
from typing import Any

import llm

from dsh import Context, DshError, ImageBlock, ToolCall, ToolError, redact, warn
from dsh_llm_bridge.cache import Record, ToolInfo
from dsh_llm_bridge.config import Config
from dsh_llm_bridge.plugins import Plugin, call_hook, installed, plugin_errors, stored_keys

MAX_RESULT_LENGTH = 50_000

Registered = llm.Tool | type[llm.Toolbox]


class Tools:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config, self._plugins = ctx, config, installed(ctx)
        self._registered: dict[str, dict[str, Registered]] = {}
        self._opened: dict[type[llm.Toolbox], list[llm.Tool]] = {}

    def survey(self, only: Collection[str] | None) -> Record:
        """Import the named plugins, or all with None, and list their tools."""
        offers, unsure, has_hooks = [], [], False
        for plugin in (x for x in self._plugins.values() if only is None or x.name in only):
            is_sure = False
            with plugin_errors(self._ctx, plugin.package, "load"):
                registered = self._register(plugin)
                offers += [_tool_info(plugin, x) for x in self._described(plugin, registered)]
                has_hooks |= bool(plugin.hooks("register_tools"))
                is_sure = not plugin.editable and registered.keys().isdisjoint(
                    self._config.toolboxes
                )
            unsure += [] if is_sure else [plugin.name]
        known = {name for each in self._registered.values() for name in each}
        for name in sorted(self._config.toolboxes.keys() - known):
            warn(f"`toolboxes` names {name!r}, but no llm plugin has such a toolbox")
        return Record(offers, unsure, has_hooks)

    def call(self, info: ToolInfo, args: Mapping[str, Any], call: ToolCall) -> Any:
        """Run a tool. Returns its value, or for an async tool an awaitable for the event loop."""
        stored_keys()
        function = self._find(info).implementation
        assert function is not None
        arguments = json.loads(json.dumps(args))  # dsh's are frozen
        if "llm_tool_call" in inspect.signature(function).parameters:
            arguments["llm_tool_call"] = llm.ToolCall(info.name, dict(arguments), call.id)
        if call.cancelled.is_set():  # during the import, which may take seconds
            raise ToolError("the call was stopped before it began")
        result = function(**arguments)
        return _awaited(result) if inspect.isawaitable(result) else _value(result)

    def _register(self, plugin: Plugin) -> dict[str, Registered]:
        def register(tool: Any, name: str | None = None) -> None:
            if isinstance(tool, type) and issubclass(tool, llm.Toolbox):
                found[name or tool.__name__] = tool
                return
            tool = tool if isinstance(tool, llm.Tool) else llm.Tool.function(tool, name)
            tool.name = name or tool.name
            found[tool.name] = tool

        if plugin.name not in self._registered:
            found: dict[str, Registered] = {}
            plugin.load()
            for hook in plugin.hooks("register_tools"):
                call_hook(hook, register=register)
            self._registered[plugin.name] = found
        return self._registered[plugin.name]

    def _described(self, plugin: Plugin, registered: dict[str, Registered]) -> Iterator[llm.Tool]:
        """Yield a plugin's tools.

        A toolbox may start a server, so it is made now only if configured.
        """
        for name, each in registered.items():
            if isinstance(each, llm.Tool):
                yield each
                continue
            try:
                inspect.signature(each).bind(**self._config.toolboxes.get(name, {}))
            except TypeError as error:
                hint = f"set its arguments on the row 'llm-bridge': toolboxes: {{{name}: {{...}}}}"
                warn(f"left out the toolbox {name} of {plugin.package}: {error}", hint)
                continue
            is_made = name in self._config.toolboxes and not self._ctx.trial
            yield from self._open(name, each) if is_made else each.method_tools()

    def _open(self, name: str, kind: type[llm.Toolbox]) -> list[llm.Tool]:
        if kind not in self._opened:
            toolbox: Any = kind(**self._config.toolboxes.get(name, {}))
            toolbox.prepare()
            self._opened[kind] = list(toolbox.tools())
        return self._opened[kind]

    def _find(self, info: ToolInfo) -> llm.Tool:
        for name, each in self._register(self._plugins[info.plugin]).items():
            tools: Iterable[llm.Tool] = ()
            if isinstance(each, llm.Tool):
                tools = [each]
            elif each in self._opened or info.name in (x.name for x in each.method_tools()):
                tools = self._open(name, each)
            for tool in tools:
                if tool.name == info.name:
                    return tool
        raise ToolError(f"{info.package} no longer offers the tool {info.name}")


def _tool_info(plugin: Plugin, tool: llm.Tool) -> ToolInfo:
    description = inspect.cleandoc(tool.description or "").strip()
    schema = json.loads(json.dumps({"type": "object", **(tool.input_schema or {})}))
    about = description or f"{tool.name}, of {plugin.package}"
    return ToolInfo(plugin.name, plugin.package, tool.name, about, schema)


async def _awaited(result: Awaitable[Any]) -> Any:
    return _value(await result)


def _value(result: Any) -> Any:
    """Convert a result to text as llm would, or to a mapping if it has images."""
    attachments = result.attachments if isinstance(result, llm.ToolOutput) else []
    result = result.output if isinstance(result, llm.ToolOutput) else result
    if not isinstance(result, str):
        result = json.dumps(result, default=repr, ensure_ascii=False)
    text: str = redact(result)  # before cutting, which could leave half a key
    if len(text) > MAX_RESULT_LENGTH:
        text = f"{text[:MAX_RESULT_LENGTH]}\n[cut: {len(text):,} characters in all]"
    images = []
    for each in attachments:
        try:
            image = ImageBlock(each.resolve_type(), each.content_bytes())
            images.append({"mediaType": image.media_type, "data": image.data})
        except DshError as error:
            text += f"\n[left out an attachment: {error.message}]"
    return {"text": text, "images": images} if images else text
