"""An isolated plugin's tools and policies, as dsh's gates see them."""

import dataclasses
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dsh.core.errors import DshError
from dsh.core.frozen import freeze
from dsh.core.kernel.scope import Next
from dsh.core.llm.messages import blocks_from_json
from dsh.core.terminal import warn
from dsh.core.tools.approval import joined
from dsh.core.tools.calls import Allow, Ask, Decision, Deny, ToolCall, ToolError
from dsh.core.tools.definition import ToolDefinition, define_tool, render_plainly
from dsh.core.tools.schema import Schema
from dsh.isolated.host.child import Child, plugin_timeout
from dsh.isolated.wire import Message

CPU_SECONDS = 5


def remote_tool(child: Child, name: str, details: Message, check_schemas: bool) -> ToolDefinition:
    async def execute(args: Any, call: ToolCall) -> Any:
        try:
            return await child.ask("execute", None, call.session, **_about(call))
        except ToolError as error:
            if error.code == "INVALID_TOOL_OUTPUT":
                warn(f"{error.code}: {error.message}")
            raise

    async def render(args: Any, value: Any) -> Any:
        blocks = await child.ask("render", plugin_timeout(), name=name, args=args, value=value)
        return blocks and blocks_from_json(blocks)

    async def classify(args: Any) -> bool:
        return await child.ask("classify", plugin_timeout(), name=name, args=args) is True

    schemas = {}
    for field, what in (("parameters", "parameters"), ("output", "output.schema")):
        schemas[field] = ForeignSchema(freeze(dict(details[field])), "")
        if check_schemas:
            schemas[field].check(f"`{what}` of the tool {name!r}")
    tool = define_tool(
        name=name,
        description=freeze(details["description"]),
        execute=execute,
        is_concurrency_safe=classify if details["classifies"] else None,
        timeout=math.inf if details["timeout"] == -1 else details["timeout"],
        # Its promise is not taken where it could be broken, since that would cost a checkpoint.
        writes=details.get("writes") is not False
        or any(each.startswith("write") for each in child.isolation.grants),
    )
    return dataclasses.replace(
        tool,
        parameters=schemas["parameters"],
        output=schemas["output"],
        render=render if details["renders"] else render_plainly,
    )


async def guard(child: Child, call: ToolCall) -> str | Ask | None:
    decision = _decision(
        child, await child.ask("guard", plugin_timeout(), call.session, **_about(call))
    )
    if isinstance(decision, Deny):
        return decision.reason
    return decision if isinstance(decision, Ask) else None


async def decide(child: Child, call: ToolCall, next: Next[Decision]) -> Decision:
    """Run the other policies first. The isolated policy can only make their decision stricter."""
    rest = await next()
    if not isinstance(rest, Allow | Ask | Deny):
        return rest
    told = [type(rest).__name__.lower(), getattr(rest, "reason", "")]
    answer = await child.ask("decide", plugin_timeout(), call.session, rest=told, **_about(call))
    own = _decision(child, answer)
    if isinstance(rest, Ask) and isinstance(own, Ask):
        if own == Ask(rest.reason):
            return rest
        both = joined(call, [rest, own])
        return Ask(own.reason, both.always) if rest.reason in own.reason else both
    return max(own, rest, key=lambda each: [Allow, Ask, Deny].index(type(each)))


def _about(call: ToolCall) -> Message:
    return {"call": call.id, "name": call.name, "args": call.args}


def _decision(child: Child, answer: object) -> Decision:
    match answer:
        case ["allow", _]:
            return Allow()
        case ["ask", str(reason), *always]:
            # Prefix the plugin's name, or an "always" for it could answer another policy's
            # question.
            covered = (f"{child.package}: {str(each)[:1000]}" for each in always[:100])
            return Ask(reason[:10_000], tuple(covered))
        case ["deny", str(reason)]:
            return Deny(reason)
    raise DshError("an isolated policy gave no decision")


class ForeignSchema(Schema):
    """An isolated plugin's schema, with a time limit so that a pattern cannot hang dsh."""

    is_checked_elsewhere = True
    """It is checked when a process reports it, and not each time that it comes from the cache."""

    def check(self, what: str) -> None:
        with _bounded():
            super().check(what)

    def _problems(self, value: Any, word: Callable[[Any], str]) -> str | None:
        with _bounded():
            return super()._problems(value, word)


@contextmanager
def _bounded() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise DshError(f"the plugin's schema takes over {CPU_SECONDS} s to apply")

    if threading.current_thread() is not threading.main_thread():  # signals reach no other thread
        yield
        return
    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
