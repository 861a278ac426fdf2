"""Convert dsh's errors to the protocol's errors."""

from collections.abc import Mapping
from typing import Any

from acp import RequestError

from dsh import without_passwords

INVALID, INTERNAL, NOT_FOUND, AUTH_REQUIRED = -32602, -32603, -32002, -32000
_CODES = {"NO_SESSION": NOT_FOUND, "NO_MODEL": INVALID, "MISSING_KEY": AUTH_REQUIRED}


def error(code: int, message: str, hint: str | None = None, data: Any = None) -> RequestError:
    """Make an error. The hint goes in the message, which is all that some editors show."""
    return RequestError(
        code, without_passwords(message + (f"\nhint: {hint}" if hint else "")), data
    )


def from_failure(failure: Mapping[str, Any]) -> RequestError:
    """Convert a failure. For a missing key, an editor then offers the authentication method."""
    code = _CODES.get(failure["code"], INTERNAL)
    return error(code, failure["message"], failure["hint"], {"code": failure["code"]})
