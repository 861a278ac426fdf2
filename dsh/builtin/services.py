"""The plugins that provide the core services. Each is a row, replaceable like any other."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

from dsh import (
    Agents,
    Approval,
    Commands,
    Context,
    Credentials,
    Llm,
    ModelChoice,
    Prompt,
    Sensitive,
    Sessions,
    Tools,
)

# A setting may be a server's address, to which a key is then sent.
_SETS = Sensitive("gives a plugin another setting")


class ToolsPlugin:
    @dataclass
    class Config:
        max_parallel: int = 8
        """The most tool calls that run at once."""
        timeout_seconds: float = 600.0
        """The time for one call, unless its tool has its own."""

        def __post_init__(self) -> None:
            if self.max_parallel < 1 or not self.timeout_seconds > 0:
                raise ValueError("maxParallel and timeoutSeconds must be above 0")

    @staticmethod
    def apply(ctx: Context, config: Config) -> None:
        ctx.provide("tools", Tools(ctx, config.max_parallel, config.timeout_seconds))


class AgentsPlugin:
    inject = ["agent-default-model", "llm", "prompt", "sessions", "tools"]

    @dataclass
    class Config:
        max_steps: int = 500
        """The most requests to the model in one turn."""

        def __post_init__(self) -> None:
            if self.max_steps < 1:
                raise ValueError("maxSteps must be above 0")

    @staticmethod
    def apply(ctx: Context, config: Config) -> None:
        ctx.provide("agents", Agents(ctx, config.max_steps))


class DefaultModelPlugin:
    @dataclass
    class Config:
        provider: Annotated[str, Sensitive("sends conversations to another provider")]
        """The route that an adapter serves."""
        model: str
        """The model's name on that route."""

    @staticmethod
    def apply(ctx: Context, config: Config) -> None:
        ctx.provide("agent-default-model", ModelChoice(config.provider, config.model, ctx.layer))


class ApprovalPlugin:
    sensitive = Sensitive("dsh does not put its questions to you")

    @staticmethod
    def apply(ctx: Context) -> None:
        ctx.provide("approval", Approval(ctx))


class CommandsPlugin:
    @staticmethod
    def apply(ctx: Context) -> None:
        ctx.provide("commands", Commands(ctx))


class CredentialsPlugin:
    sensitive = Sensitive("dsh is not in charge of your keys")

    @dataclass
    class Config:
        settings: Annotated[dict[str, Any], _SETS] = field(default_factory=dict)
        """Plugins' settings that are no secret, by their variables' names."""

    @staticmethod
    def apply(ctx: Context, config: Config) -> None:
        given = ((name, value) for name, value in config.settings.items() if value is not None)
        settings = {name: x if isinstance(x, str) else json.dumps(x) for name, x in given}
        ctx.provide("credentials", Credentials(ctx.home, settings))


class LlmPlugin:
    @staticmethod
    def apply(ctx: Context) -> None:
        ctx.provide("llm", Llm(ctx))


class PromptPlugin:
    @staticmethod
    def apply(ctx: Context) -> None:
        ctx.provide("prompt", Prompt(ctx))


class SessionsPlugin:
    @staticmethod
    def apply(ctx: Context) -> None:
        ctx.provide("sessions", Sessions(ctx))
