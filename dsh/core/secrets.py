"""Telling secrets from other text."""

import re

_SECRET_NAME = (
    r"(?i)(secret|passw(or)?d|passphrase|credential|cookie|authorization|apikey"
    r"|(^|[_.-])(keys?|token|pass|pat|auth|dsn)([_.-]|$)|token$)"
)
# A user name alone is a token in an HTTP URL, but only a login in an SSH one.
_USERINFO = r"(?i)(https?://)[^/\s]*@|(://)[^/\s:@]*:[^/\s]*@"


def looks_secret(name: str, value: str = "") -> bool:
    """Whether a variable or config key is named like a secret, or holds a URL with a password."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(re.search(_SECRET_NAME, words) or re.search(_USERINFO, value))


def without_passwords(text: str) -> str:
    """`text` with the credentials taken out of every URL in it."""
    return re.sub(_USERINFO, lambda match: match[1] or match[2], text)
