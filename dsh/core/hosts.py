"""A host that a command or a plugin may be granted, in one spelling."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self

_WEB_PORTS = (80, 443)
_FORM = r"(?P<name>\[[0-9a-f:.]+\]|[^:]+)(?::(?P<port>[0-9]{1,5}))?"
# Resolvers read a name that ends in a number, such as 127.1 or 0x7f000001, as an address.
_NAME = r"(\*\.)?([a-z0-9_-]{1,63}\.)*(?!([0-9]+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}"
_LONGEST_NAME = 253


class Host(NamedTuple):
    name: str
    """A name, `*.` and a name for its subdomains, or an address."""
    port: int | None = None
    """None stands for the ports of HTTP and HTTPS."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `HOST[:PORT]`. Raises ValueError."""
        parts = re.fullmatch(_FORM, text.lower()) if text.isascii() else None
        port = int(parts["port"]) if parts and parts["port"] else None
        if parts and (port is None or 0 < port < 1 << 16):
            name = parts["name"].removesuffix(".")
            if name == "localhost":
                return cls("127.0.0.1", port)
            if re.fullmatch(_NAME, name) and len(name) <= _LONGEST_NAME:
                return cls(name, port)
            with suppress(ValueError):
                address = IPv6Address(name[1:-1]) if name[0:1] == "[" else IPv4Address(name)
                return cls.at(str(address), port)
        # The text is not quoted, since a URL may hold a password.
        raise ValueError(
            "write a host as HOST or HOST:PORT, in ASCII and with no scheme or path: "
            "example.com, *.example.com or 127.0.0.1:8080"
        )

    @classmethod
    def at(cls, address: str, port: int | None) -> Self:
        """Return the host at an address, as a socket or a resolver gives it."""
        parsed = ip_address(address.partition("%")[0])
        return cls(str(getattr(parsed, "ipv4_mapped", None) or parsed), port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    def covers(self, other: "Host") -> bool:
        """Whether a grant of this host includes `other`."""
        is_below = self.name.startswith("*.") and other.name.endswith(self.name[1:])
        is_port = self.port == other.port or (self.port is None and other.port in _WEB_PORTS)
        return is_port and (is_below or self.name == other.name)

    def as_grant(self) -> "Host":
        """Return the grant to suggest for a connection to this host."""
        return self._replace(port=None) if self.port in _WEB_PORTS and not self.is_local else self

    @property
    def address(self) -> IPv4Address | IPv6Address | None:
        try:
            return ip_address(self.name)
        except ValueError:
            return None

    @property
    def is_local(self) -> bool:
        """Whether it is an address off the public internet: loopback, private, link-local, …"""
        if (address := self.address) is None:
            return False
        if address in ip_network("64:ff9b::/96"):  # NAT64 leads to the IPv4 address at its end
            address = IPv4Address(address.packed[-4:])
        elif isinstance(address, IPv6Address):
            if address not in ip_network("2000::/3"):
                return True
            address = address.sixtofour or address
        return not address.is_global or address.is_multicast
