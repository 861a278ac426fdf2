"""Detect that a conversation has outgrown the model's context window, and find its size."""

import re

from dsh import LlmFailure

_OVERFLOW = (
    r"(?i)maximum (context|model|prompt|allowed input) length"
    r"|context[_ ](length|size|window|limit)[_ ](has been )?exceed"
    r"|(exceeds?|(greater|longer) than) .{0,30}context[_ ](length|size|window|limit)"
    r"|(prompt|input) is too long|token count.{0,20} exceeds|exceeded model token limit"
    r"|reduce the length of the messages|context length (is|of) only"
)
# The text just before the window's size. An error usually gives the request's size too.
_BEFORE_SIZE = (
    r"n_ctx\W{1,6}",  # llama.cpp, LM Studio
    r"(?:context|maximum [a-z ]{5,13}) (?:length|size|window)(?: is| of)?(?: only)? \(?",  # most
    r" > ",  # Anthropic
    r"tokens allowed \(?",  # Gemini
    r"token limit: |the limit of |model with ",  # Kimi, OpenAI, Mistral
)


def is_overflow(body: str) -> bool:
    return re.search(_OVERFLOW, body) is not None


def overflow(body: str, said: str) -> LlmFailure:
    size = re.search(rf"(?i)(?:{'|'.join(_BEFORE_SIZE)})([1-9][\d,]{{1,11}}\d)", f"{said}\n{body}")
    return LlmFailure(
        "CONTEXT_OVERFLOW",
        f"the conversation no longer fits the model's context window: {said}".removesuffix(": "),
        hint="start a new session, lower the row's maxTokens, or use a model with a larger window",
        context_window=int(size[1].replace(",", "")) if size else None,
    )
