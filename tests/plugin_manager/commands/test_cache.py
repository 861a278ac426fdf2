"""The cache of what an isolated row registers: its key, the opt-out, and a stale record."""

import json

import pytest

from tests.builtin.sandbox.support import need
from tests.support.packages import wheel
from tests.support.profiles import directory, tools

# Each row prints its id when it starts, and runs the code in its config.
CODE = """
import os
from dsh import define_tool
inject = ["credentials", "prompt", "tools"]
class Eager:
    eager = True
    def apply(self, ctx): pass
def apply(ctx, config):
    def add(name=config["id"], description="Do.", **parameters):
        options = dict(description=description, parameters=parameters, execute=lambda *_: "ran")
        ctx.tools.register(define_tool(name=name, **options))
    print(config["id"])
    exec(config["code"], {**globals(), "ctx": ctx, "add": add})
"""
READ_NOTES = "notes = open(os.path.expanduser('~/notes')).read()\n"


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    need("bubblewrap")


def add(dsh, *options, code=CODE, **rows):
    rows = [{"id": x, "name": "a", "config": {"id": x, "code": rows[x]}} for x in rows]
    built = wheel(dsh.root, "a", code=code, patch=json.dumps([{"insert": rows}]))
    dsh("plugin", "add", "--isolated", *options, built)


def started(dsh):
    """The rows that a boot starts."""
    return set(dsh("tools").stderr.split()) - {"[a]"}


def test_a_row_starts_at_boot_only_if_it_cannot_be_cached(dsh):
    add(
        dsh,
        plain="ctx.data, add()",
        child="ctx.plugin(Eager()), add()",
        workspace="ctx.workspace, add()",
        task="import asyncio; ctx.spawn(asyncio.sleep(0)), add()",
        text="ctx.prompt.add('text', 'Fixed.')",
        trial="ctx.trial or add()",
    )
    eager = {"child", "workspace", "task", "text"}
    assert started(dsh) == eager | {"trial"}
    assert started(dsh) == eager and {"plain", "trial"} <= set(tools(dsh))


def test_an_eager_plugin_is_never_stale(dsh):
    notes = dsh.write(dsh.user / "notes", "one")
    add(dsh, "--allow", f"read={notes}", code=f"{CODE}eager = True", row=f"{READ_NOTES}add(notes)")
    notes.write_text("two")
    assert "two" in tools(dsh)


def test_a_granted_key_is_part_of_the_cache_key_and_is_never_stored(dsh):
    dsh.env["TOKEN"] = "t0ken-1a2b3c4d5e"
    sized = "add(f'size{len(ctx.credentials.get(\"TOKEN\"))}')"
    add(dsh, "--allow", "key=TOKEN", sized=sized, leaky="add(description=os.environ['TOKEN'])")
    assert started(dsh) == {"leaky"}
    dsh.env["TOKEN"] += "6f"
    assert "size18" in tools(dsh)
    records = [each.read_text() for each in directory(dsh).rglob("records/*")]
    assert len(records) >= 4 and not any("t0ken" in each for each in records)


def test_a_stale_record_lets_no_wrong_call_run_and_is_not_used_again(dsh):
    notes = dsh.write(dsh.user / "notes", "string")
    rows = {
        "worded": "add(description=notes)",
        "typed": "add(x={'type': notes})",
        "guarded": "add(); notes == 'integer' and ctx.tools.guard("
        "lambda call: 'no' if call.name == 'guarded' else None)",
        "renamed": "add(notes)",
    }
    add(dsh, "--allow", f"read={notes}", **{x: READ_NOTES + rows[x] for x in rows})
    notes.write_text("integer")
    assert started(dsh) == set()

    calls = [("worded", {}), ("typed", {"x": "a"}), ("typed", {"x": 1})]
    calls += [("guarded", {}), ("guarded", {}), ("string", {}), ("integer", {})]
    outcomes = [x.get("value") or x["error"]["message"][:7] for x in dsh.turn(*calls).results]
    assert outcomes == ["ran", "not run", "ran", "not run", "no", "not run", "ran"]

    notes.write_text("boolean")
    assert started(dsh) == set(rows) and "boolean" in tools(dsh)
