"""Choose the proxy for an address from the environment.

HTTP libraries read every proxy variable when a client is made, and raise on a value that they do
not know, even if the request would never use it. So dsh passes its clients a proxy, and they read
no variables.
"""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from dsh.core.errors import DshError

_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
# GNOME and many desktop proxies write `socks`. With any SOCKS scheme, the proxy resolves the host's
# name.
_SCHEMES = {"http": "http", "https": "https"} | dict.fromkeys(
    ("socks", "socks5", "socks5h"), "socks5"
)


def proxy_for(url: str) -> str | None:
    """Return the proxy's URL as httpx takes it, or None for a direct connection."""
    target = urlsplit(url)
    host = (target.hostname or "").rstrip(".")
    if is_loopback(host):  # a proxy's loopback would not be ours
        return None
    from urllib.request import getproxies  # slow to import, and it knows macOS's own settings

    settings = {kind: value.strip() for kind, value in getproxies().items()}
    kind = target.scheme if settings.get(target.scheme) else "all"
    port = target.port or (443 if target.scheme == "https" else 80)
    exempt = settings.get("no", "").lower().replace(",", " ").split()
    if not settings.get(kind) or any(_covers(x, target.scheme, host, port) for x in exempt):
        return None
    return _usable(f"{kind}_proxy", settings[kind])


def proxy_variables() -> dict[str, str]:
    """Return the `socks://` variables, respelled for programs that would ignore or misread them."""
    return {
        name: value.replace("socks://", "socks5h://", 1)
        for name, value in os.environ.items()
        if name.lower() in _VARIABLES and value.startswith("socks://")
    }


def network_variables() -> dict[str, str]:
    """Return the proxy and certificate variables, for a program with a cleaned environment.

    A proxy with a login is left out: that is a secret, which the user must hand over by name.
    """
    return {
        name: value
        for name, value in (os.environ | proxy_variables()).items()
        if name in CERTIFICATES or (name.lower() in (*_VARIABLES, "no_proxy") and "@" not in value)
    }


def is_loopback(host: str) -> bool:
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _usable(variable: str, value: str) -> str:
    try:
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        scheme, port = _SCHEMES[proxy.scheme], proxy.port
        if not proxy.hostname or not value.isprintable():
            raise ValueError
    except (KeyError, ValueError):  # the value may hold a password, so it is not quoted
        raise DshError(
            f"{variable} (or {variable.upper()}) does not name a proxy that dsh can use",
            "write it like http://HOST:PORT or socks5://HOST:PORT, or unset it",
        ) from None
    usual_port = ":1080" if scheme == "socks5" and port is None else ""
    return f"{scheme}://{proxy.netloc.removesuffix(':')}{usual_port}"


def _covers(entry: str, scheme: str, host: str, port: int) -> bool:
    """Whether a no_proxy entry matches: `*`, a range, or an address or domain (and port)."""
    entry = entry.removeprefix(f"{scheme}://").removeprefix("all://").rstrip("/")
    entry = entry if _is_within(host, entry) else entry.removesuffix(f":{port}")
    if entry == "*" or _is_within(host, entry.replace("[", "").replace("]", "")):
        return True
    return f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")


def _is_within(host: str, addresses: str) -> bool:
    try:
        return ip_address(host) in ip_network(addresses, strict=False)
    except ValueError:
        return False
