"""`scripted-llm`: a model that follows a script, so that everything else can be real."""

import json
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from dsh import (
    BlockEnd,
    BlockStart,
    Chunk,
    Context,
    Event,
    Finish,
    GenerateOptions,
    LlmAdapter,
    Message,
    Session,
    TextBlock,
    TextDelta,
    ToolCallBlock,
    ToolCallDelta,
    ToolResultBlock,
    Usage,
)

inject = ["llm"]

_ECHO = {"name": "bash", "args": {"command": "echo hello from dsh", "description": "Say hello"}}


@dataclass
class Config:
    first_tool_call: dict[str, Any] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    final_text: str = "Lab complete: the scripted model called a real tool and read its result."
    quote_result: bool = False
    """Follow the final text with the last result that the model was sent."""

    def __post_init__(self) -> None:
        if self.first_tool_call is not None and self.tool_calls is not None:
            raise ValueError("give firstToolCall or toolCalls, not both")
        for call in self.calls():
            if not isinstance(call.get("name"), str) or call.keys() - {"name", "args"}:
                raise ValueError(f"a call is {{name, args}}, but one has the keys {sorted(call)}")

    def calls(self) -> list[dict[str, Any]]:
        return [self.first_tool_call or _ECHO] if self.tool_calls is None else self.tool_calls


class Scripted(LlmAdapter):
    def __init__(self, config: Config) -> None:
        self._calls, self._config = config.calls(), config
        self._steering: set[str] = set()

    def notice(self, session: Session, event: Event) -> None:
        """Remember steering messages, which look like new tasks but must not restart the script."""
        if event.type == "turn/start" and not session.parent:
            self._steering.clear()
        elif event.type == "user/message" and event.data.get("steering"):
            self._steering.add(event.data["content"][0]["text"])

    async def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        done = _calls_made(options.messages, self._steering)
        calling = done < len(self._calls)
        if calling:
            args = self._calls[done].get("args", {})
            block = ToolCallBlock(
                f"call-{len(options.messages)}-{done + 1}",
                self._calls[done]["name"],
                args if isinstance(args, str) else json.dumps(args),  # a string is sent raw
            )
            yield BlockStart(0, "tool-call")
            yield ToolCallDelta(0, block.id, block.name, block.arguments)
            yield BlockEnd(0, block)
        else:
            text = self._config.final_text
            for last in options.messages[-1].content if self._config.quote_result else ():
                if isinstance(last, ToolResultBlock):
                    text += "".join(f"\n{block.text}" for block in last.content)
            yield BlockStart(0, "text")
            yield TextDelta(0, text)
            yield BlockEnd(0, TextBlock(text))
        yield Usage(12, 6)
        yield Finish("tool-calls" if calling else "stop")


def _calls_made(messages: Sequence[Message], steering: set[str]) -> int:
    """Return how many scripted calls this turn has made, going by the last call's id."""
    for message in reversed(messages):
        if message.role == "assistant":  # a plugin sent more after the final text
            return sys.maxsize
        if not message.origin and message.text not in steering:
            last = message.content[0]
            return int(last.call_id.rpartition("-")[2]) if isinstance(last, ToolResultBlock) else 0
    return 0


def apply(ctx: Context, config: Config) -> None:
    ctx.llm.register_adapter(["lab-scripted"], scripted := Scripted(config))
    ctx.on("session/event", scripted.notice)
