"""Each agent's spelling of a remote server's sign-in gives an entry that the client takes."""

import pytest
from dsh_mcp_client.config import ServerConfig

from dsh.plugin_manager.fetch.formats.layouts import LAYOUTS
from dsh.plugin_manager.fetch.formats.plugin import read_plugin
from tests.support.other_agents import put

URL = "https://a.invalid/mcp"


def read(tmp_path, format, entry, **manifest):
    manifest |= {"name": "kit", "mcpServers": {"s": {"url": URL} | entry}}
    return read_plugin(put(tmp_path, {LAYOUTS[format].manifests[0]: manifest}), format).description


@pytest.mark.parametrize(
    ("format", "entry", "oauth"),
    [
        (
            "claude-code",
            {"oauth": {"clientId": "1.2", "callbackPort": 3118, "scopes": "a b"}},
            {"client_id": "1.2", "callback_port": 3118, "scopes": ["a", "b"]},
        ),
        (
            "codex",
            {"oauth": {"client_id": "c", "callback_port": 99}, "oauth_resource": URL},
            {"client_id": "c", "redirect_uri": "http://127.0.0.1:99/callback", "resource": URL},
        ),
        ("codex", {"auth": "oauth", "scopes": ["a"]}, {"scopes": ["a"]}),
        (
            "cursor",
            {"auth": {"CLIENT_ID": "${CLIENT_ID}"}},
            {"client_id": "${KIT_CLIENT_ID}", "redirect_uri": "http://localhost:8787/callback"},
        ),
        (
            "gemini",
            {"oauth": {"enabled": True, "authorizationUrl": URL, "tokenUrl": URL}},
            {"authorization_url": URL, "token_url": URL},
        ),
        ("copilot", {"oauthClientId": "c"}, {"client_id": "c"}),
        (
            "copilot",
            {"oauth": {"redirectUri": ":8080"}, "oauthScopes": ["a"]},
            {"redirect_uri": "http://127.0.0.1:8080", "scopes": ["a"]},
        ),
    ],
)
def test_oauth_settings_are_taken(tmp_path, format, entry, oauth):
    variables = {"properties": {"CLIENT_ID": {}}, "required": ["CLIENT_ID"]}
    about = read(tmp_path, format, entry, variables=variables if format == "cursor" else None)
    config = ServerConfig.model_validate(about.servers["s"] | {"pluginRoot": "."})
    assert (config.oauth.model_dump(exclude_none=True), about.left_out) == (oauth, [])
    assert config.variables == about.variables


def test_sse_and_a_helper_are_taken_and_an_unknown_setting_is_named(tmp_path):
    entry = {"type": "sse", "headersHelper": "./headers.sh", "oauth": {"audiences": ["x"]}}
    about = read(tmp_path, "claude-code", entry)
    assert (about.servers["s"]["type"], about.servers["s"]["headersHelper"]) == (
        "sse",
        "./headers.sh",
    )
    assert [each.what for each in about.left_out] == ["`oauth.audiences` of the MCP server 's'"]


@pytest.mark.parametrize(
    "entry",
    [
        {"oauth": {"redirectUri": "https://a.invalid/callback"}},
        {"oauth": {"authorizationUrl": URL, "tokenUrl": "http://a.invalid/token"}},
        {"oauth": {"authServerMetadataUrl": URL}},
        {"oauth": {"callbackPort": 70000}},
        {"oauth": {"clientId": {"a": 1}}},
        {"headersHelper": "echo ${user_config.token}"},
    ],
)
def test_a_faulty_sign_in_costs_only_its_server(tmp_path, entry):
    about = read(tmp_path, "claude-code", entry)
    assert not about.servers and [each.what for each in about.left_out] == ["the MCP server 's'"]
