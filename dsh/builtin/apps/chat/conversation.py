"""Read a message, run a turn, and again."""

import asyncio
import json

from dsh import Agent, Context, Invocation, Session, ToolCall, printable, report_error
from dsh.builtin.apps.chat.keyboard import Keyboard
from dsh.builtin.apps.progress import Progress
from dsh.builtin.apps.screen import BOLD, DIM, YELLOW, Screen

_KEYS = "Ctrl-C ends a turn, Ctrl-D the chat. Alt-Enter starts a new line."


class Conversation:
    def __init__(self, ctx: Context, invocation: Invocation) -> None:
        self._ctx, self._invocation = ctx, invocation
        self._screen = Screen(invocation.stdout)
        ctx.home.mkdir(parents=True, exist_ok=True)
        self._keyboard = Keyboard(invocation.stdout, ctx.home / "chat-history")

    async def run(self) -> None:
        ctx, invocation, screen = self._ctx, self._invocation, self._screen
        ctx.on("session/event", Progress(screen))
        ctx.approval.answer_with(self._approve)
        # A new session waits for its first message, or --continue would find an empty one.
        session = invocation.open_session(ctx.sessions) if invocation.resumes else None
        model = ctx.agents.model(session)
        screen.line(f"dsh chat with {model.provider}/{model.model} in {ctx.workspace}", BOLD)
        screen.line(_KEYS, DIM)
        if session:
            self._recap(session)

        message: str | None = invocation.task or ""
        while message is not None and message.strip() not in ("/exit", "/quit"):
            if message.strip() == "/help":
                screen.line(_KEYS, DIM)
            elif message.strip():
                session = session or ctx.sessions.create()
                await self._turn(ctx.agents.create(session, model), message)
            screen.line("")
            message = await self._keyboard.message()
        if session:
            screen.line(f"Go on with: dsh chat --resume {session.id}", DIM)

    def _recap(self, session: Session) -> None:
        messages = session.messages
        asked = [index for index, message in enumerate(messages) if message.role == "user"]
        if asked:
            self._screen.line(f"\nResumed {session.id} after turn {session.history.turns}:", DIM)
            self._screen.clipped(f"> {messages[asked[-1]].text}", DIM)
            if messages[-1].role == "assistant":
                self._screen.line(messages[-1].text, DIM)

    async def _turn(self, agent: Agent, message: str) -> None:
        turn = asyncio.create_task(agent.run(message))
        try:
            with self._keyboard.during_turn(turn.cancel):
                result = await turn
        except asyncio.CancelledError:
            if (chat := asyncio.current_task()) and chat.cancelling():
                raise  # a signal, which ends the program
        else:
            if result.failure:
                report_error(result.failure.message, result.failure.hint)

    async def _approve(self, call: ToolCall, reason: str) -> bool:
        """Show every argument in full, then ask."""
        lines = []
        for key, value in call.args.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            first, *rest = printable(f"{key}: {text}").expandtabs().split("\n")
            lines += [first, *(f"    {line}" for line in rest)]
        columns, height = self._screen.size
        rows = sum((len(line) + 2) // columns + 1 for line in lines)
        self._screen.line(f"┌ {call.name} needs your approval", YELLOW)
        for line in lines:
            self._screen.line(f"│ {line}")
        self._screen.line(f"└ {' '.join(reason.split())}", YELLOW)
        if rows > height - 4:
            self._screen.line("The call is longer than the screen: scroll up to read it.", YELLOW)
        return await self._keyboard.confirm("Allow this call? [y/N] ")
