"""One session as the editor sees it: requests go to its process, and updates come back."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from acp import Client, RequestError, schema
from pydantic import ValidationError

from dsh import Event, Relaunch, UserQuestion, printable, warn
from dsh_acp.editor import calls, questions
from dsh_acp.editor.errors import INVALID, error, from_failure
from dsh_acp.editor.options import pickers
from dsh_acp.editor.process import Process
from dsh_acp.editor.prompts import Prompt
from dsh_acp.editor.updates import Update, Updates, notice

_MODES = {
    "read-only": ("Read only", "Every change asks first"),
    "workspace-write": ("Workspace", "Writes in the project; the network and the rest ask first"),
    "full-access": ("Full access", "No sandbox: commands can do all that you can, unasked"),
    "plan": ("Plan", "Read only until you accept a plan"),
}
_STOPS: dict[str, Literal["end_turn", "max_tokens", "max_turn_requests"]] = {
    "completed": "end_turn",
    "max-tokens": "max_tokens",
    "max-steps": "max_turn_requests",
}


class Thread:
    def __init__(
        self, editor: Client, workspace: Path, servers: Mapping[str, Any], has_forms: bool
    ) -> None:
        self._put_questions = questions.ask_in_form if has_forms else questions.ask_with_buttons
        self.id, self.workspace, self.servers = "", workspace, servers
        self.process = Process(self._heard)
        self._editor, self._updates = editor, Updates(workspace)
        self._questions: dict[int, asyncio.Task[None]] = {}
        self._prompts = self._cancelled = 0
        """The number of prompts received, in all and at the time of the last cancel."""
        self._one_turn = asyncio.Lock()
        self._turn: asyncio.Future[Any] | None = None
        self._state: Mapping[str, Any] = {}
        self._announced: Mapping[str, str] | None = None

    async def open(self, dsh: Relaunch, session_id: str | None) -> None:
        await self.process.start(dsh, self.workspace)
        self.id = await self.process.request("open", session=session_id, servers=self.servers)
        self._updates.root = self.id

    async def settings(self, replay: bool = False) -> dict[str, Any]:
        """Read the session's state. Returns the fields that the reply to its opening has."""
        self._state = await self.process.request("describe", replay=replay)
        if replay:
            self._announced = None
        modes = self._modes()
        return {"modes": modes, "config_options": pickers(modes, self._state)}

    def _modes(self) -> schema.SessionModeState | None:
        if self._state["mode"] is None:
            return None
        modes = [
            schema.SessionMode(id=id, name=_MODES[id][0], description=_MODES[id][1])
            for id in self._state["modes"]
        ]
        return schema.SessionModeState(current_mode_id=self._state["mode"], available_modes=modes)

    async def announce(self) -> None:
        """Send the commands, if they have changed, and the usage of the context window."""
        state, hint = self._state, schema.UnstructuredCommandInput(hint="arguments")
        if state["commands"] != self._announced:
            self._announced, takes = state["commands"], schema.AvailableCommandInput(hint)
            commands = [
                schema.AvailableCommand(name=name, description=about, input=takes)
                for name, about in state["commands"].items()
            ]
            await self._send(schema.AvailableCommandsUpdate(available_commands=commands))
        if state["window"]:
            await self._send(schema.UsageUpdate(used=state["tokens"], size=state["window"]))

    async def set_option(self, option: str, value: str) -> list[Any]:
        """Choose the mode or the model. Returns all the config options."""
        if option == "mode":
            await self._choose_mode(value)
        elif option == "model":
            await self.process.request("model", name=value)
        else:
            raise error(INVALID, f"there is no option {option!r}", "there are: mode, model")
        return list((await self.settings())["config_options"])

    async def _choose_mode(self, mode: str) -> None:
        if mode not in (modes := self._state["modes"]):
            raise error(INVALID, f"there is no mode {mode!r}", f"there are: {', '.join(modes)}")
        await self.process.request("mode", mode=mode)

    async def prompt(self, prompt: Prompt) -> schema.PromptResponse:
        """Run a prompt.

        A prompt that arrives during a turn waits, and is cancelled with that turn.
        """
        self._prompts = number = self._prompts + 1
        async with self._one_turn:
            if self._turn:  # a turn whose request was withdrawn may still be ending
                await asyncio.wait([self._turn])
            self._updates.new_turn()
            await self._warn()
            ending = {} if self._cancelled >= number else await self._run(prompt, number)
            if ending.get("shown"):
                await self._send(notice(ending["shown"]))
            await self._warn()
            if self._cancelled >= number or ending["kind"] == "cancelled":
                return schema.PromptResponse(stop_reason="cancelled")
            await self._catch_up()
        if ending["kind"] not in _STOPS:
            raise from_failure(ending["failure"])
        return schema.PromptResponse(stop_reason=_STOPS[ending["kind"]])

    def cancel(self) -> None:
        self._cancelled = self._prompts
        self.process.send("cancel")

    async def close(self) -> None:
        self.cancel()
        await self.process.stop()

    async def _run(self, prompt: Prompt, number: int) -> Any:
        fields = prompt._asdict() | {"attached": [vars(block) for block in prompt.attached]}
        self._turn = turn = self.process.request("prompt", **fields)
        try:
            return await asyncio.shield(turn)
        except asyncio.CancelledError:  # the editor has withdrawn its request, or is gone
            self.process.send("cancel")
            raise
        except RequestError:
            if self._cancelled < number:
                raise
            return {}  # the protocol wants `cancelled`, even if stopping raised

    async def _catch_up(self) -> None:
        """Send the state that a turn has changed. A plugin may choose another mode or model."""
        shown = self._state
        await self.settings()
        await self._send_choices(shown)
        await self.announce()

    async def _send_choices(self, shown: Mapping[str, Any]) -> None:
        """Send the mode and the model, if they differ from what the editor shows."""
        state = self._state
        if state["mode"] != shown["mode"]:
            await self._send(schema.CurrentModeUpdate(current_mode_id=state["mode"]))
        if (state["mode"], state["model"]) != (shown["mode"], shown["model"]):
            options = pickers(self._modes(), state)
            await self._send(schema.ConfigOptionUpdate(config_options=options))

    async def _warn(self) -> None:
        """Show warnings in the chat. Few users read the log, and a weaker sandbox matters."""
        for warning in self.process.take_warnings():
            await self._send(notice(f"warning: {warning}"))

    async def _heard(self, message: dict[str, Any]) -> None:
        try:
            await self._take(message)
        except (
            AttributeError,
            KeyError,
            TypeError,
            ValueError,
        ):  # a plugin may log or emit anything
            what = Event(*message["event"]).type if "event" in message else message["type"]
            warn(f"the editor is not shown an event {what}, which is not in dsh's form")

    async def _take(self, message: dict[str, Any]) -> None:
        call = self._updates.call_id(message.get("session", ""), message.get("call", ""))
        match message:
            case {"type": "event", "session": session, "event": event}:
                for update in self._updates.of(session, Event(*event)):
                    await self._send(update)
            case {"type": "mode", "mode": mode} if mode != self._state.get("mode"):
                shown, self._state = self._state, {**self._state, "mode": mode}
                await self._send_choices(shown)
            case {"type": "running"} if call:
                await self._send(schema.ToolCallProgress(tool_call_id=call, status="in_progress"))
            case {"type": "output", "text": text} if call:
                printed = calls.verbatim(text, "console")
                await self._send(schema.ToolCallProgress(tool_call_id=call, content=[printed]))
            case {"type": "question", "number": number, "about": about}:
                self._questions[number] = asyncio.create_task(self._ask(number, call, about))
            case {"type": "question", "number": number, "questions": sent}:
                asking = self._ask_for_model(number, call, questions.questions_of(sent))
                self._questions[number] = asyncio.create_task(asking)
            case {"type": "withdrawn", "number": number} if number in self._questions:
                self._questions.pop(number).cancel()
            case {"type": "ended"}:
                for question in self._questions.values():
                    question.cancel()

    async def _ask(self, number: int, known: str | None, about: Mapping[str, Any]) -> None:
        call, choice = known or f"{self.id}-{os.urandom(6).hex()}", "no"
        try:
            fields = calls.described(about["name"], about["args"], self.workspace)
            if not known:  # a plugin's own call, which is in no log
                await self._send(schema.ToolCallStart(tool_call_id=call, **fields))
            fields |= calls.asked(about, self.workspace)
            shown = schema.ToolCallUpdate(tool_call_id=call, **fields)
            if self.id:  # until then the editor knows of no session to ask in
                choice = await _ask_editor(self._editor, self.id, shown, about["always"])
        finally:
            self._questions.pop(number, None)
            self.process.send("answer", number=number, choice=choice)
            if not known:
                status: Any = "failed" if choice == "no" else "completed"
                await self._send(schema.ToolCallProgress(tool_call_id=call, status=status))

    async def _ask_for_model(
        self, number: int, known: str | None, asked: Sequence[UserQuestion]
    ) -> None:
        answers: list[list[str]] = [[] for _ in asked]
        try:
            if self.id:
                call = known or f"{self.id}-{os.urandom(6).hex()}"
                answers = await self._put_questions(self._editor, self.id, call, asked)
        finally:
            self._questions.pop(number, None)
            self.process.send("answer", number=number, choice=answers)

    async def _send(self, update: Update) -> None:
        if self.id:
            with suppress(ConnectionError):  # the session is then about to be closed
                await self._editor.session_update(session_id=self.id, update=update)


async def _ask_editor(
    editor: Client, session: str, call: schema.ToolCallUpdate, always: list[str]
) -> str:
    """Ask the editor to approve a call. Returns an option's id, or `no` for any unclear reply."""
    covered = printable("; ".join(always))
    in_session, saved = (f"Always in this {each}: {covered}" for each in ("session", "workspace"))
    options = [
        schema.PermissionOption(option_id="once", name="Allow once", kind="allow_once"),
        schema.PermissionOption(option_id="always", name=in_session, kind="allow_always"),
        schema.PermissionOption(option_id="saved", name=saved, kind="allow_always"),
        schema.PermissionOption(option_id="no", name="Deny", kind="reject_once"),
    ]
    if not always:  # a question that is asked every time, as about a plan
        options = [
            schema.PermissionOption(option_id="once", name="Accept", kind="allow_once"),
            schema.PermissionOption(option_id="no", name="Decline", kind="reject_once"),
        ]
    try:
        reply = await editor.request_permission(session_id=session, tool_call=call, options=options)
    except (ConnectionError, RequestError, ValidationError):
        return "no"
    match reply.outcome:
        case schema.AllowedOutcome(option_id="once" | "always" | "saved" as choice):
            return choice
    return "no"
