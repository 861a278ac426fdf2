"""The variables that send a program's requests to dsh's proxy."""

from collections.abc import Mapping

from dsh import Host
from dsh.builtin.sandbox.network.gateway import Gateway

# Nothing listens here: dsh makes a command's connections, and takes those to this address itself.
# So each command has a proxy of its own, even on a loopback that it shares.
PROXY = Host("127.100.115.104", 3128)
_STANDARD = ("http_proxy", "https_proxy", "all_proxy")
_DIRECT = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def with_proxy(
    env: Mapping[str, str], gateway: Gateway | None, proxy: Host = PROXY
) -> dict[str, str]:
    """Return `env` with dsh's proxy in the place of the user's, if there is a gateway."""
    if gateway is None:
        return dict(env)
    url, direct = f"http://{proxy}", ",".join(_DIRECT)
    java = " ".join(
        f"-D{x}.proxyHost={proxy.name} -D{x}.proxyPort={proxy.port}" for x in ("http", "https")
    )
    ours = dict.fromkeys(_STANDARD, url) | {"no_proxy": direct}
    ours |= {name.upper(): value for name, value in ours.items()}
    added = {"MAVEN_OPTS": f"{java} -Daether.connector.http.useSystemProperties=true"}
    if gateway.hosts:
        # These make Node and Java print a line at each start, so other commands go without.
        ours["NODE_USE_ENV_PROXY"] = "1"
        added["JAVA_TOOL_OPTIONS"] = java
        # These tools prefer a proxy in their own settings, which the sandbox could not reach.
        own = "npm_config_proxy npm_config_https_proxy YARN_HTTP_PROXY YARN_HTTPS_PROXY"
        ours |= dict.fromkeys([*own.split(), "CARGO_HTTP_PROXY"], url)
        ours["npm_config_noproxy"] = direct
        added["GIT_CONFIG_PARAMETERS"] = f"'http.proxy={url}'"
    ours |= {name: f"{env.get(name, '')} {value}".strip() for name, value in added.items()}
    replaced = {name.lower() for name in ours} | {"pip_proxy"}
    return {name: value for name, value in env.items() if name.lower() not in replaced} | ours
