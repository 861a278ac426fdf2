"""How large each model's window is: as configured, or as an overflow has shown."""

import re
from collections.abc import Callable, Mapping

from dsh import Context, LlmFailure, ModelChoice
from dsh.builtin.compaction.meter import Meter

MIN_WINDOW = 4096

_SMALL_WINDOW = 8192
# Recognises an overflow from an adapter that passes on its library's error, with no code or size.
_OVERFLOW = (
    r"(?i)maximum context length|(prompt|input) is too long"
    r"|context[_ ]?(length|size|window)[_ ]?exceeded|exceeds? .{0,30}context (length|size|window)"
)
# After one of these keys an error quotes the request, which may say anything.
_QUOTE = r"""["'](?:input|content|failed_generation)\\?["']: ?"""
_SIZE = (
    r"(?i)(?:context (?:length|size|window)(?: is| of)?|tokens allowed| >)"
    r" \(?(\d[\d,]{3,10})"
)


def is_overflow(failure: LlmFailure) -> bool:
    if failure.code == "CONTEXT_OVERFLOW" or failure.context_window:
        return True
    return (
        not failure.retryable and re.search(_OVERFLOW, _message_without_quote(failure)) is not None
    )


def named_size(failure: LlmFailure) -> int | None:
    match = re.search(_SIZE, _message_without_quote(failure))
    return failure.context_window or (int(match[1].replace(",", "")) if match else None)


def _message_without_quote(failure: LlmFailure) -> str:
    return re.split(_QUOTE, failure.message, maxsplit=1)[0]


def guessed_size(refused: int, answered: int) -> int:
    """Guess a window from the tokens of a refused request, and of the largest answered request.

    A guess that is too high costs one more refusal, but a low guess is never corrected, so small
    windows shrink in small steps.
    """
    return max(answered, refused // 2, min(refused * 9 // 10, _SMALL_WINDOW), MIN_WINDOW)


class Windows:
    """The window sizes. Learnt sizes are not saved: a local server may restart with more."""

    def __init__(self, ctx: Context, configured: Mapping[str, int]) -> None:
        self._ctx, self._configured = ctx, configured
        self._learnt: dict[str, int | None] = {}

    def of(self, model: ModelChoice) -> int | None:
        stated = self._ctx.llm.context_window(model.provider, model.model)
        given = self._configured.get(_name(model)) or stated
        return min(filter(None, (given, self._learnt.get(_name(model)))), default=None)

    def learn(self, model: ModelChoice, failure: LlmFailure, meter: Meter, weight: int) -> None:
        """Learn from the overflow of a request of this weight."""
        refused = round(weight * meter.rate)
        size = named_size(failure) or guessed_size(refused, meter.answered)
        if size > weight:  # a token is at least a byte, so the server has another, lower limit
            size = guessed_size(refused, 0)
        self._learnt[_name(model)] = size
        meter.did_not_fit(weight, self.of(model) or size)

    def mark(self, model: ModelChoice, meter: Meter) -> Callable[[], None]:
        """Return a function that forgets whatever overflows teach from now on."""
        size, rates = self._learnt.get(_name(model)), (meter.rate, meter.header_rate)

        def unlearn() -> None:
            self._learnt[_name(model)] = size
            meter.rate, meter.header_rate = rates

        return unlearn


def _name(model: ModelChoice) -> str:
    return f"{model.provider}/{model.model}"
