"""Register llm's tools with dsh: their names, their results, and the approval before a call."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dsh import (
    Ask,
    Context,
    DshError,
    ImageBlock,
    TextBlock,
    ToolCall,
    ToolDefinition,
    ToolOutput,
    define_tool,
    warn,
)
from dsh_llm_bridge.cache import Record, ToolInfo, read_record, stamp_now, write_record
from dsh_llm_bridge.config import Config
from dsh_llm_bridge.threads import Worker

if TYPE_CHECKING:
    from dsh_llm_bridge.tools import Tools

MAX_NAME_LENGTH = 64
_REASON = "this tool of an llm plugin runs outside the sandbox, and `allow` does not cover it"


class Registrations:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config, self._worker = ctx, config, Worker()
        self._asking: set[str] = set()
        ctx.on("dispose", self._worker.stop)
        ctx.tools.guard(lambda call: Ask(_REASON) if call.name in self._asking else None)

    @cached_property
    def _tools(self) -> Tools:
        from dsh_llm_bridge.tools import Tools

        return Tools(self._ctx, self._config)

    async def register(self) -> None:
        offers, config = await self._tool_infos(), self._config
        for info in offers:
            name = _name(info, self._ctx.tools.owners())
            try:
                self._ctx.tools.register(self._define(info, name))
            except DshError as error:
                warn(f"left out the tool {info.name!r} of {info.package}: {error}")
                continue
            if not config.allows(info.name):
                self._asking.add(name)
        allowed = config.allow if isinstance(config.allow, list) else ()
        for name in sorted({*allowed} - {info.name for info in offers}):
            hint = "use llm's own names, without the prefix llm__"
            warn(f"`allow` names {name!r}, but no llm plugin has such a tool", hint)

    async def _tool_infos(self) -> list[ToolInfo]:
        """List the tools.

        A trial ignores the cache, since it must find out whether the plugins import.
        """
        path = self._ctx.data / "tools.json"
        stamp = stamp_now(self._ctx.disabled_packages, self._config.toolboxes)
        record = None if self._ctx.trial else read_record(path, stamp)
        if record is None:
            write_record(path, record := await self._survey(None), stamp)
            return record.offers
        fresh = (await self._survey(record.unsure)).offers if record.unsure else []
        return sorted([*record.offers, *fresh], key=lambda info: info.plugin)

    async def _survey(self, only: list[str] | None) -> Record:
        return await asyncio.wrap_future(self._worker.submit(lambda: self._tools.survey(only)))

    def _define(self, info: ToolInfo, name: str) -> ToolDefinition:
        def execute(args: Mapping[str, Any], call: ToolCall) -> Any:
            return self._worker.submit(lambda: self._tools.call(info, args, call)).result()

        return define_tool(
            name=name,
            description=info.description,
            input_schema=info.schema,
            execute=execute,
            output=ToolOutput(render=_render),
        )


def _name(info: ToolInfo, taken: Collection[str]) -> str:
    """Return a name that models accept. A changed name ends in a hash, so that none collide."""
    name = f"llm__{info.name}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= MAX_NAME_LENGTH and name not in taken:
        return name
    digest = hashlib.sha256(f"{info.plugin} {name}".encode()).hexdigest()
    return f"{plain[: MAX_NAME_LENGTH - 9]}_{digest[:8]}"


def _render(args: Any, value: Any) -> list[TextBlock | ImageBlock]:
    if isinstance(value, str):
        return [TextBlock(value)]
    images = (ImageBlock(each["mediaType"], each["data"]) for each in value["images"])
    return [TextBlock(value["text"]), *images]
