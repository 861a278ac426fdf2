"""The app of `dsh hook`: run a row's hooks for one event of another agent, the host."""

import asyncio
import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from dsh import Context, DshError, Invocation, ToolCall, foreign_call, host_events, show
from dsh_hooks import config as row
from dsh_hooks.answers import Answer
from dsh_hooks.calls import changed_arguments, whole_input
from dsh_hooks.config import Hook
from dsh_hooks.hosted.copies import Copies
from dsh_hooks.hosted.replies import Reply, written_for
from dsh_hooks.hosted.request import Host, Request
from dsh_hooks.inputs import Input
from dsh_hooks.occasions import Occasion, fits, tool_names
from dsh_hooks.runner import Runner, distinct

__all__ = ["Config", "apply", "inject", "wants"]

inject = ["credentials", "permissions"]
wants = ["sandbox"]

_Calls = Sequence[ToolCall | None]
"""The call that each answer is about."""

_MOST_AT_ONCE = 8
_TRANSCRIPTS = ("transcript_path", "agent_transcript_path")


@dataclass(frozen=True)
class Config(row.Config):
    host: Host = field(default_factory=Host)


def apply(ctx: Context, config: Config) -> None:
    ctx.provide("app", SimpleNamespace(run=Hosted(ctx, config).answer_host))


