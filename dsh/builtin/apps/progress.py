"""A turn as it happens, drawn from the session's events."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dsh import Event, Session, ToolCall
from dsh.builtin.apps.cells import printed_lines, rows
from dsh.builtin.apps.results import OUTPUT_LINES, last_lines, result_lines, subject, todo_lines
from dsh.builtin.apps.screen import CYAN, DIM, RED, YELLOW, Screen
from dsh.builtin.todos import todos_in

# These tools log events of their own, which say more than their calls do.
_SHOWN_BY_OWN_EVENTS = ("todo_write", "subagent")


@dataclass
class Subagent:
    number: int
    description: str = ""
    calls: int = 0


class Subagents:
    """Numbers the agents that work side by side, to tell their lines apart."""

    def __init__(self) -> None:
        self.running: dict[str, Subagent] = {}
        """By session id."""
        self._numbered = 0

    def of(self, session_id: str) -> Subagent:
        """Return a subagent. Agents that a plugin starts log no event, and are numbered here."""
        if session_id not in self.running:
            self._numbered += 1
            self.running[session_id] = Subagent(self._numbered)
        return self.running[session_id]

    def started(self, data: Mapping[str, Any]) -> str:
        agent = self.of(data["session"])
        agent.description = data["description"]
        return f"● [{agent.number}] {data.get('kind') or 'subagent'}: {agent.description}"

    def ended(self, data: Mapping[str, Any]) -> str:
        number, steps = self.of(data["session"]).number, data["steps"]
        del self.running[data["session"]]
        outcome = {"completed": "done", "aborted": "interrupted"}.get(data["outcome"])
        outcome = outcome or f"stopped ({data['outcome']})"
        return f"  [{number}] {outcome} after {steps} step{'s' * (steps != 1)}"

    def forget(self) -> None:
        self.running.clear()
        self._numbered = 0


class Progress:
    def __init__(self, screen: Screen, fullness: Callable[[], str] = str) -> None:
        self._screen, self._fullness = screen, fullness
        self._streamed: dict[int, list[str]] = {}
        self._index: int | None = None
        self._tokens: Counter[str] = Counter()
        self._unshown: dict[tuple[Session, str], Mapping[str, Any]] = {}
        """Calls of those tools that have logged no event yet.

        If none comes, the tool is a user's own by that name, and the call is shown after all.
        """
        self.is_compacting = False
        self.subagents = Subagents()
        self.jobs: dict[str, str] = {}
        """The command of each job that is running, by its id."""
        self.printed: dict[tuple[Session | None, str], str] = {}
        """The end of each running command's output, by its session and its call's id."""

    def on_output(self, call: ToolCall, printed: str) -> None:
        self.printed[call.session, call.id] = printed

    def __call__(self, session: Session, event: Event) -> None:
        screen, data = self._screen, event.data
        match event.type:
            # A subagent's calls and usage are shown. Its text is only for its parent.
            case "assistant/chunk" if not session.parent or data["type"] == "usage":
                self._chunk(data)
            case "request/retry" if data["failure"]["code"] != "CONTEXT_OVERFLOW":
                retry = f"retry {data['attempt']} in {data['delay']:.1f} s"
                screen.line(f"{self.label(session)}{retry}: {data['failure']['message']}", YELLOW)
            case "tool/call" | "inner/call" if data["name"] in _SHOWN_BY_OWN_EVENTS:
                self._unshown[session, data["call_id"]] = data
            case "tool/call" | "inner/call":
                self._call(session, data)
            case "tool/result" | "inner/result":
                if call := self._unshown.pop((session, data["call_id"]), None):
                    self._call(session, call)
                self._result(session, data)
            case "todo/write" if (todos := todos_in(data)) is not None:
                self._todos(session, todos)
            case "subagent/start" if data.keys() >= {"call_id", "session", "description"}:
                self._unshown.pop((session, data["call_id"]), None)
                screen.clipped(self.subagents.started(data), CYAN)
            case "subagent/end" if data.keys() >= {"session", "outcome", "steps"}:
                is_done = data["outcome"] == "completed"
                screen.line(self.subagents.ended(data), DIM if is_done else YELLOW)
            case "job/start" if data.keys() >= {"job_id", "command"}:
                self.jobs[data["job_id"]] = data["command"]
            case "job/end" if data.keys() >= {"job_id", "status"}:
                self._job_ended(data)
            case "compaction/start" | "compaction/end":
                if not session.parent:
                    self.is_compacting = event.type == "compaction/start"
                if session.history.in_turn:  # outside a turn, /compact reports its own result
                    self._compaction(session, data)
            case "turn/end" if not session.parent:
                self._ending(data["reason"]["kind"])

    def _chunk(self, chunk: Mapping[str, Any]) -> None:
        match chunk:
            case {"type": "text-delta" | "reasoning-delta" as kind, "index": index, "text": text}:
                self._streamed.setdefault(index, []).append(text)
                self._text(index, kind, text)
            case {"type": "block-end", "index": index, "block": {"type": kind, "text": whole}}:
                # The finished block is authoritative, and an adapter need not send deltas.
                shown = "".join(self._streamed.pop(index, ()))
                if not whole.startswith(shown):
                    self._screen.end_prose()
                self._text(index, kind, whole.removeprefix(shown))
            case {"type": "usage"}:
                self._tokens.update({key: n for key, n in chunk.items() if key != "type"})
            case {"type": "finish"}:
                self._streamed.clear()
                self._screen.end_prose()

    def _text(self, index: int, kind: str, text: str) -> None:
        if text and index != self._index:
            self._screen.end_prose()
            self._index = index
        self._screen.prose(text, DIM if kind.startswith("reasoning") else "")

    def label(self, session: Session) -> str:
        return f"  [{self.subagents.of(session.id).number}] " if session.parent else ""

    def _call(self, session: Session, call: Mapping[str, Any]) -> None:
        what = f"{call['name']} {subject(call['arguments'])}"
        if session.parent:
            self.subagents.of(session.id).calls += 1
            self._screen.clipped(f"{self.label(session)}{what}", DIM)
        else:
            self._screen.clipped(f"● {what}", CYAN)

    def _result(self, session: Session, result: Mapping[str, Any]) -> None:
        margin = self.label(session) or "  "
        columns = self._screen.size.columns - len(margin)
        printed = self.printed.pop((session, result["call_id"]), "")
        seen = printed_lines(printed)[-OUTPUT_LINES:] if result["is_error"] else []
        for text, style in (*last_lines(seen, columns), *result_lines(result, columns)):
            for row in rows(text, columns):
                self._screen.line(f"{margin}{row}", style)

    def _todos(self, session: Session, todos: Sequence[Mapping[str, str]]) -> None:
        for call_id in session.history.started:  # the tool runs alone
            self._unshown.pop((session, call_id), None)
        if not session.parent:
            self._screen.line("● todo" if todos else "● todo: nothing", CYAN)
            for text, style in todo_lines(todos):
                self._screen.clipped(f"  {text}", style)

    def _job_ended(self, job: Mapping[str, Any]) -> None:
        command = self.jobs.pop(job["job_id"], "")
        has_failed = job["status"] != "exit 0" and not job.get("stopped")
        ending = f"● job {job['job_id']} ended ({job['status']}): {command}"
        self._screen.clipped(ending, RED if has_failed else DIM)

    def _compaction(self, session: Session, data: Mapping[str, Any]) -> None:
        margin = self.label(session) or "  "
        self._tokens.update(data.get("usage") or {})
        if "reason" in data:
            self._screen.line(f"{self.label(session) or '● '}compacting the conversation", CYAN)
        elif data.get("failure"):
            self._screen.line(f"{margin}not compacted: {data['failure']}", RED)
        else:
            self._screen.line(f"{margin}from {data['before']:,} to {data['after']:,} tokens", DIM)

    def _ending(self, kind: str) -> None:
        self._streamed.clear()
        self.subagents.forget()
        self._screen.end_prose()
        if kind == "aborted":
            self._screen.line("Interrupted.", YELLOW)
        tokens, self._tokens = self._tokens, Counter()
        facts = []
        if tokens:
            cached = f" ({tokens['cached_tokens']:,} cached)" if tokens["cached_tokens"] else ""
            read, written = tokens["input_tokens"], tokens["output_tokens"]
            facts.append(f"tokens: {read:,} in{cached}, {written:,} out")
        facts += filter(None, [self._fullness()])
        fits = len(line := " · ".join(facts)) <= self._screen.size.columns
        for each in filter(None, [line] if fits else facts):
            self._screen.line(each, DIM)
