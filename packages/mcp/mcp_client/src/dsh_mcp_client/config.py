"""A row's config: the servers, by name."""

import re
from functools import partial
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dsh import PluginConfig, Sensitive


def _as_typed(value: object) -> object:
    if isinstance(value, float):  # 1.10 has become 1.1 by now
        raise ValueError("put quotes around a number that has a point")
    return str(value).lower() if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_as_typed)]
# With no `__` in a server's name, the tools of two servers cannot get the same name.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$", max_length=32)]
KeyName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
Seconds = Annotated[float, Field(gt=0)]

_worded = partial(
    Sensitive,
    phrases=(
        *(" {$name}", " of {$plugin}", ", at {url}"),
        *(", {$confined}: `{command} {args}`", ", {$confined}: `{command}`"),
        *(", in {cwd}", ", with {env}", ", with the headers {headers}"),
        *(", given your {variables}", ", given your {keys}"),
    ),
    usual=("type", "pluginRoot=plugin", "pluginFormat", "codeDigest", "secrets", "lists"),
)
_CHANGES = "changes the MCP server"
T = TypeVar("T")
Marked = Annotated[T, _worded(_CHANGES)]
"""A field that affects what a server runs or is sent."""

URL = r"https?://[^/\s]\S*"
HEADER_VALUE = r"[\t -~]*"
WELL_KNOWN = r"/\.well-known/(oauth-authorization-server|openid-configuration)"
_LOOPBACK = r"http://(localhost|127\.0\.0\.1|\[::1\])"
_HTTP_TYPES = r"(?i:(streamable[-_]?)?http)|sse"
_OTHERS_ALLOW = ("autoApprove", "alwaysAllow")
_STDIO_ONLY = {"args", "cwd", "env", "keys"}
_HTTP_ONLY = {"headers", "headers_helper", "api_key_env", "oauth"}


class OAuthConfig(PluginConfig):
    """What `dsh mcp login` cannot learn from the server. Most servers need none of it."""

    client_id: Text | None = None
    client_secret: Text | None = None
    scopes: list[str] | None = None
    callback_port: int | None = Field(default=None, gt=0, lt=2**16)
    redirect_uri: str | None = None
    resource: str | None = None
    auth_server_metadata_url: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None

    @field_validator("scopes", mode="before")
    @classmethod
    def _as_list(cls, scopes: object) -> object:
        return scopes.split() if isinstance(scopes, str) else scopes

    @field_validator("redirect_uri")
    @classmethod
    def _is_here(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(_LOOPBACK + r":\d{1,5}(/[^\s{]*)?", url):
            raise ValueError("it must be on this machine, as in http://localhost:8765/callback")
        return url

    @field_validator("resource", "auth_server_metadata_url", "authorization_url", "token_url")
    @classmethod
    def _is_safe(cls, url: str | None) -> str | None:
        safe = rf"(https://[\w.-]+|{_LOOPBACK})(:\d{{1,5}})?([/?][^\s#]*)?"
        if url is not None and not re.fullmatch(safe, url):
            raise ValueError("it must be an https:// address")
        return url

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (metadata := self.auth_server_metadata_url) and not re.search(WELL_KNOWN, metadata):
            raise ValueError("authServerMetadataUrl must be the issuer's address under .well-known")
        if (self.authorization_url is None) != (self.token_url is None):
            raise ValueError("give both authorizationUrl and tokenUrl, or neither")
        return self


class ServerConfig(PluginConfig):
    type: Marked[str | None] = Field(
        default=None, description="`stdio`, `http` or `sse`; it need not be given."
    )
    disabled: Annotated[bool, _worded(_CHANGES, order=(True, False))] = Field(
        default=False, description="Whether the server is left out."
    )
    placeholders: Marked[bool] = Field(default=True, description="Whether `${NAME}` is expanded.")

    command: Marked[str | None] = Field(default=None, min_length=1)
    args: Marked[list[Text]] = []
    cwd: Marked[str] = "."
    env: Marked[dict[str, Text]] = {}
    keys: Marked[list[KeyName]] = []

    plugin_root: Marked[str | None] = None
    plugin_format: Marked[Literal["agent-plugin", "claude-code"]] = "agent-plugin"
    variables: Marked[list[str]] = []
    secrets: Marked[list[str]] = []
    lists: Marked[list[str]] = []
    code_digest: Annotated[str, _worded("gives new code to the MCP server")] = ""

    url: Marked[str | None] = None
    headers: Marked[dict[str, Text]] = {}
    headers_helper: Marked[str | None] = None
    api_key_env: Marked[KeyName | None] = None
    oauth: Marked[OAuthConfig] = OAuthConfig()

    allow: Annotated[bool | list[str], _worded(_CHANGES, when="added")] = False
    include_tools: list[str] | None = None
    exclude_tools: list[str] = []
    start_timeout_seconds: Seconds = 30
    timeout_seconds: Seconds | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_pasted(cls, entry: object) -> object:
        """Drop other clients' keys if they are empty, as servers' instructions often show them."""
        if not isinstance(entry, dict):
            return entry
        if used := [key for key in _OTHERS_ALLOW if entry.get(key)]:
            raise ValueError(f"{used[0]} is called allow here")
        return {key: value for key, value in entry.items() if key not in _OTHERS_ALLOW}

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None and "${" not in url and not re.fullmatch(URL, url):
            raise ValueError("it must be an http:// or https:// address")
        return url

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command (stdio) or url (HTTP)")
        if self.type and not re.fullmatch("stdio" if self.command else _HTTP_TYPES, self.type):
            raise ValueError("type is stdio with command, or http or sse with url")
        if self.plugin_root is None and self.model_fields_set & {"plugin_format", "variables"}:
            raise ValueError("pluginFormat and variables go with pluginRoot")
        if self.url and self.model_fields_set & _STDIO_ONLY:
            raise ValueError("args, cwd, env and keys go with command, not with url")
        if self.command and self.model_fields_set & _HTTP_ONLY:
            raise ValueError("headers, headersHelper, apiKeyEnv and oauth go with url, not command")
        return self


class Config(PluginConfig):
    servers: Annotated[
        dict[ServerName, ServerConfig], _worded("adds the MCP server", when="added")
    ] = {}
