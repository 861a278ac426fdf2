"""Run the hooks that fit an occasion. A hook's failure is reported, and costs only that hook."""

import asyncio
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path

from dsh import Context, DshError, Event, Program, Session, show, start_program, warn
from dsh_hooks.answers import BLOCKING_CODE, Answer, parse, read_answer
from dsh_hooks.config import Config, Hook
from dsh_hooks.inputs import Input, hook_input
from dsh_hooks.occasions import Occasion, fits
from dsh_hooks.shells import ARGV, Outcome, Script, Shells
from dsh_hooks.transcripts import Transcripts, encoded

_CANNOT_RUN = (126, 127)  # a shell's codes for a program that is missing or not executable
_MOST_IN_BACKGROUND = 8
_PATIENCE_SECONDS = 10

# Many hooks keep their state in Claude Code's directory, which the sandbox lacks.
_OWN_CONFIG_DIRECTORY = (
    'test -w "${CLAUDE_CONFIG_DIR:-$HOME/.claude}" || export CLAUDE_CONFIG_DIR="$PLUGIN_DATA"'
)


def distinct(hooks: Iterable[Hook]) -> list[Hook]:
    """One command may be listed under several matchers or rules, and runs once."""
    return list({(x.command, x.native_event, x.background): x for x in hooks}.values())


