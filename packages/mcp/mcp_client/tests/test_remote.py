"""Sign-in and SSE, in one process. tests/e2e/test_mcp_login.py has the real command."""

import asyncio
import json
import os
import re
import subprocess
import sys

import httpx2
import pytest
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.remote import Remote, login
from mcp.shared.auth import OAuthClientInformationFull
from starlette.responses import Response

from dsh import DshError, Logins

from .oauth_server import serving

pytestmark = pytest.mark.slow

METADATA = "/.well-known/oauth-authorization-server"
RESOURCE = "/.well-known/oauth-protected-resource/mcp"


@pytest.fixture
def service():
    with serving() as served:
        yield served


@pytest.fixture
def sign_in(harness, service, monkeypatch):
    """Sign in, as a user whose browser follows every redirect."""

    async def browse(use_browser, start):
        async with httpx2.AsyncClient(trust_env=False, follow_redirects=True) as browser:
            await browser.get(start)

    def run(scopes=(), **entry):
        config = ServerConfig.model_validate({"url": f"{service.url}/mcp"} | entry)
        auth = Remote(harness.ctx, "t", config).auth_for_sign_in()
        harness.run(asyncio.wait_for(login.sign_in(auth, scopes, False, "dsh config set"), 10))
        return auth

    monkeypatch.setattr(login, "_guide", browse)
    return run


def mount(harness, url, name="t", **more):
    harness.mount("mcp-client", {"servers": {name: {"url": url, "allow": True, **more}}})


def who(harness):
    return harness.turn(calls=[("mcp__t__who", {})]).results[0]


def test_tools_come_with_a_sign_in_and_each_refusal_gives_its_command(
    harness, service, sign_in, capsys
):
    mount(harness, f"{service.url}/mcp")
    assert "hint: run `dsh mcp login t`" in capsys.readouterr().err
    assert not harness.ctx.tools.owners()
    assert [path for path, _ in service.requests] == ["/mcp"]

    sign_in()
    assert who(harness)["value"] == "you sent Bearer [redacted: t_access_token] and None"

    service.access.clear()
    assert not who(harness)["is_error"] and service.refreshes == 1

    challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write $(x)"'}
    service.answers["/mcp"] = Response(status_code=403, headers=challenge)
    assert "`dsh mcp login t --scope=write '--scope=$(x)'`" in who(harness)["error"]["message"]
    service.answers.clear()
    sign_in(["write"])
    assert service.asked[-1].scopes == ["read", "write"]
    assert not who(harness)["is_error"]

    service.access.clear()
    service.refresh.clear()
    refusal = who(harness)["error"]
    assert refusal["code"] == "MCP_SIGN_IN" and "run `dsh mcp login t`" in refusal["message"]
    assert "sign in again" in capsys.readouterr().err
    sign_in()
    assert not who(harness)["is_error"]


def test_a_token_goes_only_to_the_name_and_address_that_it_is_for(harness, service, sign_in):
    sign_in()
    service.requests.clear()
    mount(harness, f"{service.url}/mcp", name="other")
    mount(harness, f"{service.url}/mcp?tenant=2")
    with serving() as moved:
        mount(harness, f"{moved.url}/mcp")
    assert service.requests + moved.requests == [("/mcp", None)] * 3


