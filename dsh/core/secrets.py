"""Telling secrets from other text."""

import re

_SECRET_NAME = (
    r"(?i)(secret|passw(or)?d|passphrase|credential|cookie|authorization|(api|private|access)key"
    r"|(^|[_.-])(keys?|token|pass|pw|pat|auth|dsn)([_.-]|$)|token$|[_.-]pwd$)"
)
# A user name alone is a token in an HTTP URL, but only a login in an SSH one.
_USERINFO = r"(?i)(https?://)[^/\s]*@|(://)[^/\s:@]*:[^/\s]*@"
_SETTING = r"(?i)(passw(or)?d|\bpwd|secret|token|api[_-]?key)=[^\s&;$<]"


def looks_secret(name: str, value: str = "") -> bool:
    """Whether a variable or config key is named like a secret, or its value holds a password."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return any(map(re.search, (_SECRET_NAME, _USERINFO, _SETTING), (words, value, value)))


def without_passwords(text: str) -> str:
    """`text` with the credentials taken out of every URL in it."""
    return re.sub(_USERINFO, lambda match: match[1] or match[2], text)
