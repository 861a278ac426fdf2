"""Run each line that the user enters: a turn, a slash command or a shell command."""

import asyncio
import re
import time
from collections.abc import Sequence

from prompt_toolkit.document import Document

from dsh import (
    Agent,
    Context,
    Deny,
    DshError,
    Event,
    Invocation,
    Next,
    Question,
    Session,
    ToolCall,
    UserQuestion,
    printable,
    report_error,
    warn,
)
from dsh.builtin.apps.cells import clip
from dsh.builtin.apps.chat.activity import FRAME_SECONDS, activity, fullness, running_jobs
from dsh.builtin.apps.chat.commands import KEYS, ChatCommands
from dsh.builtin.apps.chat.files import Paths, attach
from dsh.builtin.apps.chat.input_queue import InputQueue, is_message, is_shell
from dsh.builtin.apps.chat.keyboard import Keyboard
from dsh.builtin.apps.chat.questions import Answer, Questions
from dsh.builtin.apps.chat.shell import Shell
from dsh.builtin.apps.chat.transcript import Row, Transcript
from dsh.builtin.apps.progress import Progress
from dsh.builtin.apps.results import diff_lines, todo_lines
from dsh.builtin.apps.screen import BOLD, DIM, YELLOW, Screen
from dsh.builtin.todos import todos_in

ECHOED_LINES = 10


