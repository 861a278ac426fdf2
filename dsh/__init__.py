"""The public API of dsh. Each name is imported on first use, so importing `dsh` does no work."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dsh.core.agent.app import App, Invocation
    from dsh.core.agent.loop import Agent, Agents, ModelChoice, RequestError, Retry, TurnResult
    from dsh.core.agent.prompt import Prompt
    from dsh.core.credentials import Credentials
    from dsh.core.errors import DshError
    from dsh.core.kernel.config_model import PluginConfig
    from dsh.core.kernel.context import Context, CustomEvent, Disposer, Next, Service
    from dsh.core.llm.assembler import BlockAssembler
    from dsh.core.llm.chunks import (
        BlockEnd,
        BlockStart,
        Chunk,
        Finish,
        FinishKind,
        LlmFailure,
        ReasoningDelta,
        TextDelta,
        ToolCallDelta,
        Usage,
    )
    from dsh.core.llm.messages import (
        Block,
        Message,
        ReasoningBlock,
        TextBlock,
        ToolCallBlock,
        ToolResultBlock,
    )
    from dsh.core.llm.routes import GenerateOptions, Llm, LlmAdapter
    from dsh.core.redaction import (
        cut_end,
        cut_start,
        hide_secret,
        hide_secrets_of,
        redact,
        reserve_key,
        secret_variables,
    )
    from dsh.core.secrets import looks_secret, without_passwords
    from dsh.core.session.format import Event
    from dsh.core.session.log import Session
    from dsh.core.session.store import Sessions
    from dsh.core.terminal import printable, report_error, show, warn
    from dsh.core.tools.approval import Approval
    from dsh.core.tools.calls import (
        Allow,
        Ask,
        Decision,
        Deny,
        ToolCall,
        ToolError,
        ToolFailure,
        ToolResult,
    )
    from dsh.core.tools.decorator import tool
    from dsh.core.tools.definition import ToolDefinition, ToolOutput, define_tool
    from dsh.core.tools.registry import Tools

_MODULES = {
    "agent.app": "App Invocation",
    "agent.loop": "Agent Agents ModelChoice RequestError Retry TurnResult",
    "agent.prompt": "Prompt",
    "credentials": "Credentials",
    "errors": "DshError",
    "kernel.config_model": "PluginConfig",
    "kernel.context": "Context CustomEvent Disposer Next Service",
    "llm.assembler": "BlockAssembler",
    "llm.chunks": "BlockEnd BlockStart Chunk Finish FinishKind LlmFailure "
    "ReasoningDelta TextDelta ToolCallDelta Usage",
    "llm.messages": "Block Message ReasoningBlock TextBlock ToolCallBlock ToolResultBlock",
    "llm.routes": "GenerateOptions Llm LlmAdapter",
    "redaction": "cut_end cut_start hide_secret hide_secrets_of redact reserve_key "
    "secret_variables",
    "secrets": "looks_secret without_passwords",
    "session.format": "Event",
    "session.log": "Session",
    "session.store": "Sessions",
    "terminal": "printable report_error show warn",
    "tools.approval": "Approval",
    "tools.calls": "Allow Ask Decision Deny ToolCall ToolError ToolFailure ToolResult",
    "tools.decorator": "tool",
    "tools.definition": "ToolDefinition ToolOutput define_tool",
    "tools.registry": "Tools",
}

__all__ = [
    "Agent",
    "Agents",
    "Allow",
    "App",
    "Approval",
    "Ask",
    "Block",
    "BlockAssembler",
    "BlockEnd",
    "BlockStart",
    "Chunk",
    "Context",
    "Credentials",
    "CustomEvent",
    "Decision",
    "Deny",
    "Disposer",
    "DshError",
    "Event",
    "Finish",
    "FinishKind",
    "GenerateOptions",
    "Invocation",
    "Llm",
    "LlmAdapter",
    "LlmFailure",
    "Message",
    "ModelChoice",
    "Next",
    "PluginConfig",
    "Prompt",
    "ReasoningBlock",
    "ReasoningDelta",
    "RequestError",
    "Retry",
    "Service",
    "Session",
    "Sessions",
    "TextBlock",
    "TextDelta",
    "ToolCall",
    "ToolCallBlock",
    "ToolCallDelta",
    "ToolDefinition",
    "ToolError",
    "ToolFailure",
    "ToolOutput",
    "ToolResult",
    "ToolResultBlock",
    "Tools",
    "TurnResult",
    "Usage",
    "cut_end",
    "cut_start",
    "define_tool",
    "hide_secret",
    "hide_secrets_of",
    "looks_secret",
    "printable",
    "redact",
    "report_error",
    "reserve_key",
    "secret_variables",
    "show",
    "tool",
    "warn",
    "without_passwords",
]

if not TYPE_CHECKING:  # hidden from type checkers, which must still catch a misspelled name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"dsh.core.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'dsh' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
