"""`/permissions`: list and remove the approvals that are saved for this workspace."""

from dsh import Agent, Commands, Context, DshError

inject = ["approval"]
wants = ["commands"]

_USAGE = "/permissions remove N removes one, and /permissions remove all every one"


def apply(ctx: Context) -> None:
    # Numbers refer to the list that the user saw, whatever has been saved or removed since.
    shown: dict[str, str] = {}

    def listing() -> str:
        shown.clear()
        shown.update((str(n), each) for n, each in enumerate(ctx.approval.saved(), 1))
        if not shown:
            return f"No approval is saved for {ctx.workspace}"
        lines = (f"{number}  {phrase}" for number, phrase in shown.items())
        return "\n".join([f"Saved for {ctx.workspace}:", *lines, _USAGE])

    def remove(phrases: list[str]) -> str:
        ctx.approval.forget(phrases)
        return "\n".join(f"Removed: {each}" for each in phrases) or listing()

    def command(text: str, agent: Agent) -> str:
        match text.split():
            case []:
                return listing()
            case ["remove", "all"]:
                return remove(ctx.approval.saved())
            case ["remove", *numbers] if numbers:
                if unknown := [each for each in numbers if each not in shown]:
                    message = f"no approval was listed as {unknown[0]}"
                    raise DshError(message, "/permissions lists them, with their numbers")
                return remove([shown[each] for each in numbers])
        raise DshError("/permissions takes nothing, or remove and numbers from its list", _USAGE)

    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        about = "List this workspace's saved approvals; /permissions remove N removes one"
        commands.register("permissions", command, help=about)
