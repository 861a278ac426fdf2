"""How large each model's window is: as configured, or as an overflow has shown."""

import re
from collections.abc import Callable, Mapping

from dsh import Context, LlmFailure, ModelChoice
from dsh.builtin.compaction.meter import Meter

MIN_WINDOW = 4096

_SMALL_WINDOW = 8192
# For an adapter that passes on its library's exception, with no code or size of ours.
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
    return not failure.retryable and re.search(_OVERFLOW, _own_words(failure)) is not None


def named_size(failure: LlmFailure) -> int | None:
    match = re.search(_SIZE, _own_words(failure))
    return failure.context_window or (int(match[1].replace(",", "")) if match else None)


def _own_words(failure: LlmFailure) -> str:
    return re.split(_QUOTE, failure.message, maxsplit=1)[0]


def guessed_size(refused: int, answered: int) -> int:
    """From the tokens of a request that did not fit, and of the largest that did. A guess that is
    too high costs one more refusal, and one that is too low stays, so small ones go in steps."""
    return max(answered, refused // 2, min(refused * 9 // 10, _SMALL_WINDOW), MIN_WINDOW)


class Windows:
    """What is learnt lasts as long as the process: a local server may come back with more."""

    def __init__(self, ctx: Context, configured: Mapping[str, int]) -> None:
        self._ctx, self._configured = ctx, configured
        self._learnt: dict[str, int | None] = {}

    def of(self, model: ModelChoice) -> int | None:
        given = self._configured.get(_name(model)) or self._ctx.llm.context_window(model.provider)
        return min(filter(None, (given, self._learnt.get(_name(model)))), default=None)

    def learn(self, model: ModelChoice, failure: LlmFailure, meter: Meter, weight: int) -> None:
        """A request of this weight has overflowed."""
        refused = round(weight * meter.rate)
        size = named_size(failure) or guessed_size(refused, meter.answered)
        if size > weight:  # no token is under a byte, so the server has some other, lower limit
            size = guessed_size(refused, 0)
        self._learnt[_name(model)] = size
        meter.did_not_fit(weight, self.of(model) or size)

    def mark(self, model: ModelChoice, meter: Meter) -> Callable[[], None]:
        """Returns a way to unlearn what overflows teach from now on."""
        size, rates = self._learnt.get(_name(model)), (meter.rate, meter.header_rate)

        def unlearn() -> None:
            self._learnt[_name(model)] = size
            meter.rate, meter.header_rate = rates

        return unlearn


def _name(model: ModelChoice) -> str:
    return f"{model.provider}/{model.model}"