def test_processes_that_refresh_at_once_spend_a_rotating_token_once(harness, service, sign_in):
    auth = sign_in()
    service.refresh_seconds = 0.5
    code = """if True:
        import asyncio, pathlib, sys
        from dsh_mcp_client.remote.oauth import user_auth
        auth = user_auth(pathlib.Path(sys.argv[1]), "t", sys.argv[2])
        print(flush=True)
        print(asyncio.run(auth.get_access_token(rejected_token=input())))
    """
    command = [sys.executable, "-c", code, os.fspath(harness.home), auth.server_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert one.stdout.readline() == two.stdout.readline() == "\n"
        for process in (one, two):
            print(service.issued[0], file=process.stdin, flush=True)
        assert one.stdout.read() == two.stdout.read() == f"{service.issued[2]}\n"
    assert (service.refreshes, service.replays) == (1, 0)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_an_entry_can_name_its_own_client(harness, service, sign_in, monkeypatch, has_metadata):
    service.answers["/register"] = Response(status_code=403)
    with pytest.raises(DshError, match="does not let dsh register") as refusal:
        sign_in()
    assert "clientId" in refusal.value.hint

    class AnyPort(OAuthClientInformationFull):
        def validate_redirect_uri(self, uri):
            return uri

    service.clients["ours"] = AnyPort(
        client_id="ours",
        client_secret="s3cret-9f8e7d6c",
        token_endpoint_auth_method="client_secret_post",
        scope="files chat",
    )
    monkeypatch.setenv("APP", "s3cret-9f8e7d6c")
    oauth = {"clientId": "ours", "clientSecret": "${APP}", "scopes": "files chat"}
    if not has_metadata:
        service.answers[METADATA] = service.answers[RESOURCE] = Response(status_code=404)
        oauth |= {
            "authorizationUrl": f"{service.url}/authorize",
            "tokenUrl": f"{service.url}/token",
        }
    sign_in(oauth=oauth)
    [asked] = service.asked
    assert asked.scopes == ["files", "chat"]
    assert (asked.redirect_uri.host, asked.redirect_uri.path) == ("localhost", "/callback")
    service.access.clear()
    mount(harness, f"{service.url}/mcp")
    assert not who(harness)["is_error"] and service.refreshes == 1


def test_nothing_is_stored_after_a_refusal_or_on_misleading_metadata(harness, service, sign_in):
    def refused(pattern, **entry):
        with pytest.raises(DshError, match=pattern) as refusal:
            sign_in(**entry)
        assert "ServerSettings" not in str(refusal.value)

    sound = httpx2.get(service.url + METADATA, trust_env=False).json()
    for endpoint in ("authorization_endpoint", "token_endpoint"):
        service.answers = {METADATA: sound | {endpoint: "file:///nowhere"}}
        refused("http or https")
    service.answers = {METADATA: sound | {"issuer": f"{service.url}/another"}}
    refused("different issuer")
    with serving() as other:
        theirs = {"resource": f"{other.url}/mcp", "authorization_servers": [other.url]}
        service.answers = {RESOURCE: theirs}
        refused("different resource")
        refused("not at the server's own address", oauth={"resource": f"{other.url}/mcp"})
    assert not (service.asked or other.requests)
    service.answers, service.declines = {}, True
    refused("access_denied")
    assert not Logins(harness.home).read()


@pytest.mark.parametrize("entry", [{"type": "sse"}, {}])
def test_sse_is_spoken_if_named_or_if_the_server_takes_no_post(harness, service, entry):
    headers = {"X-Team": "blue", "Authorization": "Bearer ${NOT_SET:-}"}
    mount(harness, f"{service.url}/sse", headers=headers, **entry)
    assert who(harness)["value"] == "you sent None and blue"
    service.answers["/messages"] = Response(status_code=500)
    assert "HTTP 500" in who(harness)["error"]["message"]
    service.answers["/messages"] = Response(status_code=404)
    assert who(harness)["is_error"]
    service.answers["/messages"] = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
    assert who(harness)["error"]["code"] == "MCP_SIGN_IN"
    service.answers.clear()
    assert not who(harness)["is_error"]


def test_a_helper_prints_the_headers_and_runs_again_after_a_refusal(
    harness, service, sign_in, tmp_path, capsys
):
    def renew():
        service.access.clear()
        token = harness.run(auth.refresh()).access_token
        printed.write_text(json.dumps({"Authorization": f"Bearer {token}", "X-Team": "t"}))

    auth, printed = sign_in(), tmp_path / "headers.json"
    renew()
    mount(harness, f"{service.url}/mcp", headersHelper=f"cat {printed}", headers={"x-team": "old"})
    renew()
    assert re.fullmatch(r"you sent Bearer \[redacted: \S+\] and t", who(harness)["value"])
    service.access.clear()
    assert "HTTP 401" in who(harness)["error"]["message"]
    printed.write_text("tok-5f4e3d2c1b")
    message = who(harness)["error"]["message"]
    assert "must print a JSON object" in message and "5f4e" not in message
    for name, helper, cause in ("a", "echo no >&2; exit 3", "status 3: no"), ("b", "yes", "64 KiB"):
        mount(harness, f"{service.url}/mcp", name=name, headersHelper=helper)
        assert cause in capsys.readouterr().err


def test_a_damaged_store_is_named_and_left_as_it_is(harness, service, capsys):
    (store := harness.home / "keys/logins.json").parent.mkdir(parents=True)
    store.write_text("{")
    mount(harness, f"{service.url}/mcp")
    assert f"{store} is not valid JSON" in capsys.readouterr().err and store.read_text() == "{"
