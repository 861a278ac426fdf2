"""The public API of dsh. Each name is imported on first use, so importing `dsh` does no work."""

from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from dsh.core.agent.agents import Agents
    from dsh.core.agent.app import App, Invocation, Reloader
    from dsh.core.agent.commands import Commands, PromptCommand
    from dsh.core.agent.loop import (
        Agent,
        DeferredText,
        ModelChoice,
        RequestError,
        Retry,
        TurnResult,
    )
    from dsh.core.agent.prompt import Prompt
    from dsh.core.context import Context, Service
    from dsh.core.credentials import Credentials
    from dsh.core.errors import DshError
    from dsh.core.hosts import Host
    from dsh.core.kernel.config import build_config
    from dsh.core.kernel.config_model import PluginConfig
    from dsh.core.kernel.scope import Disposer, Next
    from dsh.core.kernel.sensitive import Sensitive
    from dsh.core.kernel.specs import CustomEvent, EventSpec
    from dsh.core.kernel.state import AddedPlugin
    from dsh.core.keys import Logins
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
        ImageBlock,
        Message,
        ProviderData,
        ReasoningBlock,
        TextBlock,
        ToolCallBlock,
        ToolResultBlock,
    )
    from dsh.core.llm.providers import PROVIDERS, Provider
    from dsh.core.llm.routes import GenerateOptions, Llm, LlmAdapter
    from dsh.core.proxies import network_variables, proxy_for, proxy_variables
    from dsh.core.redaction import (
        add_witness,
        cut_end,
        cut_start,
        hide_secret,
        hide_secrets_of,
        holds_secret,
        redact,
        reserve_key,
        secret_variables,
    )
    from dsh.core.relaunching import Relaunch, host_path, relaunch
    from dsh.core.secret_files import is_private_key, is_secret_file, secret_files_among
    from dsh.core.secrets import looks_secret, without_passwords
    from dsh.core.session.catalog import SessionSummary
    from dsh.core.session.format import Event
    from dsh.core.session.log import Session
    from dsh.core.session.results import ToolFailure, ToolResult
    from dsh.core.session.store import Sessions
    from dsh.core.skill_file import SkillFile, read_skill
    from dsh.core.terminal import printable, report_error, show, warn
    from dsh.core.tools.approval import Always, Approval, Option, Question, UserQuestion
    from dsh.core.tools.calls import (
        Allow,
        Ask,
        Decision,
        Deny,
        Rewrite,
        ToolCall,
        ToolError,
    )
    from dsh.core.tools.confinement import (
        Background,
        Enclosure,
        Launch,
        Permissions,
        ProcessResult,
        Reach,
        Sandbox,
        Web,
    )
    from dsh.core.tools.decorator import tool
    from dsh.core.tools.definition import ToolDefinition, ToolOutput, define_tool
    from dsh.core.tools.foreign import (
        ForeignCall,
        foreign_arguments,
        foreign_call,
        foreign_names,
        our_arguments,
        our_calls,
        tools_named,
    )
    from dsh.core.tools.foreign_events import host_events
    from dsh.core.tools.keeper import with_keeper
    from dsh.core.tools.marks import MaskedFile
    from dsh.core.tools.programs import Program, start_program
    from dsh.core.tools.registry import Tools
    from dsh.core.with_profile import with_profile

