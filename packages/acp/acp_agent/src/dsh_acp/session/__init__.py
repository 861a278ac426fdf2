"""`app-acp`: the app of a process that holds one session for `dsh acp`. Elsewhere it is idle."""

import os

from dsh import Context, Invocation
from dsh_acp import SOCKET_VARIABLE
from dsh_acp.session.conversation import Conversation
from dsh_acp.session.line import Line

inject = ["agents", "sessions"]


class App:
    def __init__(self, ctx: Context, line: Line) -> None:
        self._ctx, self._line = ctx, line

    async def run(self, invocation: Invocation) -> int:
        await Conversation(self._ctx, self._line).run()
        return 0


def apply(ctx: Context) -> None:
    if descriptor := os.environ.pop(SOCKET_VARIABLE, None):
        # Watch the socket from now on, so that a row that hangs does not outlive the editor.
        ctx.provide("app", App(ctx, Line(int(descriptor))))
