"""The smallest useful plugin: it says when it mounts, what it sees, and when it unloads."""

import sys

from dsh import Context


def say(text: str) -> None:
    print(f"lab-hello: {text}", file=sys.stderr)


def apply(ctx: Context) -> None:
    say("plugin mounted")
    ctx.on("session/event", lambda session, event: say(event.type))
    ctx.on("dispose", lambda: say("plugin disposed"))
