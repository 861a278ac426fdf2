"""A row's config: one plugin's hooks, by name."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from dsh import Sensitive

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

_DEFAULT_SECONDS = {"claude-code": 600, "codex": 600, "cursor": 60, "copilot": 30, "gemini": 60}
_PROMPT_SECONDS = 30


@dataclass(frozen=True)
class Hook:
    event: EventName
    command: str
    """Run by bash, in the workspace."""
    matcher: str = ""
    condition: str = ""
    """A rule that a call must meet, such as `Bash(git push *)`."""
    # `int |` lets a whole number pass as it is, where converting it would load pydantic.
    timeout_seconds: int | float | None = None
    background: bool = False
    fail_closed: bool = False
    """Whether any failure of the hook denies."""
    max_continuations: int | None = None
    agent: Literal["claude-code", "codex", "cursor", "copilot", "gemini"] = "claude-code"
    native_event: str = ""
    """The agent's own name for the event."""

    def __post_init__(self) -> None:
        if "\0" in self.command or not self.command.strip():
            raise ValueError("command is a line for bash")
        if not re.fullmatch(r"(?s)([\w*-]+(\(.*\))?)?", self.condition):
            raise ValueError("condition is one rule, such as Bash(git push *)")
        if not self.seconds > 0 or self.timeout_seconds == 0:
            raise ValueError("timeoutSeconds is above 0")
        try:
            re.compile(self.matcher)
        except re.error as error:
            raise ValueError(f"matcher is not a regular expression: {error}") from None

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


@dataclass(frozen=True)
class Option:
    variable: str
    """The environment variable or stored key that holds its value."""
    default: str | None = None
    secret: bool = False


@dataclass(frozen=True)
class Source:
    root: str = "."
    """The directory of the hooks' own files."""
    data_row: str = ""
    """The row whose data directory they get, if not their own."""
    code_digest: str = ""


_OF = " of {$plugin}"
_WHEN = (" at {event}", " for {matcher}", " if {condition}")
_RUNS = Sensitive(
    "runs a hook",
    when="added",
    phrases=(_OF, *_WHEN, ", {$confined}: `{command}`"),
    usual=("agent", "nativeEvent", "timeoutSeconds", "maxContinuations"),
)
_GIVES = Sensitive(
    "gives the hooks",
    when="added",
    phrases=(_OF, " your {variable}", ", or else {default}"),
    usual=("secret",),
)
_NEW_CODE = Sensitive(
    "gives new code to the hooks",
    phrases=(_OF, ", from {root}"),
    usual=("root=plugin", "dataRow=mcp:{$plugin}", "codeDigest"),
)


@dataclass(frozen=True)
class Config:
    name: str = ""
    """The plugin that messages name."""
    hooks: Annotated[dict[str, Hook], _RUNS] = field(default_factory=dict)
    source: Annotated[Source, _NEW_CODE] = field(default_factory=Source)
    options: Annotated[dict[str, Option], _GIVES] = field(default_factory=dict)
    max_continuations: int = 100
    """How often the hooks may keep one turn going."""
