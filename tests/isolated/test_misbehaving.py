"""A process that goes wrong costs one call, and can make dsh do nothing that it should not."""

import time

import pytest

from dsh import DshError
from tests.builtin.sandbox.support import eventually, put
from tests.core.helpers import until
from tests.support.processes import running

pytestmark = pytest.mark.slow

# The plugin shares its process with its end of the pipe, so it can write what it likes there.
PIPE = """
import gc, json
pipe = next(x for x in gc.get_objects() if type(x).__name__ == "Pipe")
def raw(body): pipe._socket.sendall(len(body).to_bytes(4) + body)
"""
TOKEN = "value = os.environ.setdefault('TOKEN', os.urandom(4).hex())"


def test_each_fault_costs_one_call(mount, machine, capsys):
    run = mount()
    faults = {
        "print('last words'); os._exit(3)": "ended its process (exit status 3): last words",
        "os.kill(os.getpid(), signal.SIGKILL)": "ended its process (Killed)",
        f"{PIPE}pipe._socket.sendall(b'garbage'); time.sleep(60)": "sent garbage, or a message",
        f"{PIPE}import pickle; raw(pickle.dumps(print)); time.sleep(60)": "sent garbage down",
        f"{PIPE}raw(b'[' * 10**6); time.sleep(60)": "sent garbage down",
        f"{PIPE}while True: pipe.send(denied='x' * 10**7)": "flooded its pipe",
        f"{PIPE}pipe.send(registrations=[['service', 'x', 1]]); time.sleep(60)": "sent garbage",
        "while True: print('x' * 10**6)": "printed over 64 MiB",
    }
    for code, words in faults.items():
        before = run(TOKEN).value
        assert f"the isolated plugin Runner {words}" in run(code).error.message
        assert run(TOKEN).value not in (before, None)

    before = run(TOKEN).value
    assert "up to 32 MiB" in run("value = 'x' * (33 << 20)").error.message
    capsys.readouterr()
    assert run("os.write(1, b'\\x1b[2Jgarbage\\n'); value = 1").value == 1
    shown = []
    machine.harness.run(until(lambda: shown.append(capsys.readouterr().err) or any(shown)))
    assert shown[-1] == "[Runner] \\x1b[2Jgarbage\n"
    assert run(TOKEN).value == before

    hung = machine.call("blocking").error
    assert hung.code == "TIMEOUT" and "in the isolated plugin Runner" in hung.message
    assert run(TOKEN).value not in (before, None)


def test_a_policy_that_is_down_denies_and_none_can_loosen(mount, machine, monkeypatch):
    from dsh import Deny

    async def inner(call, next):
        return Deny("the other says no") if call.args.get("other") else await next()

    run = mount(policy=True)
    machine.harness.ctx.on("tools/pre-execute", inner)
    for gate in ("policy", "guard"):
        error = run("value = 1", **{gate: "os._exit(1)"}).error
        assert error.code == "DENIED" and "Runner ended its process" in error.message
    assert run("value = 1").value == 1
    assert run("", policy="value = Allow()", other=True).error.message == "the other says no"
    monkeypatch.setenv("DSH_PLUGIN_TIMEOUT", "0.3")
    error = run("value = 1", guard="time.sleep(60)").error
    assert error.code == "DENIED" and "Runner hangs (no answer in 0.3 s)" in error.message


def test_it_logs_under_its_own_name_alone(mount, machine):
    mount()
    types = ["permissions/mode", "user/message", "tool/result", "other/note", "Runner/note"]
    calls = [("python", {"code": f"call.session.append({x!r}, {{'mode': 1}})"}) for x in types]
    send = f"{PIPE}pipe.ask('send', session=call.session.id, content=[])"
    turn = machine.harness.turn(calls=[*calls, ("python", {"code": send})])
    assert [each["is_error"] for each in turn.results] == [True, True, True, True, False, True]
    assert [event.type for event in turn.events if event.data.get("mode") == 1] == ["Runner/note"]


def test_a_pattern_cannot_hang_dsh(mount, machine, monkeypatch):
    monkeypatch.setattr("dsh.isolated.host.tools.CPU_SECONDS", 0.2)
    options = "execute=lambda *_: 'a' * 99 + '!', output=ToolOutput({'pattern': '^(a+)+$'})"
    tool = f"define_tool(name='t', description='T', {options})"
    mount(apply=f"from dsh import *; ctx.tools.register({tool})")
    assert "schema takes over 0.2 s" in machine.call("t").error.message


def test_the_data_of_another_plugin_is_not_inherited(mount, machine):
    put(machine.home / "plugin-data/Runner/state")
    with pytest.raises(DshError, match="holds the data of another plugin"):
        mount()


def test_nothing_that_it_started_outlives_it(confined, mount):
    mark = f"{time.time_ns() % 10**9}.5"
    run = mount()
    run(f"subprocess.run(['sh', '-c', 'setsid sleep {mark} &'])")
    eventually(lambda: running(mark))
    run("os._exit(1)")
    assert not running(mark) and not any((confined.home / "tmp").iterdir())
