"""Lab 4: an app that runs a turn, closes the session, and carries on from the file alone."""

from dsh import Context, DshError, Invocation, Session, show

inject = ["agents", "sessions"]


class Replay:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    async def run(self, invocation: Invocation) -> int:
        def say(text: str) -> None:
            show(text, None if invocation.json else invocation.stdout)

        if invocation.json:
            self.ctx.on("session/event", lambda _, event: show(event.to_json(), invocation.stdout))

        first = invocation.open_session(self.ctx.sessions)
        await self.turn(first, invocation.task or "please greet")
        first.close()

        session = self.ctx.sessions.resume(first.id)
        say(f"The log, read back from {session.path}:")
        for event in session.events():
            say(f"{event.seq:4} {event.type}")
        say("What a model is sent, derived from that log:")
        for message in session.messages:
            say(f"     {message.role}: {', '.join(block.type for block in message.content)}")

        restored = len(session.messages)
        await self.turn(session, "once more")
        say(f"See both turns with: dsh session show {session.id}")
        say(f"Lab 4 complete: the log gave back {restored} messages, and the session went on.")
        return 0

    async def turn(self, session: Session, task: str) -> None:
        result = await self.ctx.agents.create(session).run(task)
        if result.failure:
            raise DshError(result.failure.message, result.failure.hint)


def apply(ctx: Context) -> None:
    ctx.provide("app", Replay(ctx))
