"""A scratch machine for the tools: a user's home, a DSH_HOME, a workspace and somewhere outside."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from dsh.builtin.sandbox.backends import Backends
from dsh.testing import Harness

BACKENDS = ["bubblewrap", "landlock"]
TOOLS = ["bash", "read", "write", "edit", "glob", "grep"]


def need(backend):
    if backend in BACKENDS and Backends(backend, Path(__file__).parent).backend is None:
        pytest.skip(f"{backend} does not work on this machine")


def python(code):
    """A command that runs this Python code."""
    return shlex.join([sys.executable, "-Sc", code])


def git(directory, *args):
    options = ["-c", "user.name=t", "-c", "user.email=t@t", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *options, *args], cwd=directory, capture_output=True, check=True)
    return done.stdout.decode()


def put(path, content="original"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def save(path, content):
    """As editors and credential tools do: a new file takes the name."""
    put(path.with_name("saving"), content).replace(path)


def repository(directory):
    put(directory / "src" / "a.txt")
    git(directory, "init", "-q")
    git(directory, "add", ".")
    git(directory, "commit", "-qm", "first")
    return directory


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Machine(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root = root
        self.home, self.workspace, self.outside = root / "dsh", root / "work", root / "outside"
        for directory in (self.home, self.workspace, self.outside, root / "user"):
            directory.mkdir()
        patch = self.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HOME", str(root / "user"))
        patch.setenv("LC_ALL", "C")
        for name in [
            x for x in os.environ if x.startswith(("GIT_", "XDG_CONFIG_HOME", "UV_PROJECT"))
        ]:
            patch.delenv(name)
        self.backend = "auto"

    def boot(self, mode="workspace-write", trusted=(), **config):
        need(self.backend)
        self.harness = self.enter_context(Harness(self.home, self.workspace, trusted_paths=trusted))
        self.harness.mount("permissions", {"mode": mode, **config})
        self.harness.mount("sandbox", {"backend": self.backend})
        self.handles = {name: self.harness.mount(f"tool-{name}") for name in TOOLS}
        return self

    def call(self, name, **args):
        return self.harness.call(name, args)

    def value(self, name, **args):
        result = self.call(name, **args)
        assert not result.is_error, result.text
        return result.value

    def bash(self, command, **args):
        return self.value("bash", command=command, description="test", **args)

    def succeeds(self, command):
        value = self.bash(command)
        assert value["exitCode"] == 0, value
        return value["stdout"]

    def denies(self, *commands):
        """Each command fails, and for a reason that looks like the sandbox's."""
        for command in commands:
            value = self.bash(command)
            assert value["exitCode"] and value["note"], (command, value)
        return value


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path.resolve()) as scratch:
        yield scratch


@pytest.fixture(params=BACKENDS)
def confined(machine, request):
    """`machine`, once for each Linux backend."""
    machine.backend = request.param
    return machine
