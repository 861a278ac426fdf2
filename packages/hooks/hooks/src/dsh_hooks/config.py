"""A row's config: one plugin's hooks, by name."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from dsh import PluginConfig, Sensitive

EventName = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "AgentResponse",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "PostCompact",
    "SessionEnd",
]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

_DEFAULT_SECONDS = {"claude-code": 600, "codex": 600, "cursor": 60, "copilot": 30, "gemini": 60}
_PROMPT_SECONDS = 30


class Hook(PluginConfig):
    event: EventName
    command: str = Field(pattern=r"^[^\x00]+$", description="Run by bash, in the workspace.")
    matcher: str = ""
    condition: str = Field(default="", alias="if", pattern=r"(?s)^([\w*-]+(\(.*\))?)?$")
    timeout_seconds: float | None = Field(default=None, gt=0)
    background: bool = False
    fail_closed: bool = Field(default=False, description="Whether any failure denies.")
    max_continuations: int | None = Field(default=None, ge=0)
    agent: Literal["claude-code", "codex", "cursor", "copilot", "gemini"] = "claude-code"
    native_event: str = Field(default="", description="The agent's own name for the event.")

    @field_validator("matcher")
    @classmethod
    def _is_a_pattern(cls, matcher: str) -> str:
        try:
            return "" if matcher == "*" else re.compile(matcher).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None

    @property
    def dialect(self) -> str:
        """Whose input the hook gets. Under Claude Code's name for an event, that is Claude's."""
        return self.agent if self.native_event or self.agent == "codex" else "claude-code"

    @property
    def seconds(self) -> float:
        most = _PROMPT_SECONDS if self.event.startswith("UserPrompt") else float("inf")
        return self.timeout_seconds or min(_DEFAULT_SECONDS[self.agent], most)

    @property
    def is_about_calls(self) -> bool:
        return "ToolUse" in self.event

    @property
    def decides_on_calls(self) -> bool:
        is_gate = self.event == "PreToolUse" or self.native_event == "beforeReadFile"
        return is_gate and not self.background


class Option(PluginConfig):
    variable: Variable = Field(description="The environment variable or stored key with its value.")
    default: str | None = None
    secret: bool = False


class Source(PluginConfig):
    root: str = Field(default=".", description="The directory of the hooks' own files.")
    data_row: str = Field(default="", description="The row whose data directory they get.")
    code_digest: str = ""


class Config(PluginConfig):
    name: str = Field(default="", description="The plugin that messages name.")
    hooks: Annotated[dict[str, Hook], Sensitive("runs the hook", when="added")] = {}
    source: Annotated[Source, Sensitive("gives its hooks new code")] = Source()
    options: Annotated[
        dict[str, Option], Sensitive("gives its hooks the option", when="added")
    ] = {}
    max_continuations: int = Field(default=100, ge=0, description="For one message of the user's.")
