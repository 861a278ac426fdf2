"""Detect a conversation that has outgrown the context window, whether refused or silently cut."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh import (
    GenerateOptions,
    LlmFailure,
    Message,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
)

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
# No window is smaller, so a lower count from a server is false.
MIN_TOKENS = 1000
_WORKABLE = 6000  # about what an 8k window holds, once the server drops whole messages
# A word, or a few letters of a script that has no spaces.
_AT_LEAST_A_TOKEN = r"[\u3040-\u9fff]{1,3}|[^\W_]{1,16}"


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


class Count(NamedTuple):
    request: GenerateOptions
    read: int
    """The tokens that the server says that it read."""
    sent: int
    """A lower bound on the tokens that were sent."""

    @property
    def failure(self) -> LlmFailure | None:
        if not MIN_TOKENS <= self.read < 0.9 * self.sent:
            return None
        return LlmFailure(
            "CONTEXT_CUT",
            f"the server cut the conversation: it read {self.read:,} tokens "
            f"of at least {self.sent:,}",
            hint="give the model a larger context window (for Ollama, start the server with "
            "OLLAMA_CONTEXT_LENGTH=32768 or more), and set the row's contextWindow to that",
            # With a size, dsh compacts to fit. A smaller window is better enlarged by the user.
            context_window=self.read if self.read >= _WORKABLE else None,
        )


def count(request: GenerateOptions, body_bytes: int, usage: Usage, before: Count | None) -> Count:
    """Compare the tokens that the server read with the tokens sent.

    Ollama silently drops what does not fit its window, and only its token count shows that.
    Counting words detects a cut only at about twice the window. With the previous step's count, a
    cut shows as soon as the server's count stops growing.
    """
    read = usage.input_tokens
    if usage.cached_tokens > read:  # this server leaves them out
        read += usage.cached_tokens
    sent = 0
    if before and (added := _added(before.request, request)):
        sent = before.sent + _words(_texts_of(added))
    elif body_bytes > 5 * read:  # a token is about four bytes, so most requests need no counting
        sent = _words([request.system, *_texts_of(request.messages)])
    return Count(request, read, max(read, sent))


def _added(old: GenerateOptions, new: GenerateOptions) -> Sequence[Message]:
    """Return the messages added within one turn. At a new turn, templates drop past reasoning."""
    if (old.model, old.system, old.tools) != (new.model, new.system, new.tools):
        return ()
    added = new.messages[len(old.messages) :]
    goes_on = all(a is b for a, b in zip(old.messages, new.messages, strict=False))
    return added if goes_on and all(each.role != "user" for each in added) else ()


def _words(texts: Iterable[str]) -> int:
    return sum(len(re.findall(_AT_LEAST_A_TOKEN, text)) for text in texts)


def _texts_of(messages: Iterable[Message | ToolResultBlock]) -> Iterator[str]:
    """Yield the texts that every chat template keeps. Many drop past reasoning, and some tools."""
    for block in (block for each in messages for block in each.content):
        match block:
            case TextBlock(text):
                # A server with no reasoning parser leaves the reasoning in the answer's text.
                yield text.rpartition("</think>")[2]
            case ToolCallBlock(arguments=text):
                yield text
            case ToolResultBlock():
                yield from _texts_of([block])
