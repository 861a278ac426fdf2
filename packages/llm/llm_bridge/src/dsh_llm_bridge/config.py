"""The row's config."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from dsh import Sensitive

ROUTE = "llm"
_ALLOW = Sensitive("lets llm's tools run unasked", when="added")
# Removing an entry counts too: a toolbox with no entry is made without its arguments.
_TOOLBOX = Sensitive("changes llm's toolbox")
# llm's plugins have no common name for an address.
_ADDRESS = Sensitive(
    "moves the endpoint of llm's model", keys=("base_url", "api_base", "endpoint", "url", "host")
)


@dataclass
class Config:
    allow: Annotated[bool | list[str], _ALLOW] = False
    """The tools that run without asking, by llm's names; or true, for all."""
    options: dict[str, Annotated[dict[str, Any], _ADDRESS]] = field(default_factory=dict)
    """The options to send, by model id or alias."""
    toolboxes: dict[str, Annotated[dict[str, Any], _TOOLBOX]] = field(default_factory=dict)
    """The constructor's arguments, by toolbox name."""
    context_window: int | None = None
    """How many tokens its models take. Without it, the size is learnt from an overflow."""
    # `int |` lets a whole number pass as it is, where converting it would load pydantic.
    idle_timeout_seconds: int | float = 600
    """How long a model may send nothing."""

    def __post_init__(self) -> None:
        if not self.idle_timeout_seconds > 0:
            raise ValueError("idleTimeoutSeconds must be above 0")
        if self.context_window is not None and self.context_window < 1:
            raise ValueError("contextWindow must be above 0")

    def allows(self, tool: str) -> bool:
        return self.allow if isinstance(self.allow, bool) else tool in self.allow
