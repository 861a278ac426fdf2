"""A row's config, and the defaults that a known provider's route gets."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from dsh import PROVIDERS, Sensitive
from dsh_llm_deepseek.known import PRESETS, Dialect, address_of, window_of

OFFICIAL_ROUTE = "deepseek-official"
OFFICIAL_WINDOW = 1_000_000


@dataclass
class Config:
    route: str = OFFICIAL_ROUTE
    """The PROVIDER of PROVIDER/MODEL."""
    base_url: Annotated[str | None, Sensitive("moves the model endpoint")] = None
    """The API's address. A route of your own needs one."""
    api_key_env: Annotated[str | None, Sensitive("sends another key to the model endpoint")] = None
    """The key's name, in capitals, and not the key."""
    dialect: Dialect | None = None
    """Which API to speak. By default it follows from the provider or the address."""
    reasoning_effort: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    """How much the model thinks before it answers."""
    max_tokens: int | None = None
    """The output limit of one request."""
    context_window: int | None = None
    """How many tokens the route's models take."""
    vision: bool | None = None
    """Whether images are sent. By default, only to a known provider."""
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
        if self.base_url is None and self.route not in PRESETS:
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
    def provider(self) -> str | None:
        """The known provider whose defaults apply.

        A row with an address of its own gets no provider's key unasked, whatever its route is
        called. The exception is DeepSeek's route, where the address is a proxy's.
        """
        return self.route if self.base_url is None or self.route == OFFICIAL_ROUTE else None

    @property
    def endpoint(self) -> str:
        return self.base_url or address_of(self.route)

    @property
    def endpoint_source(self) -> str:
        """Where the user sets the address."""
        if self.base_url:
            return "baseURL"
        return PRESETS[self.route].variable or PRESETS[self.route].variables[0]

    @property
    def key_names(self) -> tuple[str, ...]:
        """The variables that may hold the key. The first that does counts."""
        usual = next((each.key_names for each in PROVIDERS if each.name == self.provider), ())
        return (self.api_key_env,) if self.api_key_env else usual

    @property
    def key_name(self) -> str | None:
        return next(iter(self.key_names), None)

    @property
    def is_hosted(self) -> bool:
        """Whether it is a known provider's service, which refuses what does not fit its window."""
        return self.provider not in (None, "ollama")

    def window(self, model: str = "") -> int | None:
        if self.context_window or not self.is_hosted:
            return self.context_window
        return OFFICIAL_WINDOW if self.route == OFFICIAL_ROUTE else window_of(model)

    def sends_images(self, model: str) -> bool:
        if self.vision is not None:
            return self.vision
        return "flash" in model if self.route == OFFICIAL_ROUTE else self.provider is not None

    @property
    def is_openai_itself(self) -> bool:
        hosts = r"https://([\w-]+\.)*(api\.openai\.com|openai\.azure\.com)(/.*)?"
        return re.fullmatch(hosts, self.endpoint) is not None

    @property
    def speaks(self) -> Dialect:
        if self.dialect:
            return self.dialect
        address = f"{self.endpoint}/"
        if address.startswith(f"{PRESETS['openai'].url}/"):
            return "responses"
        if self.provider:
            return PRESETS[self.provider].dialect
        found = (x.dialect for x in PRESETS.values() if address.startswith(f"{x.url}/"))
        # Anthropic's address also serves chat completions, and a row must ask for anything else.
        return next((each for each in found if each != "anthropic"), "openai")


def is_http_url(text: str) -> bool:
    return re.fullmatch(r"https?://[^/?#\s]\S*", text) is not None
