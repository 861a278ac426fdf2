"""`app-acp`: the app of a process that holds one session for `dsh acp`. Elsewhere it is idle."""

import os

from dsh import Context, Invocation
from dsh_acp import SOCKET_VARIABLE
from dsh_acp.session.channel import Channel
from dsh_acp.session.conversation import Conversation

inject = ["agents", "sessions"]


class App:
    def __init__(self, ctx: Context, channel: Channel) -> None:
        self._ctx, self._channel = ctx, channel

    async def run(self, invocation: Invocation) -> int:
        await Conversation(self._ctx, self._channel).run()
        return 0


def apply(ctx: Context) -> None:
    if descriptor := os.environ.pop(SOCKET_VARIABLE, None):
        # Watch the socket from now on, so that a row that hangs does not outlive the editor.
        ctx.provide("app", App(ctx, Channel(int(descriptor))))
