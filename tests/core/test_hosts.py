"""A host has one spelling, and a grant covers no more than it says."""

import pytest

from dsh import Host


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("Example.COM.", "example.com"),
        ("*.example.com:0443", "*.example.com:443"),
        ("localhost:80", "127.0.0.1:80"),
        ("[0:0::1]:80", "[::1]:80"),
        ("[::ffff:10.0.0.5]", "10.0.0.5"),
    ],
)
def test_spellings(text, stored):
    assert str(Host.parse(text)) == stored


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "*", "*.", "a.*.com", "*a.com", "a..com", "a.com:0", "a.com:65536", "a.com:"),
        *("https://a.com", "a.com/x", "me@a.com", "a.com\n", "bücher.example", "\u212a.com"),
        *("1", "127.1", "0x7f000001", "010.0.0.1", "*.0.0.1", "::1", "[::1", "[1.2.3.4]"),
    ],
)
def test_what_is_no_host(text):
    with pytest.raises(ValueError, match="write a host as"):
        Host.parse(text)


@pytest.mark.parametrize(
    ("grant", "covered", "others"),
    [
        ("a.com", "a.com a.com:80 a.com:443", "a.com:22 www.a.com xa.com a.com.b.com *.a.com"),
        ("a.com:22", "a.com:22", "a.com a.com:443"),
        ("*.a.com", "www.a.com:443 x.y.a.com *.y.a.com *.a.com", "a.com xa.com *.com"),
    ],
)
def test_what_a_grant_covers(grant, covered, others):
    hosts = f"{covered} {others}".split()
    assert [x for x in hosts if Host.parse(grant).covers(Host.parse(x))] == covered.split()


def test_local_addresses():
    local = """0.0.0.0 127.0.0.9 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1
        :: ::1 ::7f00:1 fe80::1%1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""
    addresses = [*local.split(), "11.0.0.1", "2600::1", "64:ff9b::b00:1", "::ffff:11.0.0.1"]
    assert [x for x in addresses if Host.at(x, 80).is_local] == local.split()
