"""Small plugins, tools and models for the tests of the core."""

import asyncio
from types import SimpleNamespace

from dsh import BlockEnd, Finish, LlmAdapter, TextBlock, ToolCallBlock, define_tool


def plugin(apply, name="sample", **attributes):
    return SimpleNamespace(__name__=name, apply=apply, **attributes)


async def until(condition):
    """Run the event loop until `condition()` holds."""
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def add_tool(harness, execute=lambda args, call: "ok", name="probe", **options):
    tool = define_tool(name=name, description="A test tool.", execute=execute, **options)
    return harness.ctx.tools.register(tool)


def says(text):
    return [BlockEnd(0, TextBlock(text)), Finish("stop")]


def calls(*names, arguments="{}"):
    blocks = [BlockEnd(n, ToolCallBlock(f"id{n}", name, arguments)) for n, name in enumerate(names)]
    return [*blocks, Finish("tool-calls")]


class Canned(LlmAdapter):
    """Plays one list of chunks a request. An exception in a list is raised there."""

    def __init__(self, *answers):
        self.answers, self.requests = iter(answers), []

    async def stream(self, options):
        self.requests.append(options)
        for each in next(self.answers):
            if isinstance(each, BaseException):
                raise each
            yield each


def serve(harness, *answers):
    """Register a canned model as `canned/1`."""
    adapter = Canned(*answers)
    harness.ctx.llm.register_adapter(["canned"], adapter)
    return adapter


def play(harness, *answers):
    serve(harness, *answers)
    return harness.turn(model="canned/1")


def assert_balanced(events):
    """Every start has its end and every call its result. Takes events or their JSON."""
    nesting, waiting = [], []
    for number, event in enumerate(events):
        seq, _, kind, data = [*event.values()][:4] if isinstance(event, dict) else event
        assert seq == number
        scope, _, edge = kind.partition("/")
        if edge == "start":
            assert nesting == {"turn": [], "step": ["turn"]}[scope]
            nesting.append(scope)
        elif edge == "end":
            assert nesting.pop() == scope
            assert not waiting
        elif kind == "assistant/message":
            blocks = data["content"]
            ids = [block["id"] for block in blocks if block["type"] == "tool-call"]
            waiting += [(step, each) for each in ids for step in ("call", "result")]
        elif kind in ("tool/call", "tool/result"):
            assert ("call", data["call_id"]) not in waiting or edge == "call"
            waiting.remove((edge, data["call_id"]))
    assert not nesting
