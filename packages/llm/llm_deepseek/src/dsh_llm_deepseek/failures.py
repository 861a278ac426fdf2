"""Classify failures: the code, whether a retry may help, and the hint for the user."""

import dataclasses
import json
import math
import re
import time
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from dsh import Finish, LlmFailure
from dsh_llm_deepseek.window import is_overflow, overflow

MAX_MESSAGE_LENGTH = 1000
_SHORTEST_REAL_KEY = 6

_CHECK_CONFIG = "check the model's name, and the row's maxTokens and reasoningEffort"
_CHECK_URL = "check the model's name, and baseURL: most local servers want it to end in /v1"
_STATUSES = {
    400: ("INVALID_REQUEST", "refused the request", _CHECK_CONFIG),
    402: ("BALANCE", "says that the account's balance is used up", "top up the account"),
    404: ("NOT_FOUND", "has no such model or path", _CHECK_URL),
    408: ("TIMEOUT", "gave up waiting for the request", "check the network"),
    422: ("INVALID_REQUEST", "refused a parameter", _CHECK_CONFIG),
    429: ("RATE_LIMIT", "is limiting the rate of requests", "wait, then go on with --continue"),
}
_PASSING = ("RATE_LIMIT", "SERVER", "TIMEOUT")
# OpenAI and Moonshot send these with a 429. Gemini uses the same words for a temporary limit.
_SPENT = {"insufficient_quota", "exceeded_current_quota_error"}
_MODERATED = r"(?i)moderation|flagged|guardrail|content[_ ](management[_ ])?(policy|filter)"
_ABOUT_THE_KEY = r"(?i)^$|\bkey\b|token|credential|authenticat|unauthori"
_BAD_KEY = r"(?i)\bapi[ _]key\b.{0,12}(invalid|not valid|expired)|(valid|incorrect) api[ _]key"
# After these an error quotes the conversation or the model's output, which may say anything.
_QUOTING = r"""["'](?:input|content|failed_generation)\\?["']: ?"""
_NAMED_STATUSES = {
    **dict.fromkeys(("server_error", "api_error", "overloaded_error"), "500"),
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded"), "429"),
}


class _Error(NamedTuple):
    said: str
    labels: set[str]
    status: int | None


class Failed(Exception):
    def __init__(self, failure: LlmFailure) -> None:
        self.failure = failure


def how_to_set(key_name: str) -> str:
    return f"run `dsh keys set {key_name}`, or export {key_name}"


def from_response(
    server: str, status: int, body: str, retry_after: str, key_name: str | None
) -> LlmFailure:
    """Classify a response that is not a stream of events."""
    error = _read_error(body)
    if status < 300 and error.status:  # OpenRouter has sent its headers before the model fails
        status = error.status
    words = " ".join([re.split(_QUOTING, body, maxsplit=1)[0], *sorted(error.labels)])
    if status != 429 and (status == 413 or is_overflow(words)):
        return overflow(words, error.said)
    is_about_key = status in (401, 403) or (status == 400 and re.search(_BAD_KEY, words))  # Gemini
    if error.labels & _SPENT or "credit balance is too low" in error.said:  # Anthropic's is a 400
        code, what, hint = _STATUSES[402]
    elif status in (400, 403) and re.search(_MODERATED, words):
        code, what = "CONTENT_FILTER", "refused the conversation under its content policy"
        hint = "start a new session without what it flagged, or choose another model"
    elif status == 403 and key_name and not re.search(_ABOUT_THE_KEY, error.said):
        code, what = "FORBIDDEN", "does not allow the request"
        hint = f"check that the key {key_name} may use this model, and from this place"
    elif is_about_key and key_name:
        code, what = "AUTH", f"refused the key {key_name}"
        hint = f"{how_to_set(key_name)}; the environment wins over a stored key"
    elif is_about_key:
        code, what, hint = "AUTH", "wants a key", "name one with apiKeyEnv in the row's config"
    elif status >= 500:
        code, what, hint = "SERVER", "failed or is overloaded", "wait, then go on with --continue"
    elif 300 <= status < 400:
        code, what = "REDIRECT", "redirects the request, which is never followed"
        hint = "set baseURL to the final address"
    elif status < 300:
        code, what, hint = "BAD_RESPONSE", "did not answer with a stream of events", _CHECK_URL
    else:
        code, what, hint = _STATUSES.get(status, _STATUSES[400])
    message = f"{server} {what} (HTTP {status}): {error.said}".removesuffix(": ")
    return LlmFailure(code, message, code in _PASSING, _seconds(retry_after), hint)


def from_stream(event: str) -> LlmFailure:
    """Classify an error object inside a stream. Most carry an HTTP status."""
    error = _read_error(event)
    failure = from_response("the server", error.status or 400, event, "", None)
    if failure.code in (*_PASSING, "BALANCE", "CONTENT_FILTER", "CONTEXT_OVERFLOW"):
        return failure
    return LlmFailure("STREAM_ERROR", f"the server failed while answering: {error.said}")


def from_finish_reason(reason: str) -> Finish:
    match reason:
        case "":
            failure = LlmFailure("STREAM_CLOSED", "the stream closed before its finish", True)
        case "insufficient_system_resource":
            failure = LlmFailure("SERVER", f"the server ran short while answering ({reason})", True)
        case "error":
            failure = LlmFailure("SERVER", "the server failed while answering", True)
        case "content_filter":
            failure = LlmFailure("CONTENT_FILTER", "the server's content filter stopped the answer")
        case "aborted" | "abort":  # the second is vLLM's
            return Finish("aborted", LlmFailure("ABORTED", "the server aborted the answer"))
        case _:
            failure = LlmFailure("BAD_RESPONSE", f"the answer ended for the reason '{reason}'")
    return Finish("error", failure)


def fit_to_show(failure: LlmFailure, secrets: Iterable[str]) -> LlmFailure:
    """Redact and shorten a message. Servers echo keys, and cutting first could leave half a key."""
    message = failure.message
    for secret in filter(None, secrets):
        # Inside quoted JSON, any character may have a backslash before it.
        pattern = r"\\{0,3}".join(map(re.escape, secret))
        if len(secret) < _SHORTEST_REAL_KEY:  # a local server's `x` is part of many words
            pattern = rf"(?<!\w){pattern}(?!\w)"
        message = re.sub(pattern, "[redacted]", message)
    if len(message) > MAX_MESSAGE_LENGTH:
        message = f"{message[:MAX_MESSAGE_LENGTH]}..."
    return dataclasses.replace(failure, message=" ".join(message.split()))


def _read_error(body: str) -> _Error:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        parsed = None
    match parsed:
        case {"error": dict(error)} | [{"error": dict(error)}]:  # the list is Gemini's
            pass
        case {"error": str(said)}:
            error = {"message": said}
        case _:
            error = parsed if isinstance(parsed, dict) else {}
    labels = {str(error.get(name)) for name in ("code", "type", "status")}
    numbers = (_NAMED_STATUSES.get(label, label) for label in sorted(labels))
    status = next((int(x) for x in numbers if re.fullmatch(r"[45]\d\d", x)), None)
    match error:
        case {"message": str(said), "metadata": {"raw": str(providers)}}:  # OpenRouter
            return _Error(f"{said}: {providers}", labels, status)
        case {"message": str(said)}:
            return _Error(said, labels, status)
    return _Error(body.strip(), labels, status)


def _seconds(retry_after: str) -> float | None:
    """Parse `Retry-After`, which is a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None
