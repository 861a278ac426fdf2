"""The macOS profile, as far as Linux can check it. Nothing here shows that macOS accepts it."""

import json
import re
import sys
from pathlib import Path

import pytest

from dsh import Launch, ToolError
from dsh.builtin.sandbox.backends import Backends, seatbelt
from dsh.builtin.sandbox.grant import Grant
from tests.builtin.sandbox.support import put, python, repository
from tests.builtin.sandbox.test_hosts import lookups, serve

__all__ = ["lookups", "serve"]

# It records its arguments, and runs the command unconfined.
STAND_IN = """
import json, os, sys
json.dump(sys.argv, open(sys.argv[0] + ".json", "w"))
command = sys.argv[sys.argv.index("--") + 1 :]
os.execv(command[0], command)
"""


@pytest.fixture
def mac(machine, monkeypatch):
    program = put(machine.root / "sandbox-exec", f"#!{sys.executable}{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setattr(seatbelt, "_PROGRAM", str(program))
    monkeypatch.setattr(seatbelt, "_user_directories", lambda: [machine.root / "T"])
    monkeypatch.setattr(Backends, "_installed", [seatbelt.Seatbelt()])
    machine.argv = lambda: json.loads(program.with_suffix(".json").read_text())
    return machine


def allows(argv, operation, path):
    """Apply the profile's rules for paths: the last one that matches decides."""
    paths = dict(each[2:].split("=", 1) for each in argv if each.startswith("-DP"))
    answer = False
    for verb, named, match, key in re.findall(r'\((\w+) (\S+) \((\w+) \(param "(\w+)', argv[2]):
        inside = match == "subpath" and Path(paths[key]) in path.parents
        if operation.startswith(named.rstrip("*")) and (inside or path == Path(paths[key])):
            answer = verb == "allow"
    return answer


def test_the_profile_holds_a_commands_view(mac):
    user = mac.root / "user"
    mac.workspace = work = repository(user / '") (allow default')
    repository(work / "vendor/lib"), repository(mac.outside / "clone"), put(work / "a/secret")
    put(user / ".ssh/id"), put(user / "notes"), put(user / "asked")
    mac.boot(hide=["a/secret"]).harness.answer(True)
    shown = mac.bash("echo $DIRHELPER_USER_DIR_SUFFIX", read=["~/asked"], write=[str(mac.outside)])
    temp, argv = mac.harness.ctx.permissions.temp(None), mac.argv()
    assert shown["stdout"] == f"{temp.name}\n" and "allow default" not in argv[2]
    assert argv[2].count("(") == argv[2].count(")")
    expected = {
        "rwm": [work / "new", temp / "f", mac.outside / "f", mac.root / "T" / temp.name / "tmp.x"],
        "rw": [work, work / "a", work / "vendor", temp],
        "r": [work / ".git/config", mac.outside / "clone/.git", user / "asked", Path("/usr/bin")],
        "": [work / "a/secret", user / ".ssh/id", user / "notes", mac.home, mac.root / "T/tmp.x"],
    }
    operations = {"r": "file-read-data", "w": "file-write-data", "m": "file-write-unlink"}
    for rights, paths in expected.items():
        for path in paths:
            assert "".join(x for x in "rwm" if allows(argv, operations[x], path)) == rights, path


def test_a_command_is_given_only_its_proxy_and_its_granted_ports(mac, serve):
    granted, other = (serve("127.0.0.1").port for _ in range(2))
    mac.boot(allowHosts=[f"127.0.0.1:{granted}"])
    code = f"""
import http.client, os
print(port := os.environ["http_proxy"].rpartition(":")[2])
for target in {granted}, {other}:
    (client := http.client.HTTPConnection("127.0.0.1", int(port))).request(
        "GET", f"http://127.0.0.1:{{target}}/")
    print(client.getresponse().status)
"""
    value = mac.bash(python(code))
    proxy, *statuses = value["stdout"].split()
    assert statuses == ["200", "403"] and f"127.0.0.1:{other}" in value["note"]
    assert re.findall(r"localhost:(\d+)", mac.argv()[2]) == [proxy, str(granted)]
    assert "(remote ip)" not in mac.argv()[2]


def test_git_write_is_refused_before_anybody_is_asked(mac):
    asked = mac.boot().harness.answer(True)
    refusal = mac.call("bash", command="git commit", description="x", gitWrite=True).text
    assert "sandbox-exec cannot grant gitWrite" in refusal and not asked
    grant = Grant(mac.outside, mac.workspace, [], [], git=[mac.workspace / ".git"])
    with pytest.raises(ToolError, match="use outsideSandbox"):
        seatbelt.Seatbelt().confine(Launch(["git"], mac.workspace, {}), grant).__enter__()
