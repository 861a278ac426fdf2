"""Only the proxy knows the hosts under .invalid, so whatever works has gone through it."""

import json
import socket

import httpx
import pytest

from dsh.plugin_manager.fetch.web import web_client
from packages.llm.llm_deepseek.tests.model_server import KEY, ModelServer, says
from packages.mcp.mcp_client.tests.odd_server import Http
from tests.support.index import Index
from tests.support.osv import Osv
from tests.support.packages import wheel
from tests.support.socks import SocksProxy


def hidden(url, name):
    return url.replace("127.0.0.1", f"{name}.invalid")


def test_every_command_that_speaks_http_goes_through_a_socks_proxy(dsh):
    with SocksProxy() as proxy, Index(dsh.root / "index") as index, Osv() as osv:
        dsh.env |= proxy.variables()
        published = wheel(index.directory, "a")
        link = f"http://{index.address}/files/{wheel(index.directory, 'b').name}"
        dsh("plugin", "add", "a", "--default-index", hidden(index.url, "index"))
        dsh("plugin", "add", hidden(link, "link"))
        assert set(proxy.hosts) == {"index.invalid", "link.invalid"}

        dsh("profile", "export", "--vendor", "team")
        assert (dsh.cwd / "team/wheels" / published.name).read_bytes() == published.read_bytes()
        dsh("plugin", "audit", "--public", "a", "--service-url", hidden(osv.url, "osv"))
        assert osv.names

        catalog = {"name": "shop", "plugins": [{"name": "c", "source": "https://c.invalid/c.git"}]}
        dsh.write(index.directory / "shop.json", json.dumps(catalog))
        dsh("catalog", "add", hidden(f"http://{index.address}/files/shop.json", "shop"))
        assert "shop.invalid" in proxy.hosts

        with ModelServer() as model:
            model.replies.append(says("hello"))
            turn = {"DEEPSEEK_BASE_URL": hidden(model.url, "model"), "DEEPSEEK_API_KEY": KEY}
            turn["http_proxy"] = f"socks5://me:p%40ss@{proxy.address}"
            assert dsh("run", "hi", env=turn).stdout.strip() == "hello"
        assert proxy.logins == [("me", "p@ss")]


@pytest.mark.parametrize(
    ("scheme", "listens", "words"),
    [
        ("socks5", False, "through the proxy 127.0.0.1:"),
        ("socks5", True, "does not answer as a SOCKS5 proxy"),
        ("socks4", False, "all_proxy"),
    ],
)
def test_a_turn_names_a_proxy_that_fails(harness, monkeypatch, scheme, listens, words):
    with socket.socket() as mute, SocksProxy() as unused:
        mute.bind(("127.0.0.1", 0))
        if listens:
            mute.listen()
        address = f"{scheme}://me:hunter2@127.0.0.1:{mute.getsockname()[1]}"
        for name, value in unused.variables(all_proxy=address).items():
            monkeypatch.setenv(name, value)
        row = {"route": "far", "baseURL": "http://model.invalid", "connectTimeoutSeconds": 0.2}
        harness.mount("llm-deepseek", row)
        failure = harness.stream("far").finish.failure
    assert words in failure.message and "hunter2" not in repr(failure) and not failure.retryable


def test_a_download_gives_up_on_a_proxy_that_never_answers(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute, SocksProxy() as unused:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        for name, value in unused.variables(all_proxy=f"socks5://{address}").items():
            monkeypatch.setenv(name, value)
        with web_client(timeout=0.1) as web, pytest.raises(httpx.ProxyError, match=address):
            web.get("http://shop.invalid")


def test_an_mcp_server_is_reached_through_the_proxy(harness, monkeypatch):
    with SocksProxy() as proxy, Http() as server:
        for name, value in proxy.variables().items():
            monkeypatch.setenv(name, value)
        entry = {"url": hidden(server.url, "mcp"), "allow": True}
        harness.mount("mcp-client", {"servers": {"t": entry}})
        assert harness.call("mcp__t__answer", {"structuredContent": {"n": 1}}).value == '{"n": 1}'
    assert set(proxy.hosts) == {"mcp.invalid"}
