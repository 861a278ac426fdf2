import fcntl
import json
import os
import signal
import subprocess
import sys
import tracemalloc

import pytest
from uv import find_uv_bin

from tests.builtin.sandbox.support import BACKENDS, eventually, need, put, python

# A grandchild that ignores SIGTERM, and holds a lock for as long as it lives.
HOLD = python(
    "import fcntl, signal, time; signal.signal(15, signal.SIG_IGN); f = open('lock', 'w');"
    "fcntl.flock(f, fcntl.LOCK_EX); open('held', 'w'); time.sleep(300)"
)
STUBBORN = f"({HOLD}; true) & until [ -e held ]; do sleep 0.01; done; echo started"


def released(directory):
    with open(directory / "lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.fixture(params=[*BACKENDS, "none"])
def shell(machine, request):
    machine.backend = request.param
    return machine.boot("full-access" if request.param == "none" else "workspace-write")


@pytest.fixture(params=[*BACKENDS, "none"])
def options(dsh, request):
    need(request.param)
    if request.param == "none":
        return ["--permission", "full-access"]
    return [
        "--patch",
        dsh.write("b.yml", f"- {{id: sandbox, config: {{backend: {request.param}}}}}"),
    ]


def facts(value):
    return value["exitCode"], value["signal"], value["timedOut"]


def test_exit_code_signal_and_time_out_are_separate_facts(shell):
    assert facts(shell.bash("true")) == (0, None, False)
    assert facts(shell.bash("exit 143")) == (143, None, False)
    assert facts(shell.bash("kill -TERM $$")) == (None, "SIGTERM", False)
    assert facts(shell.bash("kill -PIPE $$")) == (None, "SIGPIPE", False)
    assert facts(shell.bash("sleep 300", timeoutMs=100)) == (None, "SIGTERM", True)


def test_the_model_reads_both_streams_and_the_ending(shell):
    result = shell.call("bash", command="cat; echo out; echo err >&2; exit 3", description="x")
    assert result.text == "out\n[stderr]\nerr\n[exit code 3]"
    assert shell.bash(r"printf 'a\xff\033é'")["stdout"] == "a\\xff\x1bé"


def test_what_a_command_leaves_running_is_ended(shell):
    assert shell.succeeds(STUBBORN) == "started\n"
    eventually(lambda: released(shell.workspace))


def test_under_bubblewrap_even_a_process_that_leaves_the_group_is_ended(machine):
    machine.backend = "bubblewrap"
    machine.boot().succeeds(STUBBORN.replace("(", "(setsid ", 1))
    eventually(lambda: released(machine.workspace))


def test_output_is_bounded_in_memory_and_keeps_both_ends(machine):
    machine.boot("full-access").succeeds("true")
    tracemalloc.start()
    try:
        value = machine.bash("echo first; yes | head -c 50000000; echo last")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000
    assert value["truncated"] and "[output cut: 49970011 bytes omitted]" in value["stdout"]
    assert value["stdout"].startswith("first\n") and value["stdout"].endswith("last\n")


def test_secret_variables_are_withheld_in_the_sandbox_and_named(confined, monkeypatch):
    shell = confined.boot()
    for name, value in {
        "DEEPSEEK_API_KEY": "hush",
        "DATABASE_URL": "postgres://me:hush@db/x",
        "MYSQL_PWD": "hush",
        "DB_PW": "hush",
        "MY_PRIVATEKEY": "hush",
        "DB_CONN": "Server=x;Password=hush",
        "GROQ": "hush",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": "hush",
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "") + ":/plain",
    }.items():
        monkeypatch.setenv(name, value)
    shell.harness.ctx.credentials.get("GROQ")
    seen = shell.succeeds("env; git config --list")
    assert "hush" not in seen and "redacted" not in seen and ":/plain" in seen
    assert "DATABASE_URL, DB_CONN, DB_PW" in shell.harness.ctx.prompt.render()


@pytest.mark.parametrize(
    ("config", "args", "expected"),
    [
        ({}, [], ""),
        ({"passEnv": ["DATABASE_URL"]}, [], "DATABASE_URL"),
        ({}, ["--permission", "full-access"], "DATABASE_URL SSH_AUTH_SOCK"),
    ],
)
def test_which_variables_a_command_gets(dsh, config, args, expected):
    need("landlock")
    env = {
        "DATABASE_URL": "postgres://me:Xk29fjs83Hq@db/x",
        "SSH_AUTH_SOCK": "/run/agent",
        "DEEPSEEK_API_KEY": "sk-0123456789abcdef",
    }
    patch = dsh.write("pass.yml", json.dumps([{"id": "tool-bash", "config": config}]))
    command = f"for x in {' '.join(env)}; do printenv $x >/dev/null && echo $x; done; true"
    call = ("bash", {"command": command, "description": "x"})
    run = dsh.turn(call, args=["--patch", patch, *args], env=env)
    assert run.results[0]["value"]["stdout"].split() == expected.split()
    [header] = [event["data"] for event in run.events if event["type"] == "request/header"]
    assert ("DATABASE_URL" in header["system"]) == (not config)


def test_uv_runs_in_a_project_with_no_writable_cache_of_its_own(shell):
    put(shell.workspace / "pyproject.toml", '[project]\nname = "p"\nversion = "1"\n')
    uv, options = find_uv_bin(), ["--offline", "--python", sys.executable]
    subprocess.run([uv, "sync", "--no-cache", *options], cwd=shell.workspace, check=True)
    assert shell.succeeds(f"{uv} run --offline python -c 'print(6 * 7)'") == "42\n"


def test_calls_leak_no_descriptors(shell):
    for _ in range(2):  # the second starts the watch on the workspace
        shell.succeeds("touch f")
    before = len(os.listdir("/dev/fd"))
    shell.succeeds("touch f")
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"command": "true", "workdir": "nowhere"}, "not a directory"),
        ({"command": "echo \0"}, "NUL"),
        ({"command": "#" * 3_000_000}, "too long"),
        ({"command": "true", "timeoutMs": 0}, "timeoutMs"),
    ],
)
def test_bad_arguments_are_named(machine, args, message):
    assert (
        message in machine.boot("full-access").call("bash", description="x", **args).error.message
    )


def test_workdir_is_relative_to_the_workspace(shell):
    put(shell.workspace / "a b/f")
    assert shell.bash("cat f", workdir="a b")["stdout"] == "original"


def test_a_time_out_ends_the_whole_group_and_keeps_the_output(dsh, options):
    call = {"command": f"{STUBBORN}; wait", "description": "x", "timeoutMs": 2500}
    value = dsh.value("bash", call, args=options)
    assert value["timedOut"] and value["stdout"] == "started\n"
    eventually(lambda: released(dsh.cwd))


def test_ctrl_c_ends_the_whole_group(dsh, options):
    script = dsh.script(("bash", {"command": f"{STUBBORN}; wait", "description": "x"}))
    with dsh.start("run", "--json", "--patch", script, *options, "go") as process:
        try:
            eventually(lambda: (dsh.cwd / "held").exists() or process.poll() is not None)
            assert not released(dsh.cwd)
            os.killpg(process.pid, signal.SIGINT)
            stdout, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130 and "ABORTED" in stdout
    eventually(lambda: released(dsh.cwd))
