"""Every URL here leads to a server of the test's own, on loopback."""

import gzip
import json
import re
import ssl
import subprocess
import time
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from dsh import Always, hide_secret
from dsh.builtin.web_fetch import download
from tests.builtin.sandbox.support import put
from tests.builtin.sandbox.web import Handler, lookups, serve  # noqa: F401

HTML = """<!doctype html><html><head><meta charset="windows-1251"><title>Привет</title>
<base href="/docs/"><style>p {color: red}</style></head><body><script>steal()</script>
<h2>Use</h2><p>See <a href="../api?x=1">the_api</a>.<img src="data:image/png;base64,AA" alt="logo">
<p hidden>unseen</p><pre>x = 1\n  y</pre><table><tr><td>a</td></tr><tr><td>1</td></tr></table>"""
LINES = "".join(f"line {n}\n" for n in range(5000))
BODIES = {
    "/html": HTML.encode("cp1251"),
    "/deep": b"<div>" * 2000 + b"bottom",
    "/json": b'{"a":  "<b>\xc3\xa9</b>"}',
    "/latin": b"caf\xe9 \x93",
    "/wide": "wide é".encode("utf-16"),
    "/lines": LINES.encode(),
    "/zeros": b"\0" * 100,
    "/bomb": gzip.compress(b"word " * 200_000),
}


class Site(Handler):
    """The path chooses the body. The query gives the status and the headers."""

    def do_GET(self):
        self.server.seen.append(self.path)
        url = urlsplit(self.path)
        headers, body = dict(parse_qsl(url.query)), BODIES.get(url.path, b"hello")
        if url.path == "/slow":
            time.sleep(0.3)
        if url.path == "/loop":
            headers = {"Location": "/loop"}
        self.send_response(int(headers.pop("status", 302 if "Location" in headers else 200)))
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(serve):  # noqa: F811
    server = serve(handler=Site)

    def url(path="/", name="site.test", **headers):
        query = urlencode({key.replace("_", "-"): value for key, value in headers.items()})
        return f"http://{name}:{server.port}{path}{'?' * bool(query)}{query}"

    server.url, server.host = url, f"site.test:{server.port}"
    return server


def fetcher(harness, **config):
    harness.mount("permissions", config)
    harness.mount("dsh-web-fetch")
    return lambda url, **more: harness.call("web_fetch", {"url": url, **more})


@pytest.mark.slow
def test_html_is_markdown_with_absolute_links(harness, site):
    fetch = fetcher(harness, allowHosts=[site.host])
    assert fetch(site.url("/html", Content_Type="text/html")).text == (
        f"# Привет\n\n## Use\n\nSee [the_api](http://{site.host}/api?x=1).![logo]()\n\n"
        "```\nx = 1\n  y\n```\n\n| a |\n| --- |\n| 1 |"
    )
    assert fetch(site.url("/deep", Content_Type="text/html")).text == "bottom"


def test_other_content_and_its_limits(harness, site, monkeypatch):
    fetch = fetcher(harness, allowHosts=[site.host])
    assert fetch(site.url("/json", Content_Type="application/json")).text == '{"a":  "<b>é</b>"}'
    for kind in ("text/plain; charset=iso-8859-1", "text/plain; charset=punycode", "text/plain"):
        assert fetch(site.url("/latin", Content_Type=kind)).text == "café “"
    assert fetch(site.url("/wide")).text == "wide é"
    assert "binary (of no stated type, 100 bytes)" in fetch(site.url("/zeros")).text
    assert fetch(site.url(Content_Type="application/pdf")).error.code == "BINARY_CONTENT"
    assert fetch(site.url(status=404)).text.endswith("answered 404: hello")
    assert "compressed as br" in fetch(site.url(Content_Encoding="br")).text
    assert "cannot fetch" in fetch(site.url(Content_Encoding="gzip")).text
    assert "more than 10 times" in fetch(site.url("/loop")).text

    site.seen.clear()
    pages = [fetch(site.url("/lines"), page=n) for n in (1, 2, 3, 4)]
    assert "".join(each.value["text"] for each in pages[:3]) == LINES and site.seen == ["/lines"]
    assert pages[0].text.endswith("\n[page 1 of 3; for more, call again with page: 2]")
    assert "the last is 3" in pages[3].error.message

    monkeypatch.setattr(download, "MAX_BYTES", 5000)
    bomb = fetch(site.url("/bomb", Content_Encoding="gzip"))
    assert len(bomb.value["text"]) == 5000 and bomb.text.endswith("too large to fetch]")
    monkeypatch.setattr(download, "REQUEST_SECONDS", 0.05)
    assert fetch(site.url("/slow")).error.code == "TIMEOUT"