class Conversation:
    def __init__(self, ctx: Context, invocation: Invocation, agent: Agent) -> None:
        self._ctx, self._agent, self._reloader = ctx, agent, invocation.reloader
        self._screen = screen = Transcript(invocation.stdout)
        ctx.home.mkdir(parents=True, exist_ok=True)
        self._commands = ChatCommands(ctx, invocation, self._switch)
        history, names = ctx.home / "chat-history", self._commands.registry.names
        paths = Paths(ctx.workspace, lambda: screen.changed())
        self._keyboard = Keyboard(invocation.stdout, screen, history, names, paths, self)
        self._questions = Questions(screen, self._keyboard)
        self._progress = Progress(screen, lambda: fullness(ctx, self._agent))
        self._shell, self._queue = Shell(ctx, screen), InputQueue(agent)
        self._work: asyncio.Task[None] | None = None
        self._began = 0.0
        self._wake = asyncio.Event()

    async def run(self, task: str) -> None:
        try:
            await self._run(task)
        finally:
            self._agent.session.discard_if_empty()

    async def _run(self, task: str) -> None:
        ctx, screen = self._ctx, self._screen
        ctx.on("agent/submit", self._attach)
        ctx.on("session/event", self._progress)
        ctx.on("session/event", self._on_event)
        ctx.on("tools/output", self._progress.on_output)
        ctx.on("tools/output", self._shell.on_output)
        ctx.approval.answer_with(self._approve)
        if hasattr(ctx.approval, "ask_with"):  # a user's own service may lack it
            ctx.approval.ask_with(self._ask)
        greet(ctx, self._agent, screen)
        screen.line("")
        if task.strip():
            self._queue.add(task)
        async with self._keyboard.read_in_background() as reading:
            reading.add_done_callback(lambda task: self._leave())
            if not (self._reloader and self._reloader.has_reloaded):
                warn_of_sandbox(ctx)  # after the prompt is up, since the check starts a process
            while not self._commands.leaving:
                if self._queue.lines:
                    await self._run_and_watch(self._queue.lines.popleft())
                else:
                    self._wake.clear()
                    await self._wake.wait()
            self._not_run([*self._queue.drain(), self._keyboard.draft.text])
            for job_id, command in self._progress.jobs.items():
                screen.clipped(f"Stopping job {job_id}: {command}", YELLOW)
            if (session := self._agent.session).messages and not self._commands.reloading:
                screen.line(f"Go on with: dsh chat --resume {session.id}", DIM)

    def entered(self, line: str) -> None:
        if not self._questions.take(line) and line.strip():
            self._keyboard.remember(line)
            self._queue.add(line)
            self._wake.set()

    def interrupted(self) -> None:
        self._questions.decline()
        if self._work:
            self._work.cancel()
        elif self._queue.lines:
            self._give_back(self._queue.drain())
        else:
            self._keyboard.remember(self._keyboard.draft.text)
            self._keyboard.draft = Document()

    def ended(self) -> None:
        if self._questions.is_waiting:
            self._questions.decline()
        elif not (self._work or self._queue.lines):
            self._leave()

    def view(self) -> tuple[Sequence[Row], Row]:
        columns = self._screen.size.columns
        waiting = [(YELLOW, line) for line in self._queue.view()]
        prompt = ("", "» " if self._work or self._queue.lines else "> ")
        if self._questions.is_open:
            kept, prompt = self._questions.view()
            lines = [*waiting, *kept]
        elif self._questions.is_waiting:
            why = [(DIM, "The question opens when you stop typing.")]
            lines = [*waiting, *(why if self._keyboard.draft.text else [])]
        elif self._work:
            going_on = activity(self._ctx, self._agent, self._progress, self._began, columns)
            lines = [*going_on, *waiting]
        else:
            lines = list(running_jobs(self._progress))
            if (plan := self._ctx.get("dsh-plan-mode")) and plan.is_on(self._agent.session):
                lines.append((DIM, "plan mode: read-only until you accept a plan"))
        streaming = [] if self._questions.is_waiting else self._screen.unfinished()
        return [*streaming, *((style, clip(line, columns)) for style, line in lines)], prompt

    def _leave(self) -> None:
        self._commands.leaving = True
        self._wake.set()
        if self._work:
            self._work.cancel()

    async def _run_and_watch(self, line: str) -> None:
        self._echo("> ", line)
        self._work = work = asyncio.create_task(self._run_line(line))
        self._began, turns = time.monotonic(), self._agent.session.history.turns
        try:
            with self._keyboard.even_if_blocked():
                while not (await asyncio.wait([work], timeout=FRAME_SECONDS))[0]:
                    self._screen.changed()
        except asyncio.CancelledError:  # a signal, which ends the program
            work.cancel()
            await asyncio.wait([work])
            raise
        finally:
            self._work = None
            self._progress.printed.clear()
        # Else turn/end reported it.
        if work.cancelled() and turns == self._agent.session.history.turns:
            self._screen.line("Interrupted.", YELLOW)
        # After a stopped or failed turn, the user may no longer mean what they typed during it.
        stopped = self._queue.drain() if work.cancelled() else []
        self._give_back([*self._queue.undelivered(), *stopped])
        if not work.cancelled():
            work.result()
        self._screen.line("")

    async def _run_line(self, line: str) -> None:
        try:
            if is_message(line):
                if failure := (await self._agent.run(line)).failure:
                    report_error(failure.message, failure.hint)
            elif is_shell(line):
                await self._shell.run(line[1:].strip(), self._agent.session)
            elif shown := await self._commands.registry.run(line, self._agent):
                self._show(printable(shown))
        except DshError as error:
            report_error(error.message, error.hint)

    def _show(self, text: str) -> None:
        """Show what a command returned. A diff gets its colours, and keeps its lines."""
        if re.search(r"(?m)^--- .*\n\+\+\+ .*\n@@ ", text):
            for line, style in diff_lines(text):
                self._screen.line(line, style)
        else:
            for line in text.splitlines():
                indent = min(len(line) - len(line.lstrip(" ")), 8)
                self._screen.wrapped(line[:indent], line[indent:])

    async def _attach(self, agent: Agent, text: str, next: Next[Deny | None]) -> Deny | None:
        # A command's message follows its /NAME, and has attached its own files.
        if (denial := await next()) is None and agent is self._agent and is_message(text):
            await attach(agent, text, self._ctx.workspace)
        return denial

    def _switch(self, agent: Agent) -> None:
        self._agent = self._queue.agent = agent
        self._progress.jobs.clear()
        _recap(agent.session, self._screen)

    def _give_back(self, lines: list[str]) -> None:
        self._not_run([line for line in lines if not is_message(line)])
        if messages := list(filter(is_message, lines)):
            typed = filter(None, [*messages, self._keyboard.draft.text])
            self._keyboard.draft = Document("\n".join(typed))
            self._screen.line("Not sent yet; Enter sends it:", YELLOW)

    def _not_run(self, lines: list[str]) -> None:
        for line in filter(str.strip, lines):
            what = "Not sent" if is_message(line) else "Not run"
            self._screen.clipped(f"{what} (Up brings it back): {line}", YELLOW)

    def _echo(self, prompt: str, text: str) -> None:
        lines = text.rstrip().split("\n")
        for number, line in enumerate(lines[:ECHOED_LINES]):
            self._screen.line(f"{'  ' if number else prompt}{line}", BOLD)
        if len(lines) > ECHOED_LINES:
            self._screen.line(f"  … {len(lines) - ECHOED_LINES} more lines", DIM)

    def _on_event(self, session: Session, event: Event) -> None:
        if session is self._agent.session and event.type == "turn/start":
            self._queue.turn_began()
        elif session is self._agent.session and event.data.get("steering"):
            self._queue.delivered()
            self._echo("» ", event.data["content"][0]["text"])
        elif (
            session is self._agent.session
            and event.type == "user/denied"
            and session.history.in_step
        ):
            self._queue.delivered()  # outside a step it is the task that was denied

    async def _approve(self, call: ToolCall, question: Question) -> Answer:
        if self._shell.is_running(call):
            return True
        return await self._questions.ask(call, question, " ".join(self._asker(call)))

    async def _ask(self, call: ToolCall, questions: Sequence[UserQuestion]) -> list[list[str]]:
        # The subagent's description is the model's text, which stays out of the frame.
        return await self._questions.ask_for_model(questions, "".join(self._asker(call)[:1]))

    def _asker(self, call: ToolCall) -> list[str]:
        """Return the name and the description of the subagent that makes a call, if one does."""
        if not (call.session and call.session.parent):
            return []
        subagent = self._progress.subagents.of(call.session.id)
        return [f"subagent [{subagent.number}]", subagent.description]


def greet(ctx: Context, agent: Agent, screen: Screen) -> None:
    screen.line("dsh chat with {}/{}".format(*agent.model) + f" in {ctx.workspace}", BOLD)
    screen.wrapped("", f"{KEYS} /help lists the commands.", DIM)
    _recap(agent.session, screen)


def warn_of_sandbox(ctx: Context) -> None:
    # The row may be disabled, or a user's plugin may provide another service by this name.
    if trouble := getattr(ctx.get("sandbox"), "trouble", lambda: None)():
        warn(trouble.message, trouble.hint)


def _recap(session: Session, screen: Screen) -> None:
    messages = session.messages
    asked = next((x for x in reversed(messages) if x.role == "user" and not x.origin), None)
    if asked is None:
        return
    screen.line(f"\nResumed {session.id} after turn {session.history.turns}:", DIM)
    typed = asked.text if is_message(asked.text) else asked.text.partition("\n")[0]
    screen.clipped(f"> {typed}", DIM)
    if (last := next(x for x in reversed(messages) if not x.origin)).role == "assistant":
        screen.prose(last.text)
        screen.end_prose()
    todos = todos_in(session.latest("todo/write")) or []
    if any(todo["status"] != "completed" for todo in todos):
        for text, _ in todo_lines(todos):
            screen.clipped(f"  {text}", DIM)
