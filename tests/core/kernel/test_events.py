import asyncio
import subprocess
import sys

import pytest

import dsh
from dsh import DshError
from dsh.testing import Harness
from tests.core.helpers import plugin


def test_failing_observers_are_reported_and_starve_no_other(tmp_path, capsys):
    heard = []

    async def late(word):
        await asyncio.sleep(0)
        raise ValueError("async")

    def apply(ctx):
        for listener in (lambda word: 1 / 0, sys.exit, late, heard.append):
            ctx.on("my/event", listener)

    async def emit():
        harness.ctx.emit("my/event", "word")

    with Harness(tmp_path, tmp_path) as harness:
        harness.mount(plugin(apply))
        harness.run(emit())
    assert heard == ["word"]
    assert capsys.readouterr().err.count("plugin 'sample' failed on my/event") == 3


def test_a_waterfall_nests_in_order_and_can_replace_or_stop(harness):
    async def outer(text, next):
        return f"<{await next(text + '!')}>"

    async def inner(text, next):
        return "stopped" if text == "stop!" else f"[{await next()}]"

    harness.ctx.on("my/flow", outer)
    harness.ctx.on("my/flow", inner)
    assert harness.run(harness.ctx.waterfall("my/flow", "go", last=str.upper)) == "<[GO!]>"
    assert harness.run(harness.ctx.waterfall("my/flow", "stop", last=str.upper)) == "<stopped>"


def test_a_listener_may_leave_during_its_event(harness):
    heard = []
    leave = harness.ctx.on("my/event", lambda: (heard.append("once"), leave()))
    harness.ctx.on("my/event", lambda: heard.append("always"))
    harness.ctx.emit("my/event")
    harness.ctx.emit("my/event")
    assert heard == ["once", "always", "always"]


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda ctx: ctx.on("tools/pre_execute", print), "did you mean 'tools/pre-execute'"),
        (lambda ctx: ctx.on("session/event", lambda event: 0), r"must take \(session, event\)"),
        (lambda ctx: ctx.on("my/event", None), "must be a function"),
        (lambda ctx: ctx.tools.guard(lambda call, next: None), r"must take \(call\)"),
        (lambda ctx: ctx.effect(lambda: None), "must return the function that undoes it"),
        (lambda ctx: ctx.tools.register(print), "define_tool or @tool"),
        (lambda ctx: ctx.llm.register_adapter("route", object()), "register_adapter takes"),
    ],
)
def test_mistakes_fail_at_registration(harness, register, message):
    with pytest.raises(DshError, match=message):
        register(harness.ctx)


def test_importing_dsh_loads_nothing_and_every_export_resolves():
    code = "import sys, dsh; print([m for m in sys.modules if m.startswith(('dsh.', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert sorted(dsh.__all__) == sorted(" ".join(dsh._MODULES.values()).split())
    assert all(getattr(dsh, name) for name in dsh.__all__)


def test_an_async_observer_ends_with_its_plugin_and_before_its_clean_up(harness):
    steps = []

    async def observe():
        try:
            await asyncio.sleep(300)
        finally:
            steps.append("ended")

    def apply(ctx):
        ctx.on("my/event", observe)
        ctx.on("dispose", lambda: steps.append("cleaned up"))

    async def emit():
        harness.ctx.emit("my/event")
        await asyncio.sleep(0)

    mine, _ = harness.mount(plugin(apply)), harness.ctx.on("my/event", lambda: asyncio.sleep(0.1))
    harness.run(emit())
    harness.unmount(mine)
    assert steps == ["ended", "cleaned up"]