class Hosted(Runner):
    """A runner with no session. What dsh would tell its user goes into the reply."""

    def __init__(self, ctx: Context, config: Config) -> None:
        super().__init__(ctx, config)
        self._host, self._messages = config.host, list[str]()
        if config.host.notice:
            self._report(config.host.notice, None)
        self._copies = Copies(ctx, self._transcripts, config.host)
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)

    async def answer_host(self, invocation: Invocation) -> int:
        request = self._request = Request(self._host, json.loads(invocation.task or "{}"))
        if "Stop" in self._host.kind:
            request.note_stop(self._continuations(), self._copies.last_answer)
        occasions = request.occasions(self.plugin, self._ctx.workspace)
        due = [
            (hook, occasion._replace(event=hook.event))
            for occasion in occasions
            for hook in distinct(x for x in self._config.hooks.values() if self._fits(x, occasion))
        ]
        # A hook of the host's own gets the call whole, where another gets each file's change.
        due = list({x[0] if self._is_native(x[0]) else id(x): x for x in due}.values())
        if due:  # the host's tools may have printed a file of secrets, which no hook may read
            self._ctx.permissions.refresh()
        answers = await asyncio.gather(*(self._answer_in_turn(*each) for each in due))
        self._ctx.permissions.move_aside_new_files()
        reply = self._reply(answers, [occasion.call for _, occasion in due], len(occasions) > 1)
        if "Stop" in self._host.kind:
            self._continuations(request.facts["loop_count"] + 1 if reply.denial else 0)
        if fields := written_for(self._host, reply, request.response):
            show(json.dumps(fields), invocation.stdout)
        if reply.message and self._host.agent == "cursor":  # which shows it only with a denial
            show(reply.message)
        return 0

    def _fits(self, hook: Hook, occasion: Occasion) -> bool:
        host, result = self._host, occasion.result
        events = host_events(host.agent, hook.agent, hook.event, hook.native_event)
        if host.event not in events or hook.background != host.background:
            return False
        # The host has judged the outcome, but Gemini has one event for both.
        is_for_failure = hook.event == "PostToolUseFailure"
        if result and hook.dialect != "gemini" and is_for_failure != result.is_error:
            return False
        return fits(hook, occasion._replace(event=hook.event, result=None), self.plugin)

    def _is_native(self, hook: Hook) -> bool:
        return hook.agent == hook.dialect == self._host.agent

    async def _answer_in_turn(self, hook: Hook, occasion: Occasion) -> Answer:
        detached = asyncio.Event()
        async with self._slots:
            answer = await self._answer(hook, occasion, detached.set)
        if hook.event == "AgentResponse":
            return Answer(hook, message=answer.message)
        if hook.background or detached.is_set():  # it decides nothing
            said = filter(None, [answer.reason, answer.context])
            return Answer(hook, context="\n\n".join(said), message=answer.message)
        return answer

    def _input(self, hook: Hook, occasion: Occasion) -> Input:
        given, call, is_native = self._request.given, occasion.call, self._is_native(hook)
        copies = {
            key: self._copies.path(hook.dialect, is_native, key, given[key])
            for key in _TRANSCRIPTS
            if key in given
        }
        if not is_native:
            return super()._input(hook, occasion._replace(facts={**occasion.facts, **copies}))
        shown: Input = self._ctx.credentials.redact(dict(given)) | copies
        if call and call.name.startswith("mcp__") and hook.agent == "claude-code":
            shown["tool_name"] = tool_names(hook.dialect, call.name, self.plugin)[0]
        return shown

    def _report(self, message: str, hint: str | None) -> None:
        self._messages.append("; ".join(filter(None, [f"dsh: {message}", hint])))

    def _reply(self, answers: Sequence[Answer], calls: _Calls, is_split: bool) -> Reply:
        """Decide what the answers mean together. The host's call may have been split in several."""
        kind, denials = self._host.kind, [x for x in answers if x.verdict == "deny"]
        notes = [self.labelled(each._replace(verdict="")) for each in answers]
        reply, changed = Reply(), None
        if kind == "PreToolUse":
            reply.denial = _lines(self.verdict(x, "denied this call") for x in denials)
            asks = (x for x in answers if x.verdict == "ask")
            reply.question = _lines(self.verdict(x, "asks about this call") for x in asks)
            try:
                changed = self._changed_input(answers, calls, is_split)
            except DshError as error:
                reply.denial = reply.denial or error.message
        elif kind.startswith("PostToolUse"):
            notes = [self.labelled(each) for each in answers]
            outputs = (x.changed_output for x in answers if x.changed_output is not None)
            # To Codex, blocking a result means replacing it.
            blocks = (x for x in denials if x.withholds or x.hook.agent == "codex")
            withheld = _lines(self.verdict(x, "withheld this call's result") for x in blocks)
            reply.denial, reply.output = withheld, withheld or next(outputs, None)
        elif "Stop" in kind and not self._host.background:
            wishes = (x for x in answers if (x.verdict == "deny" or x.context) and self._may_go(x))
            reply.denial = _lines(self.labelled(x) or self.verdict(x, "says go on") for x in wishes)
            notes = []
        else:
            reply.denial = _lines(self.verdict(x, "refused") for x in denials)
        if ending := next((x for x in answers if x.stop_reason is not None), None):
            reason = ending.stop_reason or ""
            reply.ending = self.verdict(ending._replace(reason=reason), "ended the turn")
        told = (f"{self.plugin}: {each.message}" for each in answers if each.message)
        reply.context, reply.message = _lines(notes), _lines([*self._messages, *told])
        reply = Reply(**self._ctx.credentials.redact(vars(reply)))
        reply.input = changed  # with the call's own secrets in it
        return reply

    def _may_go(self, answer: Answer) -> bool:
        limits = [self._config.max_continuations, answer.hook.max_continuations]
        return all(self._request.facts["loop_count"] < x for x in limits if x is not None)

    def _changed_input(
        self, answers: Sequence[Answer], calls: _Calls, is_split: bool
    ) -> Input | None:
        """Return the first change to the call's input, in the host's shape."""
        ctx, real = self._ctx, self._request.tool_input
        for answer, call in zip(answers, calls, strict=True):
            hook, changed = answer.hook, answer.changed_input
            if changed is None or call is None:
                continue
            if self._is_native(hook):
                new = whole_input(hook, real, ctx.credentials.redact(real), changed)
            elif (args := changed_arguments(ctx, call, hook, changed)) == call.args:
                continue
            elif is_split and call.name != "bash":
                raise DshError(f"{self.title(hook)} can change only one edit; make each by itself")
            else:
                new = foreign_call(self._host.agent, call.name, args, call.workspace).input
            if new != real:
                return new
        return None

    def _continuations(self, count: int | None = None) -> int:
        """Read or write how often the hooks have kept this turn going, which few hosts say."""
        facts = self._request.facts
        whose = repr([facts.get("session_id"), facts.get("agent_id"), self._host.background])
        directory = self._ctx.data_of(f"continuations:{self._ctx.row}")
        path = directory / hashlib.sha256(whose.encode()).hexdigest()[:32]
        with suppress(OSError, ValueError):
            if count is None:
                return int(path.read_text())
            path.write_text(str(count)) if count else path.unlink()
        return 0


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))
