"""`/clear` and `/resume`: go on in another session, in the same process."""

import time
from collections.abc import Callable

from dsh import Agent, Context, DshError, SessionSummary
from dsh.builtin.apps.cells import clip
from dsh.builtin.apps.screen import Screen
from dsh.builtin.jobs import Jobs

LISTED = 20
_HOW = "/resume N or /resume ID goes on with one"


class SessionCommands:
    def __init__(self, ctx: Context, screen: Screen, switch: Callable[[Agent], None]) -> None:
        self._ctx, self._screen, self._switch = ctx, screen, switch
        self._listed: dict[str, SessionSummary] = {}
        """By their numbers in the list that the user last saw."""

    async def clear(self, text: str, agent: Agent) -> str:
        if text:
            raise DshError("/clear takes nothing", "send your message after it")
        old = agent.session
        kept = f"; /resume {old.id} goes back to the last one" if old.messages else ""
        new, is_planning = self._ctx.agents.create(None, agent.model), self._is_planning(agent)
        await self._leave(agent, new)
        if is_planning:  # no plan was accepted, so nothing may write yet
            self._ctx.require("dsh-plan-mode").switch(new.session, True)
        return f"This is a new session{', still in plan mode' * is_planning}{kept}"

    async def resume(self, text: str, agent: Agent) -> str | None:
        if not text:
            return self._list(agent)
        if text.isdecimal() and len(text) <= len(str(LISTED)):  # a longer number starts an id
            if text not in self._listed:
                raise DshError(f"no session was listed as {text}", "/resume lists them")
            text = self._listed[text].id
        if agent.session.id.startswith(text):
            return "You are in that session."
        session, here = self._ctx.sessions.resume(text), self._ctx.workspace
        try:
            resumed = self._ctx.agents.create(session)
        except DshError:
            session.close()
            raise
        leaves_plan_mode = self._is_planning(agent) and not self._is_planning(resumed)
        await self._leave(agent, resumed)
        notes = [f"It began in {session.began_in}; its tools now work in {here}"]
        notes = notes if session.began_in != here else []
        if resumed.model[:2] != agent.model[:2]:
            notes.append("Its model is {}/{}".format(*resumed.model))
        if leaves_plan_mode:
            notes.append("It is not in plan mode; /plan enters that")
        return "\n".join(notes) or None

    def _is_planning(self, agent: Agent) -> bool:
        return bool((plan := self._ctx.get("dsh-plan-mode")) and plan.is_on(agent.session))

    def _list(self, agent: Agent) -> str:
        here, columns = str(self._ctx.workspace), self._screen.size.columns
        stored = (x for x in self._ctx.sessions.list() if x.workspace == here and not x.parent)
        others = [each for each in stored if each.task and each.id != agent.session.id]
        self._listed = {str(n): each for n, each in enumerate(others[:LISTED], 1)}
        if not others:
            return f"There is no other session in {here}"
        lines = []
        for number, each in self._listed.items():
            when = time.strftime("%b %d %H:%M", time.localtime(each.updated))
            task = each.task.strip().partition("\n")[0]
            lines.append(clip(f"{number:>2}  {each.id}  {when}  {task}", columns))
        more = f"; `dsh session list` has {len(others) - LISTED:,} more" * (len(others) > LISTED)
        return "\n".join([*lines, _HOW + more])

    async def _leave(self, old: Agent, new: Agent) -> None:
        """End the old session's jobs, which no command could reach any more, and unlock its log."""
        try:
            if isinstance(jobs := self._ctx.get("jobs"), Jobs):
                for job in jobs.running(old.session):
                    await job.stop("killed, since the user left the session")
        finally:
            self._switch(new)
            old.session.discard_if_empty()
            old.session.close()
