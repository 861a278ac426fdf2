"""Tools that people run every day, and what is said when the sandbox is in their way."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from uv import find_uv_bin

from dsh.builtin.sandbox.backends.bubblewrap import fix
from tests.builtin.sandbox.support import need, put, python

TALK = """
import socket
for name in {names}:
    with socket.create_server(name, family=1), socket.socket(1) as client:
        client.connect(name)
"""


def test_a_commands_own_unix_sockets_work(confined):
    names = "[__import__('os').environ['TMPDIR'] + '/s', 's']"
    confined.boot().succeeds(python(TALK.format(names=names)))


def test_a_forkserver_pool_and_an_abstract_socket_work_under_bubblewrap(machine):
    machine.backend = "bubblewrap"
    pool = "import multiprocessing as m; print(m.get_context('forkserver').Pool(1).map(abs, [-7]))"
    assert machine.boot().succeeds(python(TALK.format(names=["\0own"]) + pool)) == "[7]\n"


def test_the_machines_socket_cannot_be_passed_off_as_a_commands_own(confined, monkeypatch):
    monkeypatch.chdir(confined.workspace)
    with socket.create_server("theirs", family=socket.AF_UNIX) as server:
        server.setblocking(False)
        confined.boot().succeeds("sleep 0.05")
        for swap in ("os.symlink", "os.rename"):
            own = "import os, socket; socket.socket(1).bind('s'); os.remove('s')"
            code = f"{own}; {swap}('theirs', 's'); socket.socket(1).connect('s')"
            assert "PermissionError" in confined.bash(f"rm -f s; {python(code)}")["stderr"]
        with pytest.raises(BlockingIOError):
            server.accept()


def test_uv_runs_after_an_edit_of_pyproject(confined, monkeypatch):
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    file = put(confined.workspace / "pyproject.toml", '[project]\nname = "p"\nversion = "1"\n')
    file.write_text(file.read_text() + backend)
    put(confined.workspace / "src/p/__init__.py", "x = 42")
    monkeypatch.setenv("UV_CACHE_DIR", str(confined.outside))
    uv, options = find_uv_bin(), ["-q", "--offline", "--link-mode=hardlink", "-p", sys.executable]
    subprocess.run([uv, "sync", *options], cwd=confined.workspace, check=True)
    cache = {path: path.lstat().st_mtime_ns for path in confined.outside.rglob("*")}
    confined.boot().succeeds("echo '# a comment' >> pyproject.toml")
    assert confined.succeeds(f"{uv} run python -c 'import p; print(p.x)'") == "42\n"
    assert "uv sync" in confined.bash(f"{uv} run python -c 'import absent'")["note"]
    assert {path: path.lstat().st_mtime_ns for path in confined.outside.rglob("*")} == cache


def test_the_note_comes_whatever_the_exit_code(machine):
    value = machine.boot().bash("touch /usr/f 2>&1 | tail -1")
    assert value["exitCode"] == 0 and "network: true or gitWrite: true" in value["note"]
    put(machine.workspace / "log", "Permission denied")
    assert machine.bash("cat log")["note"] is None
    assert "run_in_background" in machine.bash("sleep 9 &")["note"]


def test_doctor_gives_bubblewraps_own_error_and_a_fix(dsh):
    need("landlock")
    error = "bwrap: setting up uid map: Permission denied"
    put(dsh.root / "bin/bwrap", f"#!/bin/sh\necho '{error}' >&2; exit 1\n").chmod(0o755)
    dsh.env["PATH"] = f"{dsh.root / 'bin'}{os.pathsep}{dsh.env['PATH']}"
    done = dsh("doctor", "--json", code=1)
    assert f"({error}), so commands run under landlock" in json.dumps(json.loads(done.stdout))
    assert "namespaces" in done.stdout


def test_an_absent_bubblewrap_is_trouble_unless_another_backend_was_chosen(confined, monkeypatch):
    sandbox = confined.boot().harness.ctx.sandbox
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(os, "defpath", "/nowhere")
    if confined.backend == "landlock":
        assert sandbox.trouble() is None
    else:
        assert "not installed" in sandbox.trouble().message
        assert "apt install bubblewrap" in sandbox.trouble().hint


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ("kernel/unprivileged_userns_clone", "0\n", "sysctl -w kernel.unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces="),
        ("user/max_user_namespaces", "9\n", "container"),
    ],
)
def test_the_fix_follows_the_kernels_settings(tmp_path, setting, value, expected):
    put(tmp_path / setting, value)
    assert expected in fix("/usr/bin/bwrap", tmp_path)


def test_a_plain_command_starts_bubblewrap_once(machine, monkeypatch):
    need("bubblewrap"), need("landlock")
    counting = f'#!/bin/sh\necho >> {machine.root}/runs\nexec {shutil.which("bwrap")} "$@"\n'
    put(machine.outside / "bwrap", counting).chmod(0o755)
    monkeypatch.setenv("PATH", f"{machine.outside}:{os.environ['PATH']}")
    assert machine.boot().bash("true")["sandbox"] == "bubblewrap"
    assert (machine.root / "runs").read_text() == "\n"
