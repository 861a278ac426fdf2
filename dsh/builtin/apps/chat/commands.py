"""The chat's own slash commands."""

from collections.abc import Callable
from typing import Any

from dsh import Agent, Commands, Context, DshError, Invocation, ModelChoice
from dsh.builtin.apps.cells import clip, wrap
from dsh.builtin.apps.chat.sessions import SessionCommands
from dsh.builtin.apps.screen import Screen

KEYS = (
    "Type during a turn to steer it. Ctrl-C ends a turn, Ctrl-D the chat. "
    "Alt-Enter starts a new line. @FILE attaches a file. "
    "!COMMAND runs one and shares its output."
)
_NAME_COLUMNS = 28


class ChatCommands:
    def __init__(
        self, ctx: Context, invocation: Invocation, switch: Callable[[Agent], None]
    ) -> None:
        self._ctx, self._invocation = ctx, invocation
        self.leaving = self.reloading = False
        service = ctx.get("commands")
        # The row may be disabled, or a user's plugin may provide another service by this name.
        self.registry = service if isinstance(service, Commands) else Commands(ctx)
        own: dict[str, tuple[Callable[[str, Agent], Any], str]] = {
            "help": (self._help, "List the commands, or say all about one"),
            "exit": (self._exit, "Leave the chat"),
            "quit": (self._exit, "Leave the chat"),
            "model": (self._model, "Show the model, or go on with PROVIDER/MODEL"),
            "reload": (self._reload, "Take up changed plugins and patches, in this conversation"),
        }
        for name in own.keys() - self.registry.owners().keys():  # a plugin's command wins
            self.registry.register(name, own[name][0], help=own[name][1])
        sessions = SessionCommands(ctx, Screen(invocation.stdout), switch)
        self.registry.fall_back("clear", sessions.clear, "Start a new session; this one is kept")
        about = "List this workspace's sessions; /resume N goes on with one"
        self.registry.fall_back("resume", sessions.resume, about)

    def _help(self, text: str, agent: Agent) -> str:
        commands = self.registry.list()
        if (wanted := text.removeprefix("/")) in commands:
            return f"/{wanted}  {commands[wanted]}".rstrip()
        width = min(max(map(len, commands)), _NAME_COLUMNS)
        lines = (f"/{name:<{width}}  {about}".rstrip() for name, about in commands.items())
        # A skill's description may be a paragraph.
        columns = Screen(self._invocation.stdout).size.columns
        return "\n".join([*(clip(line, columns) for line in lines), *wrap(KEYS, columns)])

    def _exit(self, text: str, agent: Agent) -> None:
        self.leaving = True

    def _model(self, text: str, agent: Agent) -> str:
        routes = self._ctx.llm.routes()
        if text:
            provider, _, model = text.partition("/")
            if not (provider and model) or len(text.split()) > 1:
                message = f"{text!r} does not name a provider and a model"
                raise DshError(message, f"write PROVIDER/MODEL; the providers: {', '.join(routes)}")
            self._ctx.llm.require(provider)
            agent.model = ModelChoice(provider, model, "/model")
        return "{}/{}".format(*agent.model)

    async def _reload(self, text: str, agent: Agent) -> str:
        if self._invocation.reloader is None:
            raise DshError(
                "this dsh cannot start itself anew", "leave, and use dsh chat --continue"
            )
        has_state = agent.session.messages or agent.session.latest("plan/mode")
        session = agent.session.id if has_state else None
        keeps_model = session or agent.model.chosen_by == "/model"
        chosen = "{}/{}".format(*agent.model) if keeps_model else None
        await self._invocation.reloader.arrange(session, chosen)
        self.leaving = self.reloading = True
        return "Reloading"
