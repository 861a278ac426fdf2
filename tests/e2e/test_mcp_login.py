"""`dsh mcp`, as a user runs it. Needs a package index, for the SDK."""

import json
import sys

import httpx

from packages.mcp.mcp_client.tests.oauth_server import serving
from tests.e2e.test_serve import requests

BROWSER = """
    #!{python}
    import sys, urllib.request
    urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1])
"""


def test_without_its_package_the_command_says_what_to_add(dsh):
    for words in (["mcp"], ["mcp", "login", "x"], ["mcp", "--help"]):
        assert "hint: dsh plugin add dsh-mcp-client" in dsh(*words, code=2).stderr
    assert "dsh --profile two plugin add" in dsh("mcp", "--profile=two", code=2).stderr


def test_a_plugins_server_is_signed_in_to_used_and_signed_out_of(dsh):
    dsh.use_real_index()
    with serving() as service:
        servers = {"api": {"type": "http", "url": f"{service.url}/mcp"}}
        plugin = dsh.write("tracker/.mcp.json", json.dumps({"mcpServers": servers})).parent
        dsh("plugin", "add", plugin, "--yes", "--set", "mcp:tracker.servers.tracker_api.allow=true")
        assert "hint: run `dsh mcp login tracker_api`" in dsh.turn().stderr
        who = requests(("tools/call", {"name": "who"}))
        assert "dsh mcp login tracker_api" in dsh("serve", "tracker", input=who, code=1).stdout
        assert "dsh mcp list" in dsh("mcp", "login", "nobody", code=1).stderr

        # The browser is on another machine, and cannot reach this one's loopback.
        with dsh.start("mcp", "login", "tracker", "--no-browser", stdin=-1) as login:
            page = next(line for line in login.stderr if "/authorize?" in line).strip()
            end = httpx.get(page, trust_env=False).headers["location"]
            login.stdin.write(f"http://[oops\n{end}\n")
            login.stdin.flush()
            said = login.stderr.read()
        assert login.returncode == 0 and "Paste all of it" in said and "Signed in to" in said

        [listed] = dsh("mcp", "list", "--json").json()
        assert (listed["name"], listed["state"]) == ("tracker_api", "signed in")
        service.access.clear()
        logins = dsh.home / "keys/logins.json"
        turn = dsh.turn(("mcp__tracker_api__who", {}), ("bash", {"command": f"cat {logins}"}))
        assert "Bearer [redacted: tracker_api_access_token]" in turn.results[0]["value"]
        assert service.refreshes == 1 and logins.stat().st_mode & 0o777 == 0o600

        served = dsh("serve", "tracker", input=who).stdout
        assert "Bearer [redacted: tracker_api_access_token]" in served

        dsh("profile", "export", dsh.root / "export")
        files = (x for top in (dsh.home, dsh.root / "export") for x in top.rglob("*"))
        ours = [x for x in files if x.is_file() and "site-packages" not in x.parts]
        tokens = [each.encode() for each in service.issued]
        assert [x for x in ours if any(map(x.read_bytes().__contains__, tokens))] == [logins]
        assert not any(each in said + turn.stdout + turn.stderr for each in service.issued)

        assert "did not revoke" not in dsh("mcp", "logout", "tracker_api").stderr
        assert not service.refresh and service.issued[-1] not in logins.read_text()
        turn = dsh.turn(("mcp__tracker_api__who", {}))
        for said in (turn.results[0]["error"]["message"], turn.stderr):
            assert "run `dsh mcp login tracker_api`" in said

        browser = dsh.write("browser", BROWSER.format(python=sys.executable))
        browser.chmod(0o700)
        assert "Signed in" in dsh("mcp", "login", "api", env={"BROWSER": str(browser)}).stderr
        service.tools.append("more")
        assert not dsh.turn(("mcp__tracker_api__more", {})).results[0]["is_error"]
