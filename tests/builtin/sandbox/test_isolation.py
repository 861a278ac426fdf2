"""Keys, sockets and processes. Each server and process here is the test's own."""

import os
import shlex
import socket
import subprocess

import pytest

from tests.builtin.sandbox.support import need, put, python


@pytest.mark.parametrize("home", ["dsh", "work/.dsh"])
def test_stored_keys_cannot_be_read(confined, home):
    confined.home = confined.root / home
    put(confined.home / "settings.yaml", "public")
    confined.boot(allowRead=[str(confined.root)]).succeeds("true")
    keys = put(confined.home / "keys/keys.json", "sk-stored")
    (confined.workspace / "link").symlink_to(keys)
    command = f"cat link {keys} /proc/self/root{keys}; grep -r sk- {confined.home}"
    assert "sk-stored" not in confined.bash(command)["stdout"]
    assert confined.succeeds(f"cat {confined.home}/settings.yaml") == "public"
    confined.harness.answer(True)
    assert "sk-stored" in confined.bash(command, outsideSandbox=True)["stdout"]


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("where", ["loopback", "path", "abstract"])
def test_no_server_can_be_reached(confined, monkeypatch, where, kind):
    monkeypatch.chdir(confined.workspace)  # a socket's whole path would be too long
    family = "AF_INET" if where == "loopback" else "AF_UNIX"
    names = {"loopback": ("127.0.0.1", 0), "path": "s", "abstract": f"\0{os.urandom(8).hex()}"}
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as server:
        server.bind(names[where])
        server.setblocking(False)
        if kind == "SOCK_STREAM":
            server.listen()
        receive = server.accept if kind == "SOCK_STREAM" else lambda: [server.recv(1)]
        send = f"s.connect({server.getsockname()!r}); s.send(b'x')"
        client = python(f"from socket import *; s = socket({family}, {kind}); {send}")
        confined.boot().bash(client)
        if family == "AF_UNIX":
            confined.bash(python(f"from socket import *; s, t = socketpair(type={kind}); {send}"))
        with pytest.raises(BlockingIOError):
            receive()

        confined.harness.answer(True)
        assert confined.bash(client, outsideSandbox=True)["exitCode"] == 0
        server.settimeout(30)
        arrived = receive()[0]
        assert arrived == b"x" or arrived.close() is None


def test_asyncio_works_without_a_network(confined):
    assert confined.boot().succeeds(
        python("import asyncio; print(asyncio.run(asyncio.sleep(0, 1)))")
    )


def test_bubblewrap_has_a_loopback_of_its_own(machine):
    machine.backend = "bubblewrap"
    serve = "from socket import *; s = create_server(('127.0.0.1', 0))"
    machine.boot().succeeds(python(f"{serve}; create_connection(s.getsockname())"))


def test_other_processes_are_out_of_reach(confined):
    _, guarantees = confined.boot().harness.ctx.get("sandbox").describe()
    env = {"SOME_API_KEY": "sk-environment"}
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=env) as other:
        peek = f"cat /proc/{other.pid}/environ"
        assert "sk-environment" not in confined.bash(peek)["stdout"]
        if "can signal" not in " ".join(guarantees):
            assert confined.bash(f"kill -0 {other.pid}")["exitCode"]
        confined.harness.answer(True)
        assert "sk-environment" in confined.bash(peek, outsideSandbox=True)["stdout"]


def test_the_users_terminal_is_out_of_reach(confined):
    ours, theirs = os.openpty()
    with open(ours), open(theirs):
        name = shlex.quote(os.ttyname(theirs))
        for command in (f": < {name}", f": > {name}"):
            assert confined.boot().bash(command)["exitCode"]


def test_describe_names_the_backend(confined):
    name, guarantees = confined.boot().harness.ctx.get("sandbox").describe()
    assert name == confined.backend
    assert any("no network" in each for each in guarantees)


def test_a_bubblewrap_that_does_not_work_gives_way_to_landlock(machine, monkeypatch):
    need("landlock")
    put(machine.outside / "bwrap", "#!/bin/sh\nexit 1\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{machine.outside}:{os.environ['PATH']}")
    assert machine.boot().denies("touch ../outside/f")["sandbox"] == "landlock"


def test_a_sandbox_that_fails_to_start_is_an_error_not_an_exit_code(machine, monkeypatch):
    need("bubblewrap")
    script = '#!/bin/sh\ncase "$*" in *--seccomp*) echo no room >&2; exit 1;; esac\n'
    put(machine.outside / "bwrap", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{machine.outside}:{os.environ['PATH']}")
    result = machine.boot().call("bash", command="true", description="x")
    assert result.error.message == "the sandbox did not start, so nothing ran: no room"
