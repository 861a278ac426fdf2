import fcntl
import os
import signal

import pytest

from tests.support.packages import wheel
from tests.support.profiles import directory, plugins, tools

LATE = """
from dsh import define_tool
inject = ["tools"]

def execute(args, call):
    print("waiting", flush=True)
    open("gate").read()
    import late.part
    return late.part.VALUE

def apply(ctx):
    ctx.tools.register(define_tool(name="late", description="Import late.", execute=execute))
"""


@pytest.mark.no_home
def test_eight_adds_at_once_on_a_new_home_all_land(dsh):
    names = {f"p{number}" for number in range(8)}
    running = [dsh.start("plugin", "add", wheel(dsh.root, name)) for name in names]
    errors = [process.communicate()[1] for process in running]
    assert [process.returncode for process in running] == [0] * 8, errors
    assert names <= tools(dsh)


def test_a_second_writer_waits_and_says_so_while_readers_go_on(dsh):
    with open(dsh.home / "locks/headless.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiter = dsh.start("plugin", "add", wheel(dsh.root, "a"))
        assert "waiting for another dsh" in waiter.stderr.readline()
        assert "a" not in tools(dsh)
    waiter.communicate()
    assert plugins(dsh) == {"a": ("1.0", True)}


def test_a_running_turn_imports_late_after_a_remove_and_a_gc(dsh):
    dsh("plugin", "add", wheel(dsh.root, "late", code=LATE, files={"late/part.py": "VALUE = 42"}))
    os.mkfifo(dsh.cwd / "gate")
    turn = dsh.start("--json", "--patch", dsh.script(("late", {})), "go")
    assert turn.stderr.readline() == "waiting\n"
    dsh("plugin", "remove", "late")
    assert dsh("profile", "gc", "--keep", "1").stdout == "Deleted generations: 1\n"
    assert "in use" in dsh("profile", "delete", "headless", "--yes", code=1).stderr
    (dsh.cwd / "gate").write_text("")
    assert '"value":42' in turn.communicate()[0]
    assert dsh("profile", "gc", "--keep", "1").stdout == "Deleted generations: 2\n"


def test_ctrl_c_in_a_trial_exits_130_and_ends_the_plugins_process(dsh):
    os.mkfifo(dsh.cwd / "gate")
    code = "import time\ngate = open('gate', 'w')\ntime.sleep(999)"
    adding = dsh.start("plugin", "add", wheel(dsh.root, "slow", code=code))
    with open(dsh.cwd / "gate") as gate:
        adding.send_signal(signal.SIGINT)
        assert gate.read() == ""  # the end comes only when the trial process has gone
    adding.communicate()
    assert adding.returncode == 130
    assert [path.name for path in (directory(dsh) / "generations").iterdir()] == ["1"]
