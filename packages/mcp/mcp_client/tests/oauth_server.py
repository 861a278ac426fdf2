"""A server that wants OAuth, on the SDK's own server side. It runs in a thread, on loopback."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import anyio
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.sse import SseServerTransport
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse, Response


class Service:
    """The authorization server's records. Refresh tokens rotate, and each user agrees at once."""

    def __init__(self):
        self.url = ""
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.asked, self.requests = [], [], []
        self.refreshes = self.replays = 0
        self.declines, self.refresh_seconds = False, 0
        self.tools = ["who"]
        self.answers = {}
        """Responses to give in place of the SDK's, by path."""

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.asked.append(params)
        code = secrets.token_urlsafe()
        fields = params.model_dump(exclude={"state", "scopes"}) | {"scopes": params.scopes or []}
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        outcome = {"error": "access_denied"} if self.declines else {"code": code}
        return provider.construct_redirect_uri(
            str(params.redirect_uri), state=params.state, **outcome
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.scopes)

    async def load_refresh_token(self, client, token):
        self.replays += token not in self.refresh
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        del self.refresh[token.token]
        self.refreshes += 1
        await anyio.sleep(self.refresh_seconds)
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        owner = {"client_id": client.client_id, "scopes": scopes}
        self.access[access] = provider.AccessToken(token=access, **owner)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **owner)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def _app(service):
    async def list_tools(context, params):
        tools = [types.Tool(name=x, input_schema={"type": "object"}) for x in service.tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context, params):
        sent = context.request.headers
        text = f"you sent {sent.get('authorization')} and {sent.get('x-team')}"
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    server = Server("guarded", on_list_tools=list_tools, on_call_tool=call_tool)
    settings = AuthSettings(
        issuer_url=service.url,
        resource_server_url=f"{service.url}/mcp",
        validate_token_resource=False,
        scopes_supported=["read"],
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    verifier = provider.ProviderTokenVerifier(service)
    guarded = server.streamable_http_app(
        auth=settings, token_verifier=verifier, auth_server_provider=service
    )
    sse = SseServerTransport("/messages")

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await guarded(scope, receive, send)
        request = Request(scope)
        path = request.url.path
        service.requests.append((path, request.headers.get("authorization")))
        if answer := service.answers.get(path):
            answer = JSONResponse(answer) if isinstance(answer, dict) else answer
            await answer(scope, receive, send)
        elif path == "/sse" and request.method == "GET":
            async with sse.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())
        elif path == "/sse":
            await Response(status_code=405)(scope, receive, send)
        else:
            await (sse.handle_post_message if path == "/messages" else guarded)(
                scope, receive, send
            )

    return app


@contextmanager
def serving():
    """Serve `/mcp`, which wants a token, and `/sse`, which does not."""
    service = Service()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        service.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(_app(service), log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield service
        finally:
            server.should_exit = True
            thread.join()
