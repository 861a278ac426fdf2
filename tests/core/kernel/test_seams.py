"""`wants`, `ctx.data`, `ctx.spawn`, declared events, and rows that give way."""

import asyncio
import itertools
import threading

import pytest

from dsh import DshError, EventSpec, define_tool
from dsh.core.context import new_kernel
from dsh.core.kernel.state import Entry, Surroundings
from tests.core.helpers import plugin, until

ORDERS = list(itertools.permutations(range(3)))


def row(name, apply, yields=False, **attributes):
    return Entry(name, name, lambda: plugin(apply, **attributes), {}, yields=yields)


def boot(tmp_path, rows, look=lambda kernel: None):
    """The rows that failed, and what `look` finds while the rest are mounted."""
    kernel, failures = new_kernel(Surroundings(tmp_path, tmp_path)), {}

    async def run():
        await kernel.mount(rows, lambda entry, error: failures.update({entry.id: str(error)}))
        try:
            return failures, look(kernel)
        finally:
            await kernel.dispose()

    return asyncio.run(run())


@pytest.mark.parametrize("order", ORDERS)
def test_a_wanted_service_comes_first_if_it_comes_at_all(tmp_path, order):
    steps = []

    def user(ctx):
        steps.append((ctx.get("db"), ctx.get("absent")))
        ctx.on("dispose", lambda: steps.append(ctx.get("db")))

    rows = [
        row("user", user, wants=["db", "absent"]),
        row("db", lambda ctx: ctx.provide("db", "the db"), inject=["disk"], wants=["absent"]),
        row("other", lambda ctx: ctx.provide("disk", 1)),
    ]
    assert boot(tmp_path, [rows[n] for n in order])[0] == {}
    assert steps == [("the db", None), "the db"]


def test_a_plugin_goes_on_without_a_wanted_service_that_fails(tmp_path):
    found = []
    rows = [
        row("user", lambda ctx: found.append(ctx.get("db")), wants=["db"]),
        row("db", lambda ctx: 1 / 0),
    ]
    assert (list(boot(tmp_path, rows)[0]), found) == (["db"], [None])


@pytest.mark.parametrize("order", ORDERS)
def test_a_row_that_yields_gives_way_in_any_order(tmp_path, order):
    table, found = {}, []

    def take(ctx):
        ctx.provide("commands", ctx.owner)
        ctx.claim(table, "tool name", "skill", ctx.owner)

    rows = [
        row("new", take, yields=True),
        row("old", take),
        row("user", lambda ctx: found.append(ctx.get("commands")), inject=["commands"]),
    ]
    failures, (held, left_out) = boot(
        tmp_path, [rows[n] for n in order], lambda kernel: (dict(table), kernel.left_out)
    )
    assert (failures, found, held, table) == ({}, ["old"], {"skill": ("old", "old")}, {})
    assert left_out == [
        f"the {x} of new gives way to old" for x in ("service 'commands'", "tool name 'skill'")
    ]


def test_a_name_that_is_claimed_later_is_taken_from_a_row_that_yields(harness):
    def tool(value):
        return define_tool(name="skill", description="x", execute=lambda args, call: value)

    new = row("new", lambda ctx: ctx.tools.register(tool("new")), yields=True)
    harness.run(harness._kernel.mount([new], print))
    harness.ctx.tools.register(tool("old"))
    assert harness.call("skill").value == "old"


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("event", "listener", "complaint"),
    [
        ("db/saved", lambda row: None, None),
        ("db/saved", lambda: None, "must take (row)"),
        ("db/save", lambda row: None, "no event 'db/save' (did you mean 'db/saved'?)"),
        ("DB_saved", lambda row: None, "no event"),
    ],
)
def test_a_listener_is_held_to_an_event_that_is_declared_before_or_after_it(
    tmp_path, first, event, listener, complaint
):
    rows = [
        row("db", lambda ctx: ctx.declare(EventSpec("db/saved", ("row",)))),
        row("user", lambda ctx: ctx.on(event, listener)),
    ]
    failures, _ = boot(tmp_path, [rows[first], rows[1 - first]])
    assert complaint in failures["user"] if complaint else not failures


def test_each_row_has_a_private_directory_that_is_the_same_next_time(tmp_path):
    def places():
        found = []
        boot(
            tmp_path, [row(name, lambda ctx: found.append(ctx.data)) for name in ("a", "..", "a/b")]
        )
        return found

    first = places()
    assert first == places() and {path.parent for path in first} == {tmp_path / "plugin-data"}
    assert [path.stat().st_mode & 0o777 for path in {*first}] == [0o700] * 3


def test_a_task_ends_with_its_plugin_or_earlier_and_its_failure_is_reported(harness, capsys):
    begun, ended, contexts = [], [], []

    async def work(name):
        begun.append(name)
        try:
            await asyncio.sleep(300)
        finally:
            ended.append(name)

    async def fail():
        raise ValueError("no luck")

    handle = harness.mount(plugin(contexts.append))
    [ctx] = contexts
    stop, _ = ctx.spawn(work("early")), ctx.spawn(fail())
    thread = threading.Thread(target=lambda: ctx.spawn(work("from a thread")))
    thread.start(), thread.join()
    harness.run(until(lambda: len(begun) == 2))
    stop()
    harness.run(until(lambda: ended))
    assert ended == ["early"]
    harness.unmount(handle)
    assert ended == ["early", "from a thread"]
    assert "a task of plugin 'sample' failed: ValueError: no luck" in capsys.readouterr().err
    with pytest.raises(DshError, match="takes a coroutine"):
        harness.ctx.spawn(fail)
