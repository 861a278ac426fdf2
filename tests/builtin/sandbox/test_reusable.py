"""A sandbox that has run an earlier command is as good as a new one."""

import os
import shutil
import signal

import pytest

from dsh.builtin.sandbox.runner.reusable import ReusableSandbox
from tests.builtin.checkpoints.support import bash, between_calls
from tests.builtin.sandbox.support import eventually, put, repository, save
from tests.builtin.sandbox.web import lookups, serve

__all__ = ["lookups", "serve"]


class Rig:
    def __init__(self, machine, monkeypatch):
        self.machine, self.first, self.used = machine, None, []
        machine.backend = "bubblewrap"
        run = ReusableSandbox.run

        def note_use(sandbox, argv, *rest):
            self.first = self.first or sandbox
            self.used += [argv[-1]] * (sandbox is self.first)
            return run(sandbox, argv, *rest)

        monkeypatch.setattr(ReusableSandbox, "run", note_use)

    @property
    def reused(self):
        """The later commands that ran in the first command's sandbox."""
        return self.used[1:]

    def after_one(self, *calls, meanwhile=lambda: None):
        """Run `calls` when a sandbox is idle, and return their values."""
        with between_calls(self.machine.harness, {1: meanwhile}):
            turn = self.machine.harness.turn(calls=[bash("echo 1"), *calls])
        return [result["value"] for result in turn.results[1:]]


@pytest.fixture
def rig(machine, monkeypatch):
    return Rig(machine, monkeypatch)


def asking(command, **more):
    name, args = bash(command)
    return name, args | more


def test_no_process_outlives_its_command_and_no_sandbox_its_turn(rig):
    rig.machine.boot()
    commands = [
        "(trap '' TERM; setsid sleep 60 &); perl -MFcntl -e 'fcntl STDOUT, F_SETFL, O_NONBLOCK'",
        "ls /proc/self/fd; cat /proc/[0-9]*/comm",
        "head -c 5000000 /dev/zero | tr '\\0' x && echo é",
        "kill -TERM $$",
        "kill -KILL -1; kill -STOP 1; exit 143",
    ]
    _, listed, long, killed, failed = rig.after_one(*map(bash, commands))
    assert rig.reused == commands
    assert listed["stdout"].startswith("0\n1\n2\n3\npython") and "sleep" not in listed["stdout"]
    assert long["stdout"].endswith("é\n") and not long["stderr"]
    assert (killed["signal"], killed["stdout"], failed["exitCode"]) == ("SIGTERM", "", 143)
    eventually(lambda: rig.first.is_spent)


def test_a_command_cannot_tamper_with_the_process_that_kills_what_it_leaves(rig):
    rig.machine.boot()
    [value] = rig.after_one(bash("exec 3<> /proc/1/mem || readlink -v /proc/1/fd/1"))
    assert value["stderr"].count("Permission denied") == 2


def test_a_command_that_times_out_or_kills_its_group_takes_its_sandbox_along(rig):
    rig.machine.boot()
    calls = asking("echo early; sleep 60", timeoutMs=300), bash("kill -KILL 0"), bash("echo fine")
    late, killed, last = rig.after_one(*calls)
    assert (late["timedOut"], late["stdout"]) == (True, "early\n")
    assert (killed["signal"], last["stdout"]) == ("SIGKILL", "fine\n")
    assert rig.reused == ["echo early; sleep 60"]


def test_a_command_gets_nothing_of_an_earlier_grant(rig):
    file = put(rig.machine.outside / "file")
    rig.machine.boot().harness.ctx.approval.answer_with(lambda call, _: True)
    granted = [asking(f"cat {file} # {n}", read=[str(file)]) for n in range(3)]
    *allowed, plain = rig.after_one(*granted, bash(f"cat {file}"))
    assert [each["stdout"] for each in allowed] == ["original"] * 3
    assert rig.reused == []
    assert plain["exitCode"] and not plain["stdout"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_host_that_was_approved_once_is_asked_about_again(rig, serve, lookups):
    site, answers = serve(), [True, False]
    rig.machine.boot().harness.ctx.approval.answer_with(lambda call, _: answers.pop(0))
    commands = [f"curl -fs http://site.test:{site.port}/ # {number}" for number in range(2)]
    approved, declined = rig.after_one(*map(bash, commands))
    assert rig.reused == commands[:1]
    assert approved["stdout"] == "hello" and len(site.seen) == 1
    assert "the user declined" in declined["note"]


def test_a_hidden_file_that_was_saved_anew_stays_hidden(rig):
    secret = put(rig.machine.workspace / "private")
    rig.machine.boot(hide=["private"])
    [value] = rig.after_one(bash("cat private"), meanwhile=lambda: save(secret, "newer"))
    assert value["stdout"] == ""


def test_a_repository_that_was_moved_under_a_new_parent_stays_protected(rig):
    inner = repository(rig.machine.workspace / "inner")

    def move():
        away = inner.rename(rig.machine.workspace / "away")
        inner.mkdir()
        (away / ".git").rename(inner / ".git")

    rig.machine.boot()
    [value] = rig.after_one(bash("touch inner/.git/hooks/x"), meanwhile=move)
    assert "Read-only" in value["stderr"]


def test_a_sandbox_that_died_is_replaced_and_a_long_command_gets_its_own(rig):
    def kill():
        os.killpg(rig.first._started.process.pid, signal.SIGKILL)
        eventually(lambda: rig.first.is_spent)

    rig.machine.boot()
    values = rig.after_one(bash("echo 3"), bash(f"echo 4 # {'x' * 60_000}"), meanwhile=kill)
    assert [each["stdout"] for each in values] == ["3\n", "4\n"]
    assert rig.reused == []
