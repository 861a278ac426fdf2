"""Which files hold secrets. Redaction, isolated plugins and exports all go by this one list."""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

_DATA = r"ya?ml|json5?|jsonc|toml|ini|cfg|conf|properties|xml|txt|csv"
# Not compiled here, since that takes a millisecond of every start.
_SECRET_NAME = rf"""(?x)
    \.env(rc|[._-].*)? | \.flaskenv | \.dev\.vars(\..*)?
    | [._](npmrc|pypirc|netrc|pgpass|htpasswd|s3cfg|boto|dockercfg|terraformrc|databrickscfg)
    | \.(git-credentials|my\.cnf|vault[_-](token|pass(word)?)(\.txt)?) | kubeconfig(\.({_DATA}))?
    | id_(rsa|dsa|ecdsa|ed25519)[\w.@-]* | ssh_host_\w+_key
    | \.?(secrets?|credentials)(\.(dev|development|prod|production|staging|test|local))?
    | (.*[._-])?(secrets?|credentials)([._-].*)?\.({_DATA})
    | (.*[._-])?service[_-]?account([._-]?key)?\.json | (key|keystore|signing)\.properties
    | .*\.(env|secrets?|kubeconfig|tfvars(\.json)?|tfstate(\..*)?
          |pem|key|p8|p12|pfx|ppk|jks|jceks|keystore|keytab|kdbx)
"""
# A quick filter: every name that matches _SECRET_NAME also matches this.
_SIGN = re.compile(
    r"env|secret|credential|key|id_|rc|\.(p[e81fpg]|tf|j[kc]|kdbx|dev\.|htp|boto|my\.|vault)"
    r"|_(pg|htp|boto)|cfg|kubeconfig|account|signing"
)
# What editors, patch and people add to the name of a copy.
_BACKUP = re.compile(r"(~|#|[._-](bak|backup|old|orig|save|copy|tmp|sw[op]|\d+)| copy( \d+)?)+$")
_EXAMPLE = re.compile(r"(^|[._-])(examples?|sample|template|tmpl|tpl|dist|schema)([._-]|$)")
_PUBLIC = re.compile(
    r"\.(pub|crt|cer|csr)$|^(?!.*priv)(.*[._-])?pub(lic)?([._-]?key)?([._-].*)?\.(pem|key)$"
    r"|^(?!.*key)(.*[._-])?(ca|(ca)?certs?|certificates?|(full)?chain|roots?)([._\d-].*)?\.pem$"
)
# Source code, documents and build files, as in a package that is named `secrets`.
_SOURCE = re.compile(
    r"\.(py[ic]?|[cm]?[jt]sx?|go|rs|e?rb|php|java|kts?|scala|class|cs|swift|dart|exs?|lua|pl|nix|tf"
    r"|[ch](c|pp)?|(ba|z)?sh|ps1|sql|proto|vue|svelte|html?|s?css|map|snap|mdx?|rst|adoc|j2|lock"
    r"|png|jpe?g|gif|svg|typed|gitignore|gitkeep|keep|gitattributes)$"
    r"|^(readme|license|makefile|dockerfile|build|owners|tsconfig|kustomization)(\.|$)"
    r"|^(package(-lock)?\.json|pyproject\.toml|cargo\.toml|go\.(mod|sum)|pom\.xml)$"
)
_DIRECTORIES = frozenset(("secrets", ".secrets", ".ssh", ".gnupg", ".aws", ".kube"))

_FIXTURE = re.compile(
    r"(^|[/._-])(tests?|testing|testdata|specs?|e2e|fixtures?|mocks?|examples?|samples?|docs?)[/._-]"
    r"|[a-z]Tests?\.|\.(example|sample|template|dist|mdx?|rst|adoc)$"
)

_KEY_HEADER = re.compile(
    r"(?m)^-+ ?BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)? ?-+\r?$"
    r"|^PuTTY-User-Key-File-|^AGE-SECRET-KEY-1"
)
# Room for a chain of certificates before the key.
_KEY_BYTES = 16 * 1024


def is_secret_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a file of secrets, by its name and place. Nothing is read.

    Pass the path relative to the root of its project, such as the workspace or a plugin's
    directory: every data file below a `secrets/` in that path counts. An absolute path is judged
    by its name alone, since a whole project may lie below a directory of that name.
    """
    directory, _, name = os.fspath(path).lower().rpartition("/")
    is_placed = _holds_secrets(directory)
    if not is_placed and not _SIGN.search(name):
        return False
    original = _BACKUP.sub("", name).removeprefix("#")
    if _EXAMPLE.search(original.replace("example.com", "")) or _PUBLIC.search(original):
        return False
    if re.fullmatch(_SECRET_NAME, original):
        return not original.endswith((".md", ".d.ts"))
    return is_placed and not _SOURCE.search(original)


def secret_files_among(directory: str, names: Collection[str]) -> list[str]:
    """Return the names in a directory that pass `is_secret_file`. Most directories have none, and
    take one search."""
    if not _holds_secrets(directory.lower()) and not _SIGN.search("/".join(names).lower()):
        return []
    prefix = f"{directory}/" if directory else ""
    return [name for name in names if is_secret_file(prefix + name)]


def is_private_key(path: str | os.PathLike[str]) -> bool:
    """Whether a file, under any name, is a private key. This reads its start, for the header.

    Source code that quotes a key does not count, nor does anything but a readable regular file.
    """
    with suppress(OSError):
        if not _is_source(path) and stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb", buffering=0) as file:
                return has_key_header(path, file.read(_KEY_BYTES).decode(errors="replace"))
    return False


def has_key_header(path: str | os.PathLike[str], text: str) -> bool:
    """Whether a file is a private key, given text that has already been read."""
    start = text[:_KEY_BYTES].removeprefix("\ufeff")
    return not _is_source(path) and _KEY_HEADER.search(start) is not None


def is_fixture(path: str) -> bool:
    """Whether a project's file is a test, an example or a page, whose tokens are made up."""
    return _FIXTURE.search(path) is not None


def _is_source(path: str | os.PathLike[str]) -> bool:
    return _SOURCE.search(os.path.splitext(path)[1].lower()) is not None


@lru_cache(64)
def _holds_secrets(directory: str) -> bool:
    return not directory.startswith("/") and not _DIRECTORIES.isdisjoint(directory.split("/"))
