"""A row's config, and the defaults that only DeepSeek's own route gets."""

import os
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from dsh import Sensitive

OFFICIAL_ROUTE = "deepseek-official"
OFFICIAL_URL = "https://api.deepseek.com"
OFFICIAL_WINDOW = 1_000_000


@dataclass
class Config:
    route: str = OFFICIAL_ROUTE
    """The PROVIDER of PROVIDER/MODEL."""
    base_url: Annotated[str | None, Sensitive("moves the model endpoint")] = None
    """The API's address. A route of your own needs one."""
    api_key_env: Annotated[str | None, Sensitive("sends another key to the model endpoint")] = None
    """The key's name, in capitals, and not the key."""
    dialect: Literal["deepseek", "openai"] | None = None
    """Which variant of the API to speak. By default it follows from the address."""
    reasoning_effort: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    """How much the model thinks before it answers."""
    max_tokens: int | None = None
    """The output limit of one request."""
    context_window: int | None = None
    """How many tokens the route's models take."""
    vision: bool = False
    """Whether images are sent."""
    # `int |` lets a whole number pass as it is, where converting it would load pydantic.
    connect_timeout_seconds: int | float = 15
    """The longest wait for a connection."""
    idle_timeout_seconds: int | float = 300
    """The longest wait for any byte."""
    stall_timeout_seconds: int | float = 660  # DeepSeek may queue a request for ten minutes
    """The longest wait for an event; keep-alive comments do not count."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\s]+", self.route):
            raise ValueError("route must be a name with no slash or space in it")
        if self.base_url is None and self.route != OFFICIAL_ROUTE:
            raise ValueError("a route of your own needs baseURL, such as http://localhost:8080/v1")
        if self.base_url is not None and not is_http_url(self.base_url):
            raise ValueError("baseURL must start with http:// or https:// and a host")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("apiKeyEnv is the key's name in capitals, such as MY_KEY, not the key")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise ValueError("maxTokens must be above 0")
        if self.context_window is not None and self.context_window < 1:
            raise ValueError("contextWindow must be above 0")
        for name in ("connect", "idle", "stall"):
            if not getattr(self, f"{name}_timeout_seconds") > 0:
                raise ValueError(f"{name}TimeoutSeconds must be above 0")

    @property
    def endpoint(self) -> str:
        return self.base_url or os.environ.get("DEEPSEEK_BASE_URL", "").strip() or OFFICIAL_URL

    @property
    def key_name(self) -> str | None:
        return self.api_key_env or ("DEEPSEEK_API_KEY" if self.route == OFFICIAL_ROUTE else None)

    @property
    def window(self) -> int | None:
        return self.context_window or (OFFICIAL_WINDOW if self.route == OFFICIAL_ROUTE else None)

    @property
    def is_openai_itself(self) -> bool:
        hosts = r"https://([\w-]+\.)*(api\.openai\.com|openai\.azure\.com)(/.*)?"
        return re.fullmatch(hosts, self.endpoint) is not None

    @property
    def speaks_deepseek(self) -> bool:
        if self.dialect:
            return self.dialect == "deepseek"
        return self.route == OFFICIAL_ROUTE or f"{self.base_url}/".startswith(f"{OFFICIAL_URL}/")


def is_http_url(text: str) -> bool:
    return re.fullmatch(r"https?://[^/?#\s]\S*", text) is not None
