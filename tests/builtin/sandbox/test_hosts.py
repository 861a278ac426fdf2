"""A command reaches the hosts that it was granted. Every server here is the test's, on loopback."""

import asyncio
import base64
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from dsh import Always, DshError, Launch, Reach
from dsh.builtin.sandbox.network import gateway
from dsh.builtin.sandbox.network.variables import PROXY
from tests.builtin.sandbox.support import git, put, python, repository
from tests.builtin.sandbox.web import PUBLIC, Socks, lookups, serve

__all__ = ["lookups", "serve"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")]


def approve_arguments(machine):
    """Approve what calls ask for, and decline new connections. The list fills with the reasons."""
    reasons = []

    def answer(call, question):
        reasons.append(question)
        return "is connecting" not in question

    machine.harness.ctx.approval.answer_with(answer)
    return reasons


def suggested(value):
    return json.loads(re.search(r"hosts: (\[.*\])", value["note"])[1])


def raw(request):
    """A command that sends these bytes to the proxy, and prints all that comes back."""
    return python(
        f"import socket, sys; s = socket.create_connection({tuple(PROXY)}); s.sendall({request}); "
        "sys.stdout.buffer.write(s.makefile('rb').read())"
    )


@pytest.mark.parametrize("tunnel", ["", "-p"])
def test_a_denial_names_the_host_and_that_grant_works(confined, serve, lookups, tunnel):
    site = serve()
    command = f"curl -fsS {tunnel} http://site.test:{site.port}/"
    denied = confined.boot().bash(command)
    assert denied["exitCode"] and not site.seen and not lookups
    assert suggested(denied) == [f"site.test:{site.port}"]
    assert (
        "nobody to ask"
        in confined.call("bash", command=command, description="x", hosts=["a.test"]).text
    )

    reasons = approve_arguments(confined)
    value = confined.bash(command, hosts=suggested(denied))
    assert (value["stdout"], value["note"], lookups) == ("hello", None, ["site.test"])
    assert reasons == [f"the command asks to reach site.test:{site.port}"]
    assert confined.bash(command)["exitCode"] and len(site.seen) == 1


def test_git_clones_and_large_bodies_arrive_whole(confined, serve, lookups):
    files, echo = serve(), serve()
    git(origin := repository(confined.outside), "update-server-info")
    files.files = origin / ".git"
    confined.boot(allowHosts=[f"*.site.test:{files.port}", f"site.test:{echo.port}"])
    confined.succeeds(
        f"git clone -q http://www.site.test:{files.port}/ $TMPDIR/c; test -f $TMPDIR/c/src/a.txt"
    )
    assert len(files.seen) > 1 and lookups == ["www.site.test"]
    post = f"--data-binary @big http://site.test:{echo.port}/ | cmp - big"
    confined.succeeds(
        f"cd $TMPDIR; head -c 5000000 /dev/urandom > big; curl -s {post} && curl -sp {post}"
    )


def test_a_redirect_or_a_second_request_gets_no_more(confined, serve):
    site, other, inner = serve(), serve(), serve("127.0.0.1")
    confined.boot(allowHosts=[here := f"site.test:{site.port}"])
    for target in (f"other.test:{site.port}", f"site.test:{other.port}", f"127.0.0.1:{inner.port}"):
        value = confined.bash(f"curl -fsL http://{here}/to/{target}")
        assert value["exitCode"] and suggested(value) == [target]
    site.seen.clear()
    two = "".join(f"GET http://{x}/ HTTP/1.1\r\nHost: other.test\r\n\r\n" for x in (here, "b.test"))
    assert confined.succeeds(raw(two.encode())).count("hello") == 1
    assert [headers["Host"] for _, headers in site.seen] == [here]
    assert not other.seen and not inner.seen


def test_a_name_leads_to_a_local_address_only_if_that_is_granted(confined, serve):
    inner = serve("127.0.0.1")
    site = serve(port=inner.port)
    reasons, name = approve_arguments(confined.boot()), f"inner.test:{inner.port}"
    denied = confined.bash(command := f"curl -fs http://{name}/", hosts=[name])
    assert "inner.test leads to the local address" in denied["note"] and len(reasons) == 1
    mixed = f"mixed.test:{inner.port}"
    assert confined.bash(f"curl -fs http://{mixed}/", hosts=[mixed])["stdout"] == "hello"
    assert site.seen and not inner.seen

    assert suggested(denied) == [name, f"127.0.0.1:{inner.port}"]
    assert confined.bash(command, hosts=suggested(denied))["stdout"] == "hello"
    assert reasons[-1].endswith(f"127.0.0.1:{inner.port} (a local address)")


def test_odd_requests_are_refused(machine, serve, lookups):
    inner = serve("127.0.0.1")
    reasons = machine.boot(allowHosts=[f"site.test:{inner.port}"]).harness.answer(True)
    odd = "127.1 2130706433 0x7f.0.0.1 0177.0.0.1 site.test@127.0.0.1 *.site.test [::1%lo]"
    local = "127.0.0.1 127.0.0.1. LOCALHOST [::ffff:7f00:1]"
    for names, status in (odd, 400), (local, 403):
        requests = (f"CONNECT {x}:{inner.port} HTTP/1.0\r\n\r\n".encode() for x in names.split())
        output = machine.succeeds("; ".join(map(raw, requests)))
        assert re.findall(r"HTTP/1.1 (\d+)", output) == [str(status)] * len(names.split())
    assert " 431 " in machine.succeeds(
        raw("b'GET http://site.test/ HTTP/1.1\\r\\nA: ' + b'a' * 20000")
    )
    assert not (inner.seen or lookups or reasons)


def test_a_program_that_ignores_the_proxy_reaches_nothing(confined):
    with socket.create_server((PUBLIC, 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(address := tcp.getsockname())
        confined.boot(allowHosts=[f"site.test:{address[1]}"])
        for attempt in (
            f"socket().connect({address})",
            f"socket(AF_INET6).connect(('::ffff:{PUBLIC}', {address[1]}))",
            f"socket().sendto(b'x', MSG_FASTOPEN, {address})",
            f"socket().sendmsg([b'x'], [], MSG_FASTOPEN, {address})",
            f"s = socket(type=SOCK_DGRAM); s.connect({address}); s.send(b'x'); s.send(b'x')",
        ):
            assert confined.bash(python(f"from socket import *; {attempt}"))["exitCode"], attempt
        for each, receive in (tcp, tcp.accept), (udp, lambda: udp.recv(1)):
            each.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    if confined.backend == "landlock":  # where a port would be the machine's
        confined.denies(python(f"import socket; socket.create_server(('{PUBLIC}', 0))"))


def test_a_granted_loopback_port_is_reached_as_typed(confined, serve):
    inner, other = serve("127.0.0.1"), serve("127.0.0.1")
    denied = confined.boot().bash(f"curl -fsS http://localhost:{inner.port}/")
    assert (hosts := suggested(denied)) == [f"127.0.0.1:{inner.port}"]
    approve_arguments(confined)
    dual = f"s = socket(AF_INET6); s.connect(('::ffff:127.0.0.1', {inner.port}))"
    code = f"from socket import *; {dual}; s.send(b'GET / HTTP/1.0\\n\\n'); print(s.recv(12))"
    assert "HTTP/1.1 200" in confined.bash(python(code), hosts=hosts)["stdout"]
    both = f"curl -s localhost:{inner.port} 127.0.0.1:{other.port}"
    assert confined.bash(both, hosts=hosts)["stdout"] == "hello" and not other.seen
    if confined.backend == "bubblewrap":
        own = "from socket import *; s = create_server(('', 0)); create_connection(s.getsockname())"
        assert confined.bash(python(own), hosts=hosts)["exitCode"] == 0


def test_a_jobs_hosts_do_not_serve_a_command_on_its_loopback(machine, serve):
    machine.backend, site = "bubblewrap", serve()
    machine.boot().harness.mount("dsh-jobs")
    approve_arguments(machine)
    fetch = f"curl -fs http://site.test:{site.port}/"
    job = f"{fetch}; touch first; until test -e go; do sleep 0.05; done; {fetch}; curl -s a.test"
    first = machine.bash(job, hosts=[f"site.test:{site.port}"], run_in_background=True)["stdout"]
    machine.succeeds("until test -e first; do sleep 0.05; done")
    assert machine.bash(fetch)["exitCode"]
    # The job's listener is the only one there.
    port = int(machine.succeeds("awk '$4 == \"0A\" {print $2}' /proc/net/tcp").split(":")[1], 16)
    assert machine.bash(f"{fetch} -m 0.3 -x 127.0.0.1:{port}")["exitCode"]
    machine.succeeds("touch go")
    rest = machine.value("job_output", job_id="1", wait=True)
    assert (first + rest["output"]).count("hello") == len(site.seen) == 2
    assert suggested(rest) == [f"site.test:{site.port}", "a.test"]


def test_a_new_host_asks_at_once_and_always_is_by_host(confined, serve):
    site, asked = serve(), []
    url = f"http://site.test:{site.port}/"
    reasons = confined.boot().harness.answer(False)
    value = confined.bash(f"curl -fs {url} {url}")
    assert reasons == [f"the command is connecting to site.test:{site.port}"] and not site.seen
    assert "the user declined" in value["note"] and "hosts:" not in value["note"]

    confined.harness.ctx.approval.answer_with(lambda call, x: asked.append(x.always) or Always())
    assert confined.succeeds(f"curl -fs {url} & curl -fs {url}; wait") == "hellohello"
    assert confined.bash(f"curl {url}", hosts=[f"SITE.test.:{site.port}"])["stdout"] == "hello"
    assert asked == [(f"commands may reach site.test:{site.port}",)]


def test_a_question_is_withdrawn_when_its_command_ends(machine):
    withdrawn = asyncio.Event()

    async def never(call, question):
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    machine.boot().harness.ctx.approval.answer_with(never)
    assert suggested(machine.bash("curl -m 1 https://site.test/")) == ["site.test"]
    machine.harness.run(asyncio.wait_for(withdrawn.wait(), 30))


def test_a_denied_host_does_not_hide_a_denied_write(machine):
    note = machine.boot("read-only").bash("curl -s site.test; touch new")["note"]
    assert 'hosts: ["site.test"]' in note and "read-only" in note


def test_rules(machine, serve):
    site = serve()
    command, hosts = f"curl -fs http://site.test:{site.port}/", [f"site.test:{site.port}"]
    assert machine.boot(allowNetwork=["curl"]).bash(command, hosts=hosts)["stdout"] == "hello"
    assert suggested(machine.boot("read-only", allowHosts=hosts).bash(command)) == hosts
    result = machine.call("bash", command="true", description="x", hosts=["https://a.test/"])
    assert "write a host as HOST or HOST:PORT" in result.error.message
    with pytest.raises(DshError, match="write a host as"):
        machine.boot(allowHosts=["*"])


def test_a_backend_that_cannot_hold_the_grant_refuses_it(confined, monkeypatch):
    monkeypatch.setattr("dsh.builtin.sandbox.syscalls.sockets._can_borrow", lambda: False)
    confined.boot().harness.answer(True)
    result = confined.call("bash", command="true", description="x", hosts=["site.test"])
    assert "cannot grant single hosts here; use network: true" in result.error.message
    assert confined.succeeds("echo $http_proxy") == "\n"


def test_the_users_proxy_gets_the_login_and_the_command_does_not(confined, serve, monkeypatch):
    theirs, token = serve("127.0.0.1"), base64.b64encode(b"me:p@ssw0rd-1a2b").decode()
    monkeypatch.setenv("ALL_PROXY", f"http://me:p%40ssw0rd-1a2b@127.0.0.1:{theirs.port}")
    confined.boot(allowHosts=["unresolved.test", "mixed.test"])
    fetch = "curl -s http://unresolved.test"
    output = confined.succeeds(f"{fetch}; {fetch} -p; {fetch}/error; env | tr a-z A-Z")
    assert output.startswith("hellohello") and token not in output and "SSW0RD" not in output
    assert [(line, headers.get("Proxy-Authorization")) for line, headers in theirs.seen[:3]] == [
        ("GET http://unresolved.test/ HTTP/1.1", f"Basic {token}"),
        ("CONNECT unresolved.test:80 HTTP/1.1", f"Basic {token}"),
        ("GET / HTTP/1.1", None),
    ]
    theirs.seen.clear()
    assert "local address 127.0.0.1:80" in confined.bash("curl mixed.test")["note"]
    assert not theirs.seen


def test_the_users_socks_proxy(machine, serve, monkeypatch):
    theirs = serve("127.0.0.1", Socks)
    monkeypatch.setenv("all_proxy", f"socks://me:secret@127.0.0.1:{theirs.port}")
    assert machine.boot(allowHosts=["site.test"]).succeeds("curl -s site.test") == "hello"
    assert theirs.seen[0] == ([b"me", b"secret"], b"site.test", 80)


def test_connections_are_bounded(machine, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_CONNECTIONS", 3)
    code = f"from socket import *; all = [create_connection({tuple(PROXY)}) for _ in range(4)]\n"
    code += "print(all[3].recv(1)); all[2].send(b'?\\n\\n'); print(all[2].recv(12))"
    assert machine.boot().succeeds(python(code)) == "b''\nb'HTTP/1.1 400'\n"


@pytest.fixture
def page(machine):
    """A job that serves a page on port 8000 of the private loopback."""
    machine.backend = "bubblewrap"
    put(machine.workspace / "index.html", "a page")
    machine.boot().harness.mount("dsh-jobs")

    def start(agent, address):
        server = f"{sys.executable} -Sm http.server -b {address} 8000"
        wait = "until curl -s localhost:8000; do sleep 0.05; done"
        calls = [{"command": server, "run_in_background": True}, {"command": wait}]
        turn = machine.harness.turn(
            calls=[("bash", {**x, "description": "x"}) for x in calls], agent=agent
        )
        assert "a page" in str(turn.results[-1])

    return start


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_the_user_opens_a_jobs_port(machine, page, address):
    harness = machine.harness
    agent = harness.agent()
    with pytest.raises(DshError, match="no job has a private loopback"):
        harness.command("/jobs open 8000", agent)
    page(agent, address)
    url = harness.command("/jobs open 8000", agent).split()[-1]
    assert harness.run(asyncio.to_thread(httpx.get, url, trust_env=False)).text == "a page"
    harness.command("/jobs close 8000", agent)
    with pytest.raises(httpx.TransportError):
        harness.run(asyncio.to_thread(httpx.get, url, trust_env=False))


@pytest.mark.parametrize("shares", [True, False])
def test_an_enclosed_server_shares_the_loopback_if_it_asks(machine, page, shares):
    harness = machine.harness
    client = Launch(
        ["/bin/sh", "-c", "read _; curl -s localhost:8000"], machine.workspace, os.environ
    )

    async def enclose():
        reach = Reach(machine.outside, shares_loopback=shares)
        return stack.enter_context(harness.ctx.sandbox.enclose(client, reach)).launch

    with ExitStack() as stack:
        launch = harness.run(enclose())  # before any session, as a plugin's server starts
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": launch.pass_fds}
        with subprocess.Popen(
            launch.argv, env=launch.env, preexec_fn=launch.before_exec, **pipes
        ) as server:
            page(harness.agent(), "127.0.0.1")
            assert server.communicate(b"\n")[0] == b"a page" * shares
