"""The providers that dsh knows by name, for whatever has to offer them or explain their keys."""

from typing import NamedTuple


class Provider(NamedTuple):
    name: str
    """Its route: the PROVIDER of PROVIDER/MODEL."""
    title: str
    key_name: str | None
    """Its key's variable, or None if it needs no key."""
    url: str
    """Where to get a key, or the program if it needs no key."""
    models: tuple[str, ...]
    """Suggestions, the usual choice first. Any other model of the provider's works too."""
    package: str = "dsh-llm-deepseek"
    """The package that serves the route. Every profile starts with this one."""
    other_key_names: tuple[str, ...] = ()
    """Variables that its own clients also read. Each counts only without the ones before it."""

    @property
    def key_names(self) -> tuple[str, ...]:
        return (self.key_name, *self.other_key_names) if self.key_name else ()


PROVIDERS = (
    Provider(
        "deepseek-official",
        "DeepSeek",
        "DEEPSEEK_API_KEY",
        "https://platform.deepseek.com/api_keys",
        ("deepseek-flash", "deepseek-v4-pro"),
    ),
    Provider(
        "openai",
        "OpenAI",
        "OPENAI_API_KEY",
        "https://platform.openai.com/api-keys",
        ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
    ),
    Provider(
        "anthropic",
        "Anthropic",
        "ANTHROPIC_API_KEY",
        "https://platform.claude.com/settings/keys",
        ("claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-5-5"),
    ),
    Provider(
        "gemini",
        "Google Gemini",
        "GEMINI_API_KEY",
        "https://aistudio.google.com/apikey",
        ("gemini-flash-latest", "gemini-pro-latest"),
        other_key_names=("GOOGLE_API_KEY",),
    ),
    Provider(
        "openrouter",
        "OpenRouter",
        "OPENROUTER_API_KEY",
        "https://openrouter.ai/settings/keys",
        ("anthropic/claude-sonnet-5.5", "openai/gpt-6.2-sol"),
    ),
    Provider("ollama", "Ollama", None, "https://ollama.com/download", ("qwen3-coder", "gpt-oss")),
)

FALLBACK_ROUTES = ("openai", "anthropic", "gemini", "openrouter", "ollama")
"""The routes that `dsh-llm-deepseek` serves only while no other row does."""
