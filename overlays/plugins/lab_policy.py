"""Lab 5: the two gates that can deny a call. Matching words shows them; it confines nothing."""

from dsh import Context, Decision, Deny, Next, ToolCall

inject = ["tools"]


async def no_deleting(call: ToolCall, next: Next[Decision]) -> Decision:
    """A policy may allow, deny, ask, or leave the call to the policies after it."""
    if call.name == "bash" and "rm" in call.args["command"].split():
        return Deny("the lab's policy does not let rm run")
    return await next()


def no_env_files(call: ToolCall) -> str | None:
    """A guard can only deny, and no policy can overrule it."""
    if any(".env" in str(value) for value in call.args.values()):
        return "the lab's guard keeps .env files private"
    return None


def apply(ctx: Context) -> None:
    ctx.on("tools/pre-execute", no_deleting)
    ctx.tools.guard(no_env_files)
