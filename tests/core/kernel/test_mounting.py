import asyncio
import sys

import pytest

from dsh import DshError
from dsh.core.context import new_kernel
from dsh.core.kernel.mounting import MissingService
from dsh.core.kernel.state import Entry, Surroundings
from tests.core.helpers import add_tool, plugin


@pytest.fixture
def boot(tmp_path):
    """Mount rows, dispose of them, and return the failures by row."""

    def boot(**rows):
        kernel, failures = new_kernel(Surroundings(tmp_path, tmp_path)), {}
        entries = [Entry(key, f"row {key}", lambda x=row: x, {}) for key, row in rows.items()]

        async def run():
            await kernel.mount(entries, lambda entry, error: failures.update({entry.id: error}))
            await kernel.dispose()

        asyncio.run(run())
        assert not kernel.services
        return failures

    return boot


def traced(log, name, provides=None, inject=()):
    def apply(ctx):
        log.append(f"+{name}")
        ctx.on("dispose", lambda: log.append(f"-{name}"))
        if provides:
            ctx.provide(provides, object())

    return plugin(apply, inject=inject)


def test_inject_orders_mounting_and_unloading_reverses_it(boot):
    log = []
    failures = boot(
        c=traced(log, "c", inject=["b"]), b=traced(log, "b", "b", ["a"]), a=traced(log, "a", "a")
    )
    assert (failures, log) == ({}, ["+a", "+b", "+c", "-c", "-b", "-a"])


def test_a_service_that_never_comes_is_named_with_the_nearest(boot):
    [error] = boot(a=traced([], "a", "cache"), b=traced([], "b", inject=["cahce"])).values()
    assert isinstance(error, MissingService)
    assert "'cahce'" in error.message
    assert "did you mean 'cache'" in error.message


def test_rows_that_wait_on_each_other_both_fail(boot):
    failures = boot(a=traced([], "a", "a", ["b"]), b=traced([], "b", "b", ["a"]))
    assert "row b waits for 'a'" in failures["a"].message
    assert "row a waits for 'b'" in failures["b"].message


def test_a_taken_service_names_both_owners(boot):
    failures = boot(a=traced([], "a", "x"), b=traced([], "b", "x"))
    assert failures["b"].message == "the service 'x' is taken by row a; row b wants it"


def test_a_bad_plugin_fails_alone(boot):
    log = []
    failures = boot(
        empty=object(),
        text=plugin(print, inject="tools"),
        exits=plugin(lambda ctx: sys.exit(3)),
        good=traced(log, "good"),
    )
    assert "no apply" in failures.pop("empty").message
    assert "must be a list" in failures.pop("text").message
    assert failures.pop("exits").code == 3
    assert (failures, log) == ({}, ["+good", "-good"])


def test_a_row_unloaded_by_anothers_failure_is_reported_too(boot):
    def provider(ctx):
        ctx.provide("rules", object())
        ctx.plugin(plugin(lambda ctx: 1 / 0))

    failures = boot(provider=plugin(provider), policy=traced([], "policy", inject=["rules"]))
    assert isinstance(failures["provider"], ZeroDivisionError)
    assert isinstance(failures["policy"], MissingService)


def test_a_failed_apply_undoes_every_registration_newest_first(harness):
    log = []

    async def apply(ctx):
        ctx.provide("half", object())
        ctx.prompt.add("half", "text")
        ctx.tools.guard(lambda call: "never")
        ctx.effect(lambda: lambda: log.append("first"))
        ctx.on("dispose", lambda: log.append("second"))
        raise ValueError("late")

    with pytest.raises(ValueError, match="late"):
        harness.mount(plugin(apply))
    add_tool(harness)
    assert log == ["second", "first"]
    assert (harness.ctx.get("half"), harness.ctx.prompt.render()) == (None, "")
    assert harness.call("probe").value == "ok"


def test_clean_up_is_awaited_and_goes_on_after_a_failure(harness):
    log = []

    async def close():
        await asyncio.sleep(0)
        log.append("closed")

    def apply(ctx):
        ctx.on("dispose", close)
        ctx.on("dispose", lambda: 1 / 0)

    with pytest.raises(AssertionError, match="'sample' failed to clean up: ZeroDivisionError"):
        harness.unmount(harness.mount(plugin(apply)))
    assert log == ["closed"]


def test_an_effect_undone_early_is_undone_once(harness):
    log = []
    handle = harness.mount(plugin(lambda ctx: ctx.effect(lambda: lambda: log.append("undone"))()))
    assert log == ["undone"]
    harness.unmount(handle)
    assert log == ["undone"]


def test_an_unloaded_plugin_can_register_nothing(harness):
    kept = []
    harness.unmount(harness.mount(plugin(lambda ctx: kept.append(ctx))))
    with pytest.raises(DshError, match="has been unloaded"):
        kept[0].provide("late", object())


def test_unloading_a_provider_first_unloads_those_that_inject_it(harness):
    log = []
    provider = harness.mount(traced(log, "a", "a"))
    harness.mount(traced(log, "b", inject=["a"]))
    harness.unmount(provider)
    assert log == ["+a", "+b", "-b", "-a"]


def test_a_child_unloads_with_its_parent_or_alone(harness):
    log, children = [], []

    async def parent(ctx):
        ctx.provide("parent", object())
        children.append(await ctx.plugin(traced(log, "one")))
        await ctx.plugin(traced(log, "two"))

    handle = harness.mount(plugin(parent))
    harness.mount(traced(log, "user", inject=["parent"]))
    harness.run(children[0].dispose())
    assert log == ["+one", "+two", "+user", "-one"]
    harness.unmount(handle)
    assert log[4:] == ["-user", "-two"]
