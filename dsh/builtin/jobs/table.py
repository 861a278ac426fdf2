"""The `jobs` service: background commands, grouped by the top-level agent's session."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsh import Agent, Context, DshError, Event, Next, Session, ToolCall, ToolError

if TYPE_CHECKING:
    from dsh import Background

MAX_RUNNING, MAX_KEPT = 16, 64
# Long enough to catch a command that fails at once, and for most servers to open their port.
FIRST_SECONDS = 1

WITH_DSH = "stopped with dsh"
_NOTICE = "[dsh has been restarted, which ended these jobs: "


@dataclass
class Job:
    id: str
    command: str
    process: "Background"
    session: Session | None
    turn: int
    """The top-level session's turn in which the job started."""
    explain: Callable[[int | None, str], str | None]
    """Returns the note for the model, if any, given an exit code and some output."""
    stopped: str = ""
    """Why it was stopped, if it did not end by itself."""
    is_logged: bool = False
    is_reported: bool = False

    @property
    def status(self) -> str:
        if not self.process.has_ended:
            return "running"
        if lapse := self.process.lapse:
            return f"stopped, since {lapse}; start it again if you need it"
        code = self.process.exit_code
        return self.stopped or ("its sandbox did not start" if code is None else f"exit {code}")

    @property
    def title(self) -> str:
        return title(self.command)

    def take(self) -> dict[str, Any]:
        """Return the job's state, and what it has printed since the last call."""
        self.is_reported = self.process.has_ended
        output = self.process.read()
        note = self.explain(self.process.exit_code, output)
        return {**self.summary(), "output": output, "note": note}

    def summary(self) -> dict[str, Any]:
        code = self.process.exit_code
        return {"jobId": self.id, "command": self.title, "status": self.status, "exitCode": code}

    async def stop(self, why: str) -> None:
        if not self.process.has_ended:
            self.stopped = why
            await self.process.stop()


class Jobs:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._jobs: dict[Session | None, dict[str, Job]] = {}
        self._checked_for_lost_jobs: set[Session] = set()

    def of(self, session: Session | None) -> dict[str, Job]:
        return self._jobs.setdefault(session and session.root, {})

    def find(self, call: ToolCall, job_id: str) -> Job:
        if (job := self.of(call.session).get(job_id)) is None:
            known = ", ".join(self.of(call.session)) or "none"
            message = f"there is no job {job_id!r} (jobs end when dsh does); the jobs are: {known}"
            raise ToolError(message, "INVALID_ARGS")
        return job

    async def start(
        self,
        call: ToolCall,
        argv: Sequence[str],
        pass_env: Collection[str],
        explain: Callable[[int | None, str], str | None],
    ) -> Job:
        jobs, root = self.of(call.session), call.session and call.session.root
        ended = [job for job in jobs.values() if job.process.has_ended]
        if len(jobs) - len(ended) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} jobs are running already; end one with job_kill")
        if len(jobs) >= MAX_KEPT:
            del jobs[ended[0].id]
        cwd = call.args.get("workdir", "")
        process = await self._ctx.sandbox.start(call, argv, cwd=cwd, pass_env=pass_env)
        # A resumed session's model still knows the old numbers.
        last = str(((root and root.latest("job/start")) or {}).get("job_id"))
        number = 1 + max(map(int, [*jobs, last if last.isdecimal() else "0"]))
        turn = root.history.turns if root else 0
        job = Job(str(number), call.args["command"], process, call.session, turn, explain)
        jobs[job.id] = job
        self._ctx.spawn(self._watch(job))
        if root:
            root.append("job/start", {"job_id": job.id, "command": job.command})
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), FIRST_SECONDS)
        except asyncio.CancelledError:  # the model would never learn of it
            self._kill(job, "interrupted")
            raise
        return job

    def running(self, session: Session) -> list[Job]:
        return [job for job in self.of(session).values() if not job.process.has_ended]

    def stop_for_undo(self, session: Session, turn: int) -> list[Job]:
        """Kill the jobs started in `turn` or later, which would otherwise keep writing."""
        jobs = [job for job in self.running(session) if job.turn >= turn]
        for job in jobs:
            self._kill(job, "stopped by an undo")
        return jobs

    async def report(self, agent: Agent, next: Next[None]) -> None:
        """Report each ended job to its agent or, if that has finished, to the nearest ancestor."""
        session = agent.session
        is_resumed = session.inherited and session.latest("job/start") and not self.of(session)
        if is_resumed and session not in self._checked_for_lost_jobs:
            self._checked_for_lost_jobs.add(session)
            if notice := notice_of_lost_jobs(session.events()):
                agent.send(notice)
        for job in self.of(session).values():
            waiting = [x for x in job.session.lineage() if x.history.in_turn] if job.session else []
            if job.process.has_ended and not job.is_reported and waiting[:1] == [session]:
                job.is_reported = True
                ending = f"Job {job.id} ({job.title}) has ended: {job.status}"
                agent.send(f"[{ending}. job_output gives what it printed.]")
        await next()

    async def _watch(self, job: Job) -> None:
        try:
            await job.process.wait()
        finally:
            self._kill(job, WITH_DSH)

    def _kill(self, job: Job, why: str) -> None:
        if not job.process.has_ended:
            job.stopped = why
            job.process.kill()
        if (root := job.session and job.session.root) and not job.is_logged:
            job.is_logged = True
            with suppress(DshError):  # the session may have been closed
                stopped = bool(job.stopped or job.process.lapse)
                root.append("job/end", {"job_id": job.id, "status": job.status, "stopped": stopped})


def notice_of_lost_jobs(events: Iterable[Event]) -> str | None:
    """Return a notice of the jobs that ended with an earlier dsh, which a resumed model believes to
    be running. Return None if there are none, or the log has the notice already."""
    lost: dict[str, str] = {}
    for event in events:
        match event.type, event.data:
            case "job/start", {"job_id": str(job_id), "command": str(command)}:
                lost[job_id] = title(command)
            case "job/end", {"job_id": str(job_id), "status": status} if status != WITH_DSH:
                lost.pop(job_id, None)
            case "user/message", {"origin": "plugin", "content": [{"text": str(text)}]}:
                lost = {} if text.startswith(_NOTICE) else lost
    listed = ", ".join(f"{job_id} ({command})" for job_id, command in lost.items())
    return f"{_NOTICE}{listed}. Start again any that you need.]" if lost else None


def title(command: str) -> str:
    words = " ".join(command.split())
    return words if len(words) <= 80 else f"{words[:80].rpartition(' ')[0]} …"
