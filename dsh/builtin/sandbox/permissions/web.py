"""The way to the web for a tool that runs inside dsh: the proxy and the grants of a command."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from dsh import Host, ToolError
from dsh.builtin.sandbox.network.gateway import Gateway

_HOW = "the user can list it under `allowHosts` of the row 'permissions'"


class OpenGateway(Gateway):
    """The gateway of the mode `full-access`."""

    def allows(self, host: Host) -> bool:
        return True


class WebAccess:
    def __init__(self, gateway: Gateway, check_rules: Callable[[Host], Awaitable[None]]) -> None:
        self._gateway, self._check_rules, self._is_first = gateway, check_rules, True
        self.proxy = f"http://{gateway.listen()}"

    async def admit(self, url: str) -> None:
        gateway, host = self._gateway, host_of(url)
        is_first, self._is_first = self._is_first, False
        await self._check_rules(host)
        if gateway.allows(host):
            return
        # As for a command, only the call's own arguments may ask for a local address.
        if host.is_local and not is_first:
            raise ToolError(f"a redirect leads to the local address {host}; {_HOW}", "DENIED")
        assert gateway.ask is not None
        await gateway.ask(host.as_grant())
        gateway.hosts.append(host.as_grant())

    def raise_if_refused(self) -> None:
        if refusal := self._gateway.refusal:
            if any(each.name for each in self._gateway.take_denials()):
                raise ToolError(f"{refusal}; {_HOW}", "DENIED")
            raise ToolError(refusal)


def host_of(url: str) -> Host:
    try:
        parts = urlsplit(url)
        host = Host.parse(parts.netloc)
    except ValueError:
        raise ToolError("the URL has no valid host and port", "INVALID_ARGS") from None
    if "*" in host.name:
        raise ToolError("a URL names one host, with no wildcard", "INVALID_ARGS")
    return host._replace(port=host.port or (443 if parts.scheme == "https" else 80))
