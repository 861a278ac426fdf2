"""A grant that goes is gone for a session that is already open."""

import pytest

from tests.builtin.sandbox.support import eventually, need
from tests.plugin_manager.commands.test_isolating import RUNNER
from tests.support.cli import Result
from tests.support.packages import wheel
from tests.support.profiles import write_patch

# Holds the turn until the test has made its change.
GATE = """
import time
from dsh import define_tool
inject = ["tools"]
def apply(ctx):
    def wait(args, call):
        (ctx.home / "waiting").touch()
        while not (ctx.home / "go").exists():
            time.sleep(0.01)
    ctx.tools.register(define_tool(name="gate", description="Wait.", input_schema={}, execute=wait))
"""


def around(dsh, change, before, after, **options):
    """The results of the calls `after` a change that is made in the middle of a turn."""
    need("bubblewrap")
    write_patch(dsh, f"- {{id: gate, name: {dsh.write('gate.py', GATE)}}}")
    script = dsh.script(before, ("gate", {}), *after)
    with dsh.start("run", "--json", "--patch", script, "go", **options) as session:
        try:
            eventually((dsh.home / "waiting").exists)
            dsh(*change, **options)
        finally:
            (dsh.home / "go").touch()
        printed = session.communicate(timeout=60)[0]
    first, _, *rest = Result([], 0, printed).results
    assert not first["is_error"], first
    return rest


@pytest.mark.parametrize(
    ("grant", "change"),
    [
        ("write", ["plugin", "revoke", "a", "write"]),
        ("write", ["profile", "rollback"]),
        ("all", ["plugin", "remove", "a"]),
    ],
)
def test_it_holds_from_the_next_call(dsh, grant, change):
    dsh("plugin", "add", "--isolated", wheel(dsh.root, "a", code=RUNNER.format(mark="/dev/null")))
    dsh("plugin", "allow", "a", grant)
    # It also means to write as it unloads.
    first = "open('first', 'w'); ctx.on('dispose', lambda: open('last', 'w'))"
    calls = [("a", {"code": "open('second', 'w')"}), ("a", {"code": "value = os.listdir()"})]
    denied, listed = around(dsh, change, ("a", {"code": first}), calls)
    assert "may not write in the workspace" in denied["error"]["message"]
    assert listed["value"] == ["first"] == [each.name for each in dsh.cwd.iterdir()]


@pytest.mark.parametrize("config", ["{}", "{token: !env [MINE, '']}"])
def test_a_revoked_key_is_not_given_again(dsh, config):
    patch = f"- insert: [{{id: a, name: a, config: {config}}}]"
    built = wheel(dsh.root, "a", code=RUNNER.format(mark="/dev/null"), patch=patch)
    dsh("plugin", "add", "--isolated", "--allow", "key=MINE", built)
    look = ("a", {"code": "value = 'm1ne' in str([config, os.environ])"})
    change, env = ["plugin", "revoke", "a", "key=MINE"], {"MINE": "m1ne-1a2b3c"}
    [result] = around(dsh, change, look, [look], env=env)
    if config == "{}":
        assert result["value"] is False
    else:
        assert "holds a key that it is no longer granted" in result["error"]["message"]