class Runner:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self.plugin = config.name or ctx.owner
        self.late: dict[Session, list[Answer]] = defaultdict(list)
        """The answers of background hooks, until the model's next request."""
        self._transcripts, self._shells = Transcripts(ctx), Shells(ctx, self._start)
        self._running: dict[asyncio.Task[Answer], Hook] = {}
        self._background_slots = asyncio.Semaphore(_MOST_IN_BACKGROUND)
        self._kinds: dict[str, str] = {}
        self._reported: set[str] = set()
        ctx.on("session/event", self._note)
        ctx.on("dispose", self._stop)

    def title(self, hook: Hook) -> str:
        return f"the {hook.native_event or hook.event} hook of {self.plugin}"

    def verdict(self, answer: Answer, did: str) -> str:
        return ": ".join(filter(None, [f"{self.title(answer.hook)} {did}", answer.reason]))

    def labelled(self, answer: Answer) -> str:
        """Return what a hook says to the model, marked as the hook's and not the user's."""
        said = [answer.reason if answer.verdict == "deny" else "", answer.context]
        text = "\n\n".join(filter(None, said))
        return text and f"[From {self.title(answer.hook)}]\n{text}"

    def fitting(self, occasion: Occasion) -> list[Hook]:
        occasion, hooks = self._with_subagent(occasion), self._config.hooks.values()
        found = [hook for hook in hooks if fits(hook, occasion, self.plugin)]
        return distinct(found)

    async def run(self, occasion: Occasion, hooks: Sequence[Hook] | None = None) -> list[Answer]:
        """Run `hooks`, or all that fit, side by side. Returns the answers that were waited for."""
        hooks = self.fitting(occasion) if hooks is None else hooks
        occasion, session = self._with_subagent(occasion), occasion.session
        record = getattr(self._ctx.get("checkpoints"), "recording", None)
        label = f"the {occasion.event} hooks of {self.plugin}"
        # With no session, the hooks run for another agent, whose turns dsh does not undo.
        is_undone = session and hooks
        async with record(session, label) if record and is_undone else nullcontext() as follow:
            answers = await asyncio.gather(*(self._wait_for(x, occasion, follow) for x in hooks))
        for answer in filter(lambda answer: answer.message, answers):
            self.tell(session, answer.message)
        return answers

    def tell(self, session: Session | None, text: str) -> None:
        """Show the user a hook's words, in a terminal and in an editor."""
        # Indented, so that no line of a hook's passes for one of dsh's.
        line = self._ctx.credentials.redact(f"{self.plugin}: {text}").replace("\n", "\n  ")
        show(line)
        with suppress(DshError):  # the session may be closed by now
            if session:
                session.append("notice", {"text": line})

    def env_file(self, session: Session) -> Path:
        """Return the file in which a SessionStart hook may export variables for commands."""
        name = re.sub(r"\W+", "-", self.plugin)
        return self._ctx.permissions.temp(session.root) / f"hooks-{name}.env"

    async def finish(self) -> None:
        """Wait for the background hooks."""
        if self._running:
            await asyncio.wait(self._running)

    async def _stop(self) -> None:
        for task, hook in self._running.items():
            self._report(f"{self.title(hook)} was stopped, since dsh is ending", None)
            task.cancel()
        await asyncio.gather(self.finish(), self._shells.stop_idle())
        self._transcripts.remove()

    def _note(self, session: Session, event: Event) -> None:
        if event.type == "subagent/start" and (kind := event.data.get("kind")):
            self._kinds[event.data["session"]] = kind
        elif event.type == "turn/end" and not session.parent:
            self._reported.clear()
            self._ctx.spawn(self._shells.stop_idle())

    def _with_subagent(self, occasion: Occasion) -> Occasion:
        if not ((session := occasion.session) and session.parent):
            return occasion
        about = {
            "agent_id": session.id,
            "agent_type": self._kinds.get(session.id, "general-purpose"),
        }
        return occasion._replace(facts={**occasion.facts, **about})

    async def _wait_for(
        self, hook: Hook, occasion: Occasion, follow: Callable[[asyncio.Task[Answer]], None] | None
    ) -> Answer:
        """Return a hook's answer, or an empty one as soon as the hook goes to the background.

        `follow` then keeps the turn's checkpoint open for it.
        """
        released, session = asyncio.Event(), occasion.session

        async def run() -> Answer:
            async with self._background_slots if hook.background else nullcontext():
                answer = await self._answer(hook, occasion, released.set)
            if session and released.is_set():
                self.late[session.root].append(answer)
                if answer.verdict and answer.reason:  # the turn may end before the model gets it
                    self.tell(session, answer.reason)
                return Answer(hook)
            return answer

        self._running[task := asyncio.create_task(run())] = hook
        task.add_done_callback(self._running.pop)
        task.add_done_callback(lambda _: released.set())
        if hook.background:
            released.set()
        waiting = partial(self.tell, None, f"still waiting for its {hook.event} hook")
        reminder = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, waiting)
        try:
            await released.wait()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        finally:
            reminder.cancel()
        if task.done():
            return task.result()
        if follow:
            follow(task)
        return Answer(hook)

    async def _answer(self, hook: Hook, occasion: Occasion, detach: Callable[[], None]) -> Answer:
        try:
            outcome = await self._execute(hook, occasion, detach)
        except (DshError, OSError) as error:
            hint = error.hint if isinstance(error, DshError) else None
            return self._failed(hook, f"could not start: {self._ctx.explain(error)}", hint, False)
        for denial in outcome.denials:
            self._report(f"in its {hook.event} hook, {denial.message}", denial.hint)
        code, stdout, stderr, fault, _ = outcome
        if code is None:
            return self._failed(hook, f"failed: {fault}")
        if hook.agent == "copilot" and hook.decides_on_calls and code not in (0, *_CANNOT_RUN):
            # Copilot denies on any such code, and its guards give their reason on stdout.
            code, stderr = BLOCKING_CODE, stderr.strip() or stdout
        if parse(stdout) is None and code not in (0, BLOCKING_CODE):
            words = self._ctx.credentials.redact(stderr).strip()[-500:].splitlines()[-2:]
            problem = ": ".join([f"exit code {code}", *filter(None, [" ".join(words)])])
            has_started = code not in _CANNOT_RUN
            problem = f"{'failed' if has_started else 'could not start'}: {problem}"
            return self._failed(hook, problem, None, has_started)
        answer = read_answer(hook, code, stdout, stderr)
        is_understood = answer.verdict or answer.context or parse(stdout) is not None
        if stdout.lstrip().startswith("{") and not is_understood:
            return self._failed(hook, "failed: its output is not valid JSON")
        return answer

    async def _execute(self, hook: Hook, occasion: Occasion, detach: Callable[[], None]) -> Outcome:
        data = encoded(self._input(hook, occasion))
        script = Script(self._script(hook, occasion), data + b"\n", hook.seconds, detach)
        return await self._shells.run(occasion.session, script, self._transcripts.directory)

    def _input(self, hook: Hook, occasion: Occasion) -> Input:
        ctx, transcript = self._ctx, partial(self._transcripts.path, hook.dialect)
        mode = ctx.permissions.mode(occasion.session)
        occasion = occasion.redacted(ctx.credentials.redact)
        return hook_input(hook, occasion, self.plugin, ctx.workspace, mode, transcript)

    def _script(self, hook: Hook, occasion: Occasion) -> str:
        """Return the hook's command, after the variables that differ from one hook to the next."""
        # Hooks tell which agent runs them by these, so each gets only its own agent's.
        prefix = {"claude-code": "CLAUDE"}.get(hook.agent, hook.agent.upper())
        variables = {f"{prefix}_{name}": path for name, path in self._paths.items()}
        variables |= {"COPILOT_CLI": "1"} if hook.agent == "copilot" else {}
        session = occasion.session
        if session_id := session.root.id if session else occasion.facts.get("session_id"):
            name = "CLAUDE_CODE" if hook.agent == "claude-code" else prefix
            variables[f"{name}_SESSION_ID"] = str(session_id)
        if hook.event == "SessionStart":
            # Another agent would run this file's lines outside the sandbox.
            variables["CLAUDE_ENV_FILE"] = str(self.env_file(session)) if session else os.devnull
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        # Agents put these paths into the text, so they hold inside single quotes too.
        command = re.sub(
            r"\$\{(?:[A-Z]+_)?(PLUGIN_ROOT|PLUGIN_DATA|PROJECT_DIR)\}",
            lambda x: path if shlex.quote(path := self._paths[x[1]]) == path else x[0],
            hook.command,
        )
        return f"export {exports}; {_OWN_CONFIG_DIRECTORY}; {command}"

    @cached_property
    def _paths(self) -> dict[str, str]:
        ctx, row = self._ctx, self._config.source.data_row
        return {
            "PLUGIN_ROOT": str((ctx.directory / self._config.source.root).resolve()),
            "PLUGIN_DATA": str((ctx.data_of(row) if row else ctx.data).resolve()),
            "PROJECT_DIR": str(ctx.workspace),
        }

    async def _start(self, session: Session | None) -> Program:
        paths = self._paths
        env = {**self._options(), **{f"CLAUDE_{name}": path for name, path in paths.items()}}
        env |= {name: paths[name] for name in ("PLUGIN_ROOT", "PLUGIN_DATA")}
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # the plugin's files are checked against its wheel
        files = [Path(paths["PLUGIN_ROOT"]), self._transcripts.directory]
        data = Path(paths["PLUGIN_DATA"])
        return await start_program(
            self._ctx, ARGV, env=env, files=files, data=data, session=session
        )

    def _options(self) -> dict[str, str]:
        variables = {}
        for key, option in self._config.options.items():
            # `credentials.get` makes a value a secret, which a plain setting must not become.
            plain = None if option.secret else os.environ.get(option.variable)
            value = plain or self._ctx.credentials.get(option.variable) or option.default
            if value is not None:
                variables["CLAUDE_PLUGIN_OPTION_" + re.sub(r"\W", "_", key).upper()] = value
                variables[option.variable] = value
        return variables

    def _failed(
        self, hook: Hook, problem: str, hint: str | None = None, has_started: bool = True
    ) -> Answer:
        denies = hook.fail_closed or (hook.decides_on_calls and not has_started)
        turn_off = f"to go without the plugin: dsh plugin disable {self.plugin}"
        hint = hint or (turn_off if denies and self._config.name else None)
        self._report(f"{self.title(hook)} {problem}", hint)
        return Answer(hook, "deny", f"it {problem}") if denies else Answer(hook)

    def _report(self, message: str, hint: str | None) -> None:
        """Warn once a turn, since a broken hook may run at every call."""
        if message not in self._reported:
            self._reported.add(message)
            warn(message, hint)