def test_each_hop_is_granted_or_asked_about(harness, site, serve, lookups):  # noqa: F811
    local = serve("127.0.0.1", Site)
    inner, typed = f"inner.test:{local.port}", f"127.0.0.1:{local.port}"
    fetch = fetcher(harness, allowHosts=[site.host, inner, f"absent.test:{site.port}"])
    away = site.url(Location=site.url("/there", "other.test"))
    assert "nobody to ask" in fetch(away).error.message
    assert "other.test" not in lookups and "/there" not in site.seen
    assert "cannot reach absent.test" in fetch(site.url(name="absent.test")).error.message

    asked = harness.answer(True)
    assert fetch(away).text == f"[redirected to {site.url('/there', 'other.test')}]\n\nhello"
    assert asked == [f"web_fetch asks to reach other.test:{site.port}"]
    for url in (f"http://{inner}/", f"https://{inner}/", site.url(Location=f"http://{typed}/")):
        error = fetch(url).error
        assert error.code == "DENIED" and typed in error.message and "allowHosts" in error.message
    assert len(asked) == 1 and not local.seen
    assert fetch(f"http://{typed}/?Location=/next").value["url"] == f"http://{typed}/next"
    assert asked[1:] == [f"web_fetch asks to reach {typed} (a local address)"]

    harness.ctx.approval.answer_with(lambda call, question: Always(saved=True))
    assert fetch(away).value and harness.ctx.approval.saved() == [
        f"commands may reach other.test:{site.port}"
    ]
    asked = harness.answer(False)
    assert fetch(away).value and not asked
    harness.ctx.permissions.choose(None, "read-only")
    assert fetch(site.url()).error and asked[0].endswith("in read-only mode")
    harness.ctx.permissions.choose(None, "full-access")
    assert fetch(f"http://{inner}/").text == "hello" and len(asked) == 1


def test_https_needs_a_trusted_certificate_for_that_name(harness, serve, tmp_path, monkeypatch):  # noqa: F811
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=site.test"
    more = ["-addext", "subjectAltName=DNS:site.test", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), serve(handler=Site)
    tls.load_cert_chain(certificate, key)
    server.get_request = lambda: (tls.wrap_socket(server.socket.accept()[0], server_side=True), "")
    good, other = hosts = [f"{name}:{server.port}" for name in ("site.test", "other.test")]
    fetch = fetcher(harness, allowHosts=hosts)
    assert "CERTIFICATE_VERIFY_FAILED" in fetch(f"https://{good}/untrusted").error.message
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert "mismatch" in fetch(f"https://{other}/misnamed").error.message
    assert fetch(f"https://{good}/").text == "hello" and server.seen == ["/"]


def test_urls_that_are_never_requested(harness, site):
    rules = {"deny": ["WebFetch(domain:*.SITE.test)"], "ask": ["WebFetch(domain:other.test)"]}
    put(harness.workspace / ".claude/settings.json", json.dumps({"permissions": rules}))
    fetch, asked = fetcher(harness, mode="full-access"), harness.answer(False)
    hide_secret("API_KEY", secret := "k9Zr/Qw81+LmX7pT3vB5")
    encoded = "".join(f"%{ord(each):02x}" for each in secret)
    for spelling in (secret, encoded, quote(encoded)):
        assert "holds a secret" in fetch(site.url(f"/?q={spelling}")).error.message
    own_file = put(harness.workspace / "file").as_uri()
    for url in (own_file, site.host, f"http://me@{site.host}/", f"http://{site.host}0000/"):
        assert fetch(url).error.code == "INVALID_ARGS"
    assert "forbids it" in fetch(site.url(name="WWW.site.test.")).error.message
    assert not site.seen
    assert fetch(site.url(Location=own_file)).error.code == "INVALID_ARGS"
    assert "forbids it" in fetch(site.url(Location=site.url("/no", "www.site.test"))).text
    assert "declined" in fetch(site.url(Location=site.url("/no", "other.test"))).text
    assert "/no" not in site.seen and len(asked) == 1 and "asks first" in asked[0]


def test_the_users_proxy_is_used_and_its_login_stays_hidden(harness, serve, monkeypatch):  # noqa: F811
    proxy = serve("127.0.0.1")
    monkeypatch.setenv("http_proxy", f"http://me:word@127.0.0.1:{proxy.port}")
    fetch = fetcher(harness, allowHosts=["site.test"])
    assert fetch("http://site.test/a").text == "hello"
    [(line, headers)] = proxy.seen
    assert line.startswith("GET http://site.test/a ") and headers["Proxy-Authorization"]
    assert re.fullmatch(r"site.test:80 answered 503", fetch("http://site.test/error").error.message)


@pytest.mark.slow
def test_a_new_profile_has_the_tool_and_cannot_import_its_library(dsh, serve):  # noqa: F811
    url = f"http://127.0.0.1:{serve('127.0.0.1', Site).port}/html"
    probe = "import importlib.util as u\ndef apply(ctx): assert not u.find_spec('bs4')"
    patch = put(dsh.cwd / "p.yml", "- insert: [{id: probe, name: ./probe.py}]")
    put(dsh.cwd / "probe.py", probe)
    run = dsh.turn(("web_fetch", {"url": url}), args=["--permission=full-access", "--patch", patch])
    assert run.results[0]["value"]["text"].startswith("# Привет\n\n## Use")
