"""A sandbox that was started ahead of its command is as good as a new one."""

import os
import shutil
import signal

import pytest

from dsh.builtin.sandbox.runner.spare import Spare
from tests.builtin.checkpoints.support import bash, between_calls
from tests.builtin.sandbox.support import eventually, put, repository, save
from tests.builtin.sandbox.web import lookups, serve

__all__ = ["lookups", "serve"]


class Rig:
    def __init__(self, machine, monkeypatch):
        self.machine, self.spares, self.used = machine, [], []
        machine.backend = "bubblewrap"
        make, run = Spare.__init__, Spare.run

        def note_made(spare, recipe):
            make(spare, recipe)
            self.spares.append(spare)

        def note_used(spare, command):
            self.used += [command.argv[-1]] * (is_taken := run(spare, command))
            return is_taken

        monkeypatch.setattr(Spare, "__init__", note_made)
        monkeypatch.setattr(Spare, "run", note_used)

    def after_two(self, *calls, meanwhile=lambda: None):
        """Run `calls` when a spare is waiting, and return their values."""

        def once_it_waits():
            eventually(lambda: is_waiting(self.spares[0]))
            meanwhile()

        with between_calls(self.machine.harness, {2: once_it_waits}):
            turn = self.machine.harness.turn(calls=[bash("echo 1"), bash("echo 2"), *calls])
        return [result["value"] for result in turn.results[2:]]


def is_waiting(spare):
    """Whether bubblewrap has made its mounts, and has become the init process."""
    pid = spare.started.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        programs = [os.path.realpath(f"/proc/{x}/exe") for x in children.read().split()]
    return any("python" in os.path.basename(each) for each in programs)


@pytest.fixture
def rig(machine, monkeypatch):
    if not os.path.exists("/proc/thread-self/children"):
        pytest.skip("this system does not list a process's children")
    return Rig(machine, monkeypatch)


def asking(command, **more):
    name, args = bash(command)
    return name, args | more


def test_each_spare_runs_one_command_and_none_outlives_the_turn(rig):
    rig.machine.boot()
    commands = [
        "touch /dev/shm/trace; setsid sleep 60 > /dev/null 2>&1 & echo é",
        "ls /dev/shm /proc/self/fd; cat /proc/[0-9]*/comm",
        "kill -TERM $$",
        "exit 143",
    ]
    first, second, killed, failed = rig.after_two(*map(bash, commands))
    assert rig.used == commands
    assert first["stdout"] == "é\n"
    assert "trace" not in second["stdout"] and "sleep" not in second["stdout"]
    assert "/proc/self/fd:\n0\n1\n2\n3\n" in second["stdout"] and "\n4\n" not in second["stdout"]
    assert (killed["signal"], failed["exitCode"]) == ("SIGTERM", 143)
    eventually(lambda: all(each.started.exited.done() for each in rig.spares))


def test_a_command_gets_nothing_of_an_earlier_grant(rig):
    file = put(rig.machine.outside / "file")
    rig.machine.boot().harness.ctx.approval.answer_with(lambda call, _: True)
    granted = [asking(f"cat {file} # {n}", read=[str(file)]) for n in range(3)]
    *allowed, plain = rig.after_two(*granted, bash(f"cat {file}"))
    assert [each["stdout"] for each in allowed] == ["original"] * 3
    assert rig.used == [f"cat {file} # 2"]
    assert plain["exitCode"] and not plain["stdout"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_host_that_was_approved_once_is_asked_about_again(rig, serve, lookups):
    site, answers = serve(), [True, False]
    rig.machine.boot().harness.ctx.approval.answer_with(lambda call, _: answers.pop(0))
    commands = [f"curl -fs http://site.test:{site.port}/ # {number}" for number in range(2)]
    approved, declined = rig.after_two(*map(bash, commands))
    assert rig.used == commands
    assert approved["stdout"] == "hello" and len(site.seen) == 1
    assert "the user declined" in declined["note"]


def test_a_hidden_file_that_was_saved_anew_stays_hidden(rig):
    secret = put(rig.machine.workspace / "private")
    rig.machine.boot(hide=["private"])
    [value] = rig.after_two(bash("cat private"), meanwhile=lambda: save(secret, "newer"))
    assert value["stdout"] == ""


def test_a_repository_that_was_moved_under_a_new_parent_stays_protected(rig):
    inner = repository(rig.machine.workspace / "inner")

    def move():
        away = inner.rename(rig.machine.workspace / "away")
        inner.mkdir()
        (away / ".git").rename(inner / ".git")

    rig.machine.boot()
    [value] = rig.after_two(bash("touch inner/.git/hooks/x"), meanwhile=move)
    assert "Read-only" in value["stderr"]


def test_a_spare_that_died_or_a_long_command_gets_a_new_sandbox(rig):
    def kill():
        os.killpg(rig.spares[0].started.process.pid, signal.SIGKILL)
        eventually(rig.spares[0].started.exited.done)

    rig.machine.boot()
    values = rig.after_two(bash("echo 3"), bash(f"echo 4 # {'x' * 60_000}"), meanwhile=kill)
    assert [each["stdout"] for each in values] == ["3\n", "4\n"]
    assert rig.used == []
