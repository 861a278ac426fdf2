"""Lab 2: a whole model adapter. It calls one tool, and ends the turn once it has the result."""

import json
from collections.abc import AsyncIterator
from typing import Any

import dsh

inject = ["llm"]


class Call(dsh.PluginConfig):
    name: str
    args: dict[str, Any] = {}


class Config(dsh.PluginConfig):
    first_tool_call: Call
    final_text: str


class LabAdapter(dsh.LlmAdapter):
    def __init__(self, config: Config) -> None:
        self.config = config

    async def stream(self, options: dsh.GenerateOptions) -> AsyncIterator[dsh.Chunk]:
        # An adapter keeps no state: the messages say how far this turn has come.
        results = 0
        for message in reversed(options.messages):
            if message.role == "user":
                break
            results += sum(block.type == "tool-result" for block in message.content)

        calls = [self.config.first_tool_call]
        if results < len(calls):
            name, arguments = calls[results].name, json.dumps(calls[results].args)
            call = dsh.ToolCallBlock(f"call-{len(options.messages)}", name, arguments)
            yield dsh.BlockStart(0, "tool-call")
            yield dsh.ToolCallDelta(0, call.id, call.name, call.arguments)
            yield dsh.BlockEnd(0, call)
            yield dsh.Usage(input_tokens=12, output_tokens=6)
            yield dsh.Finish("tool-calls")
        else:
            yield dsh.BlockStart(1, "text")  # index 0 is free for a reasoning block
            yield dsh.TextDelta(1, self.config.final_text)
            yield dsh.BlockEnd(1, dsh.TextBlock(self.config.final_text))
            yield dsh.Usage(input_tokens=24, output_tokens=12)
            yield dsh.Finish("stop")


def apply(ctx: dsh.Context, config: Config) -> None:
    ctx.llm.register_adapter(["lab-scripted"], LabAdapter(config))
