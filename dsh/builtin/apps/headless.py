"""`app-headless`: run one task, and print the model's last text."""

from dsh import Context, DshError, Event, Invocation, Session, report_error, show

inject = ["agents", "sessions"]


class Headless:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def run(self, invocation: Invocation) -> int:
        if invocation.task is None:
            raise DshError("there is no task", 'give one: dsh "fix the failing test"')

        def observe(session: Session, event: Event) -> None:
            if invocation.json:
                show(event.to_json(), invocation.stdout)
            if event.type == "tool/result" and event.data["is_error"]:
                error = event.data["error"]
                show(f"dsh: {event.data['name']} failed ({error['code']}): {error['message']}")

        self._ctx.on("session/event", observe)
        model = self._ctx.agents.model()
        agent = self._ctx.agents.create(invocation.open_session(self._ctx.sessions), model)
        result = await agent.run(invocation.task)
        if result.text and not invocation.json:
            show(result.text, invocation.stdout)
        if result.failure:
            report_error(result.failure.message, result.failure.hint)
        return 0 if result.kind == "completed" else 1


def apply(ctx: Context) -> None:
    ctx.provide("app", Headless(ctx))
