"""OAuth for one remote server: the SDK's client, with its tokens stored beside dsh's keys."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
)

from dsh import DshError, Logins, proxy_for
from dsh_mcp_client.config import WELL_KNOWN, OAuthConfig
from dsh_mcp_client.record import LOGIN_PREFIX


def user_auth(home: Path, server: str, url: str, config: OAuthConfig | None = None) -> UserAuth:
    """Return the HTTP auth that sends and refreshes a server's tokens. It never asks the user.

    Only a sign-in needs `config`: the stored tokens name their client and their endpoints.
    """
    app = OAuthApp(
        "dsh",
        store=_Store(home),
        server_settings={url: _settings(url, config)} if config else None,
        steps=_Steps(config) if config else None,
        http_client_factory=lambda: httpx2.AsyncClient(transport=_ProxyTransport()),
    )
    return app.auth(url, user_id=server)


def stored_logins(home: Path, server: str) -> dict[str, StoredTokens]:
    """Return what is stored under a server's name, by the address that it is for."""
    start = f"{LOGIN_PREFIX}{server} "
    return {
        name.removeprefix(start): StoredTokens.model_validate_json(value)
        for name, value in Logins(home).read().items()
        if name.startswith(start)
    }


def without_sdk_advice(error: BaseException) -> str:
    """Drop the sentences of an error that tell a programmer which of the SDK's settings to use."""
    return ". ".join(each for each in str(error).split(". ") if "ServerSettings" not in each)


def _settings(url: str, config: OAuthConfig) -> ServerSettings:
    # Otherwise an entry could have the user sign in to one service, and send the token to another.
    if config.resource and urlsplit(config.resource)[:2] != urlsplit(url)[:2]:
        hint = "a token is sent only to the service that it is for; correct the entry"
        raise DshError("its oauth.resource is not at the server's own address", hint)
    redirect = config.redirect_uri
    if not redirect and (config.client_id or config.callback_port):
        redirect = f"http://localhost:{config.callback_port or 0}/callback"
    metadata = config.auth_server_metadata_url
    return ServerSettings(
        issuer=re.sub(WELL_KNOWN, "", metadata) if metadata else None,
        resource=config.resource,
        scopes=config.scopes,
        redirect_uri=redirect,
        allow_fixed_redirect_uri=bool(redirect),
        # Some providers that need a registered client, such as Entra, take PKCE and do not say so.
        assume_pkce_support=bool(config.client_id),
    )


class _Steps(OAuthSteps):
    """Takes the endpoints and the client from the server's entry, where it gives them."""

    def __init__(self, config: OAuthConfig) -> None:
        self._config = config

    async def discover(self, ctx: StepContext, /) -> Discovery:
        config = self._config
        if not (config.authorization_url and config.token_url):
            return await super().discover(ctx)
        metadata = AuthorizationServerMetadata(
            issuer="{}://{}".format(*urlsplit(config.authorization_url)),
            authorization_endpoint=config.authorization_url,
            token_endpoint=config.token_url,
            code_challenge_methods_supported=("S256",),
        )
        return Discovery(authorization_server=metadata, resource=config.resource or ctx.server_url)

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        if not self._config.client_id:
            return await super().get_client(ctx, discovery, scopes)
        return RegisteredClient(
            issuer=discovery.authorization_server.issuer,
            client_id=self._config.client_id,
            client_secret=self._config.client_secret or None,
        )


class _Store(InMemoryOAuthStore):
    """Keeps tokens by the server's name and whole address, and a sign-in under way in memory.

    The SDK locks a refresh through `compare_and_set`, so processes never spend a token twice.
    """

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._logins = Logins(home)

    async def get(self, key: StoreKey) -> str | None:
        name = _login_name(key)
        return self._logins.read().get(name) if name else await super().get(key)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        if not (name := _login_name(key)):
            return await super().compare_and_set(key, expected, value, ttl)
        secrets = _secrets(StoredTokens.model_validate_json(value)) if value else {}
        return await asyncio.to_thread(self._logins.replace, name, expected, value, secrets)


def _login_name(key: StoreKey) -> str | None:
    if key.kind != "tokens" or key.context is None:
        return None
    return f"{LOGIN_PREFIX}{key.context.user_id} {key.context.server_url}"


def _secrets(stored: StoredTokens) -> dict[str, str]:
    if (tokens := stored.tokens) is None:
        return {}
    client = tokens.client
    found = {
        "access_token": tokens.access_token,
        "refresh_token": tokens.refresh_token,
        "id_token": tokens.extra.get("id_token"),
        "client_secret": client and client.client_secret,
        "registration_token": client and client.extra.get("registration_access_token"),
    }
    server = stored.context.user_id
    return {f"{server}_{kind}": x for kind, x in found.items() if x and isinstance(x, str)}


class _ProxyTransport(httpx2.AsyncBaseTransport):
    """Chooses the proxy by the request, since the server says where its OAuth requests go.

    The SDK makes a client for each request, and follows no redirect to another origin.
    """

    _inner: httpx2.AsyncHTTPTransport | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._inner = self._inner or httpx2.AsyncHTTPTransport(proxy=proxy_for(str(request.url)))
        return await self._inner.handle_async_request(request)

    async def aclose(self) -> None:
        if self._inner:
            await self._inner.aclose()
