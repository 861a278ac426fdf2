"""The grant `network=HOST`. Every server here is the test's, on loopback."""

import pytest

from dsh import DshError
from dsh.core.grants import allows, checked, meaning
from tests.builtin.sandbox.web import lookups, serve

__all__ = ["lookups", "serve"]


def fetch(host):
    return f"from urllib.request import urlopen; value = urlopen('http://{host}/').read().decode()"


@pytest.mark.slow
def test_a_plugin_reaches_its_hosts_and_a_denial_names_the_grant(confined, mount, serve):
    site, inner, other = serve(), serve("127.0.0.1"), serve("127.0.0.1")
    port = site.port
    run = mount(
        f"network=*.site.test:{port}",
        f"network=inner.test:{other.port}",
        f"network=localhost:{inner.port}",
    )
    assert run(fetch(f"www.site.test:{port}")).value == "hello"
    assert run(fetch(f"127.0.0.1:{inner.port}")).value == "hello"
    lacks = {
        fetch(f"site.test:{port}"): f"network=site.test:{port}",
        fetch(f"inner.test:{other.port}"): f"network=127.0.0.1:{other.port}",
        "socket.getaddrinfo('site.test', 80, flags=socket.AI_NUMERICHOST)": "network",
    }
    for code, grant in lacks.items():
        assert run(code).error.message.endswith(f"dsh plugin allow Runner {grant})")
    assert len(site.seen) == 1 and not other.seen


@pytest.mark.slow
def test_a_backend_that_cannot_hold_the_grant_refuses_it(confined, mount, monkeypatch):
    monkeypatch.setattr("dsh.builtin.sandbox.syscalls.sockets._can_borrow", lambda: False)
    with pytest.raises(DshError, match="cannot grant single hosts here"):
        mount("network=site.test")


def test_the_grant_is_stored_in_one_spelling_and_wider_grants_include_it():
    grant = checked("network=API.Example.com.:443")
    assert meaning(grant) == "reach api.example.com:443"
    assert all(allows([x], grant) for x in ("all", "network", "network=*.example.com"))
    assert not allows(["network=example.com"], grant) and not allows([grant], "network")
    for text in ("network=", "network=*", "network=https://me:secret@example.com"):
        with pytest.raises(DshError, match="write a host as") as refusal:
            checked(text)
        assert "secret" not in refusal.value.message
