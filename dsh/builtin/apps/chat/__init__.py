"""`app-chat`: a conversation in the terminal."""

import sys

from dsh import Context, DshError, Invocation

inject = ["agents", "approval", "sessions"]
wants = ["commands"]


class Chat:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def run(self, invocation: Invocation) -> int:
        if invocation.json or not (sys.stdin.isatty() and invocation.stdout.isatty()):
            raise DshError(
                "dsh chat needs a terminal for its input and output",
                "in a script, use `dsh run TASK`, and `dsh run --continue TASK` for the next turn",
            )
        from dsh.builtin.apps.chat.conversation import Conversation  # loads prompt_toolkit

        ctx = self._ctx
        session = invocation.open_session(ctx.sessions) if invocation.resumes else None
        await Conversation(ctx, invocation, ctx.agents.create(session)).run(invocation.task or "")
        return 0


def apply(ctx: Context) -> None:
    ctx.provide("app", Chat(ctx))
