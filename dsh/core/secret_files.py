"""Which files hold secrets, by their names and places."""

import os
import re

_NAME = re.compile(
    r"\.env(rc|[._-].*)?|\.(npmrc|pypirc|netrc|dev\.vars)|id_(rsa|ecdsa|ed25519)"
    r"|\.?(secrets?|credentials)(\.(ya?ml|json|toml|ini))?|.*\.(env|pem|key|tfvars)"
)
_EXAMPLES = (".example", ".sample", ".template", ".dist", ".tmpl", ".md")


def is_secret_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file at this path is a file of secrets. The file itself is not read."""
    name = os.path.basename(path)
    return bool(_NAME.fullmatch(name)) and not name.endswith(_EXAMPLES)
