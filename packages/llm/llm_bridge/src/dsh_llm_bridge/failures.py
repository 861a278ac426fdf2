"""Turn a plugin's exception into an LlmFailure.

Each plugin has its own HTTP library, so errors are recognised by their attributes and class names.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from dsh import DshError, LlmFailure, redact

MAX_MESSAGE_LENGTH = 1000

_OVERFLOW = (
    r"(?i)prompt is too long|maximum context length|context[_ ]length[_ ]exceeded"
    r"|exceeds? .{0,40}(context (length|size|window|limit)|number of tokens)"
)
# After one of these keys an error quotes the conversation, which may say anything.
_QUOTE = r"""["'](?:input|content|failed_generation)\\?["']: ?"""
_LATER = "wait, then go on with --continue"
_OPTIONS = "check the model's name, and its `options` on the row 'llm-bridge'"
_STATUSES = {
    402: ("BALANCE", "top up the account"),
    404: ("NOT_FOUND", "the provider may have retired the model; choose another"),
    408: ("TIMEOUT", _LATER),
    429: ("RATE_LIMIT", _LATER),
}


class Failed(Exception):
    def __init__(self, failure: LlmFailure) -> None:
        self.failure = failure


def failure_of(error: BaseException, model: str, key_name: str | None, said: str) -> LlmFailure:
    """Classify an error. `said` is its description from `ctx.explain`."""
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, DshError):
        return LlmFailure("ADAPTER_ERROR", error.message, hint=error.hint)
    chain = list(_causes(error))
    status, wait = next(filter(None, map(_status, chain)), (0, None))
    kinds = " ".join(kind.__name__ for each in chain for kind in type(each).__mro__)
    code, hint = _judge(status, kinds, str(error), key_name)
    # Servers echo keys in errors. Redact before cutting, which could leave half a key.
    words = " ".join(redact(str(error) if code != "ADAPTER_ERROR" else said).split()) or said
    words = words if len(words) <= MAX_MESSAGE_LENGTH else f"{words[:MAX_MESSAGE_LENGTH]}..."
    retryable = code in ("RATE_LIMIT", "SERVER", "TIMEOUT", "CONNECTION")
    return LlmFailure(code, f"llm/{model} failed: {words}", retryable, wait, hint)


def _judge(status: int, kinds: str, text: str, key_name: str | None) -> tuple[str, str | None]:
    set_key = key_name and f"run `dsh keys set {key_name}`; a variable by that name wins over it"
    if status != 429 and (status == 413 or re.search(_OVERFLOW, re.split(_QUOTE, text)[0])):
        return "CONTEXT_OVERFLOW", "start a new session, or use a model with a larger window"
    if status in (401, 403):
        return "AUTH", set_key
    if status >= 500 or "overloaded_error" in text:  # which comes inside a stream, after a 200
        return "SERVER", _LATER
    if status >= 400:
        return _STATUSES.get(status, ("INVALID_REQUEST", _OPTIONS))
    if "NeedsKeyException" in kinds:
        return "MISSING_KEY", set_key
    if "Timeout" in kinds:
        return "TIMEOUT", "check the network"
    if re.search("Connect|NetworkError|RemoteProtocolError", kinds):
        return "CONNECTION", "check the network, and that the server is up"
    if re.search("ModelError|ConversationNotSupported|APIError", kinds):
        return "MODEL_ERROR", None
    return "ADAPTER_ERROR", None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. Plugins often wrap their library's error in a ModelError."""
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _status(error: BaseException) -> tuple[int, float | None] | None:
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if not isinstance(status, int):
        return None
    with suppress(ValueError):
        if 0 <= (wait := float(getattr(response, "headers", {}).get("retry-after", ""))) < math.inf:
            return status, wait
    return status, None