_MODULES = {
    "agent.agents": "Agents",
    "agent.app": "App Invocation Reloader",
    "agent.commands": "Commands PromptCommand",
    "agent.loop": "Agent DeferredText ModelChoice RequestError Retry TurnResult",
    "agent.prompt": "Prompt",
    "context": "Context Service",
    "credentials": "Credentials",
    "errors": "DshError",
    "hosts": "Host",
    "kernel.config": "build_config",
    "kernel.config_model": "PluginConfig",
    "kernel.scope": "Disposer Next",
    "kernel.sensitive": "Sensitive",
    "kernel.specs": "CustomEvent EventSpec",
    "kernel.state": "AddedPlugin",
    "keys": "Logins",
    "llm.assembler": "BlockAssembler",
    "llm.chunks": "BlockEnd BlockStart Chunk Finish FinishKind LlmFailure "
    "ReasoningDelta TextDelta ToolCallDelta Usage",
    "llm.messages": "Block ImageBlock Message ProviderData ReasoningBlock TextBlock "
    "ToolCallBlock ToolResultBlock",
    "llm.providers": "PROVIDERS Provider",
    "llm.routes": "GenerateOptions Llm LlmAdapter",
    "proxies": "network_variables proxy_for proxy_variables",
    "redaction": "add_witness cut_end cut_start hide_secret hide_secrets_of redact reserve_key "
    "holds_secret secret_variables",
    "relaunching": "Relaunch host_path relaunch",
    "secret_files": "is_private_key is_secret_file secret_files_among",
    "secrets": "looks_secret without_passwords",
    "session.catalog": "SessionSummary",
    "session.format": "Event",
    "session.log": "Session",
    "session.results": "ToolFailure ToolResult",
    "session.store": "Sessions",
    "skill_file": "SkillFile read_skill",
    "terminal": "printable report_error show warn",
    "tools.approval": "Always Approval Option Question UserQuestion",
    "tools.calls": "Allow Ask Decision Deny Rewrite ToolCall ToolError",
    "tools.confinement": "Background Enclosure Launch Permissions ProcessResult Reach Sandbox Web",
    "tools.decorator": "tool",
    "tools.definition": "ToolDefinition ToolOutput define_tool",
    "tools.foreign": "ForeignCall foreign_arguments foreign_call foreign_names our_arguments "
    "our_calls tools_named",
    "tools.foreign_events": "host_events",
    "tools.keeper": "with_keeper",
    "tools.marks": "MaskedFile",
    "tools.programs": "Program start_program",
    "tools.registry": "Tools",
    "with_profile": "with_profile",
}

__all__ = [
    "PROVIDERS",
    "AddedPlugin",
    "Agent",
    "Agents",
    "Allow",
    "Always",
    "App",
    "Approval",
    "Ask",
    "Background",
    "Block",
    "BlockAssembler",
    "BlockEnd",
    "BlockStart",
    "Chunk",
    "Commands",
    "Context",
    "Credentials",
    "CustomEvent",
    "Decision",
    "DeferredText",
    "Deny",
    "Disposer",
    "DshError",
    "Enclosure",
    "Event",
    "EventSpec",
    "Finish",
    "FinishKind",
    "ForeignCall",
    "GenerateOptions",
    "Host",
    "ImageBlock",
    "Invocation",
    "Launch",
    "Llm",
    "LlmAdapter",
    "LlmFailure",
    "Logins",
    "MaskedFile",
    "Message",
    "ModelChoice",
    "Next",
    "Option",
    "Permissions",
    "PluginConfig",
    "ProcessResult",
    "Program",
    "Prompt",
    "PromptCommand",
    "Provider",
    "ProviderData",
    "Question",
    "Reach",
    "ReasoningBlock",
    "ReasoningDelta",
    "Relaunch",
    "Reloader",
    "RequestError",
    "Retry",
    "Rewrite",
    "Sandbox",
    "Sensitive",
    "Service",
    "Session",
    "SessionSummary",
    "Sessions",
    "SkillFile",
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
    "UserQuestion",
    "Web",
    "add_witness",
    "build_config",
    "cut_end",
    "cut_start",
    "define_tool",
    "foreign_arguments",
    "foreign_call",
    "foreign_names",
    "hide_secret",
    "hide_secrets_of",
    "holds_secret",
    "host_events",
    "host_path",
    "is_private_key",
    "is_secret_file",
    "looks_secret",
    "network_variables",
    "our_arguments",
    "our_calls",
    "printable",
    "proxy_for",
    "proxy_variables",
    "read_skill",
    "redact",
    "relaunch",
    "report_error",
    "reserve_key",
    "secret_files_among",
    "secret_variables",
    "show",
    "start_program",
    "tool",
    "tools_named",
    "warn",
    "with_keeper",
    "with_profile",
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
