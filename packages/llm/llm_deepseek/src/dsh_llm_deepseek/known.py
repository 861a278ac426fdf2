"""What is known of each provider's address, and of a model from its name."""

import os
import re
from typing import Literal, NamedTuple

Dialect = Literal["deepseek", "openai", "responses", "anthropic", "gemini", "openrouter"]


class Preset(NamedTuple):
    url: str
    variables: tuple[str, ...]
    """Each gives another address. The first that is set counts."""
    dialect: Dialect

    @property
    def variable(self) -> str | None:
        return next((x for x in self.variables if os.environ.get(x, "").strip()), None)


PRESETS = {
    "deepseek-official": Preset("https://api.deepseek.com", ("DEEPSEEK_BASE_URL",), "deepseek"),
    # Many servers that OPENAI_BASE_URL points at have only chat completions.
    "openai": Preset("https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "openai"),
    "anthropic": Preset("https://api.anthropic.com/v1", ("ANTHROPIC_BASE_URL",), "anthropic"),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL"),
        "gemini",
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1", ("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"), "openrouter"
    ),
    "ollama": Preset("http://127.0.0.1:11434/v1", ("OLLAMA_HOST",), "openai"),
}

# The first match counts. OpenAI's figures are the most input, which is below the whole window.
_WINDOWS = (
    (r"gpt-4o|gpt-4-turbo|gpt-.*-chat", 128_000),
    (r"gpt-4\.1", 1_047_576),
    (r"gpt-5(\.[1-3])?(-|$)|gpt-5\.\d-(mini|nano|cyber)", 272_000),
    (r"gpt-[56]", 922_000),
    (r"o[134](-|$)", 200_000),
    (r"gemini-(2\.5|3|flash|pro)(?!.*(image|tts))", 1_048_576),
    (r"deepseek-(flash|v4)", 1_000_000),
)


def address_of(provider: str) -> str:
    """Return the API's address, reading its variable as the provider's own client does."""
    preset = PRESETS[provider]
    if preset.variable is None:
        return preset.url
    given, mark, query = os.environ[preset.variable].strip().partition("?")
    given = given.rstrip("/")
    if provider == "ollama":
        given = _ollama_url(given)
    if provider in ("anthropic", "ollama"):
        given = f"{given.removesuffix('/v1')}/v1"
    elif provider == "gemini" and not given.endswith(("/openai", "/v1")):
        given = f"{given.removesuffix('/v1beta')}/v1beta/openai"
    return given + mark + query


def _ollama_url(given: str) -> str:
    """OLLAMA_HOST may lack its scheme, host or port. Its server also listens by it, on 0.0.0.0."""
    if "://" not in given:
        host, slash, path = given.partition("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        given = f"http://{host}{port}{slash}{path}"
    return re.sub(r"://(0\.0\.0\.0|\[::\]|(?=:))(?=[:/]|$)", "://127.0.0.1", given)


def is_claude(model: str) -> bool:
    return "claude" in model


def is_recent_claude(model: str) -> bool:
    """Whether it is 4.6 or later, and so thinks adaptively and has the large window."""
    version = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d\d?)(?!\d))?", model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (4, 6)


def window_of(model: str) -> int | None:
    """Return a hosted model's window. One that is unknown here is learnt from its first refusal."""
    if is_claude(model):
        return 1_000_000 if is_recent_claude(model) else 200_000
    name = model.rpartition("/")[2]
    return next((size for pattern, size in _WINDOWS if re.match(pattern, name)), None)
