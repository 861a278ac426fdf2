"""Convert dsh's errors to the protocol's errors."""

from collections.abc import Mapping
from typing import Any

from acp import RequestError

from dsh import without_passwords

INVALID, INTERNAL, NOT_FOUND = -32602, -32603, -32002


def error(code: int, message: str, hint: str | None = None, data: Any = None) -> RequestError:
    """Make an error. The hint goes in the message, which is all that some editors show."""
    return RequestError(
        code, without_passwords(message + (f"\nhint: {hint}" if hint else "")), data
    )


def from_failure(failure: Mapping[str, Any]) -> RequestError:
    """Convert a failure. A missing key is not `auth_required`, which makes editors seek a login."""
    code = NOT_FOUND if failure["code"] == "NO_SESSION" else INTERNAL
    return error(code, failure["message"], failure["hint"], {"code": failure["code"]})
