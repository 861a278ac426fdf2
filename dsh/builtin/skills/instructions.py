"""Build the model's message for a skill or a command: its text, and where its files are."""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from dsh import Context, Session, Tools, looks_secret, printable, redact
from dsh.builtin.sandbox import HiddenPaths
from dsh.builtin.skills.catalog import Skill, read_text
from dsh.builtin.skills.folders import FORK, Candidate, Option
from dsh.builtin.skills.inserts import Inserts
from dsh.builtin.skills.notes import about_missing_parts, about_tools
from dsh.builtin.skills.placeholders import Style, Template, Variables

MAX_LISTED_FILES = 50
_MAX_DIRECTORIES = 200
_NOT_LISTED = ("node_modules", "__pycache__")
_ROOT_NAMES = ("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT", "COPILOT_PLUGIN_ROOT")


class Instructions:
    """One use of a skill."""

    def __init__(self, ctx: Context, skill: Skill, arguments: str, session: Session | None) -> None:
        self._ctx, self._skill, self._session = ctx, skill, session
        agent = agents.of(session) if (agents := ctx.get("agents")) else None
        self._tools: Tools = (agent or ctx).tools
        self.file = file = read_text(skill.place)
        names = re.findall(r"[A-Za-z_]\w*", file.fields.get("arguments", ""))
        values = variables(ctx, skill.place, session)
        self._template = Template(file.body, values, arguments, names, self._style())

    def draft(self) -> str:
        """Return the message as it is before any command has run."""
        return self._message(self._template.filled() + self._template.ending())

    async def complete(self) -> str:
        skill, session = self._skill, self._session
        if skill.place.rule:
            return self.draft()
        call = partial(self._tools.call, session=session)
        project = _project_directory(self._ctx, skill.place)
        directories = [str(self._ctx.workspace), str(project), skill.place.directory]
        session_id = session.root.id if session else ""
        inserts = Inserts(self._template, call, skill.title, directories, session_id)
        message = self._message(await inserts.text())
        # A subagent has a context of its own already.
        may_fork = session and not session.parent and "subagent" in self._tools.owners()
        forks = may_fork and self.file.fields.get("context") == "fork"
        return await self._in_subagent(message) if forks else message

    async def _in_subagent(self, message: str) -> str:
        args = {"description": self._skill.title, "prompt": message}
        if kind := self.file.fields.get("agent"):
            # A tool that takes no kind refuses the call, rather than run it with every right.
            self._ctx.emit(FORK)
            args["kind"] = kind
        result = await self._tools.call("subagent", args, self._session)
        return f"{self._skill.title} was given to a subagent. Its result:\n\n{result.text}"

    def _message(self, text: str) -> str:
        place, title = self._skill.place, self._skill.title
        if place.is_skill:
            lines = [f"The skill {title}. Its relative paths start at {place.directory}"]
            lines += _files(place.directory, HiddenPaths(self._ctx))
        elif place.folder.limit:
            lines = [f"The command {title}, from {place.path}"]
        else:
            lines = [f"The {place.noun} {title}. Its plugin's files are in {place.root}"]
        lines += about_tools(self.file.body, place.folder, self._tools.owners())
        lines += about_missing_parts(self._ctx, place.folder)
        return "\n".join([*map(printable, lines), "", text])

    def _style(self) -> Style:
        place = self._skill.place
        if place.path.lower().endswith(".toml"):
            return "braces"
        if place.folder.agent == "claude-code":
            return "from 0"
        takes_some = place.noun == "command" or self.file.fields.keys() & {
            "argument-hint",
            "arguments",
        }
        return "declared" if takes_some else "undeclared"


def variables(ctx: Context, place: Candidate, session: Session | None) -> Variables:
    folder = place.folder
    # A skill that was copied out of its plugin has only its own directory.
    root = place.root if folder.is_plugins else place.directory
    values: Variables = dict.fromkeys(_ROOT_NAMES, lambda: root)
    values["CLAUDE_SKILL_DIR"] = lambda: place.directory
    values["CLAUDE_PROJECT_DIR"] = lambda: _project_directory(ctx, place)
    if folder.agent == "gemini":
        values["extensionPath"] = lambda: root
        values |= {"workspacePath": lambda: ctx.workspace, "/": lambda: "/"}
    if folder.data:
        values |= {"CLAUDE_PLUGIN_DATA": folder.data, "PLUGIN_DATA": folder.data}
    if session:
        values["CLAUDE_SESSION_ID"] = lambda: session.id
    for key, option in folder.options.items():
        values[f"user_config.{key}"] = partial(_option_value, ctx, key, option)
    return values


def _project_directory(ctx: Context, place: Candidate) -> Path:
    """Return the workspace or, for text that lies above it, the directory that its author meant."""
    folder = place.folder
    return folder.root if folder.limit and not folder.is_nested else ctx.workspace


def _option_value(ctx: Context, key: str, option: Option) -> str:
    """Return an option's value. dsh's own idea of a secret holds, whatever the plugin says."""
    name, hidden = option.variable, f"[the option {key} is a secret, which you are not shown]"
    if option.secret or looks_secret(name):
        return hidden
    value = os.environ.get(name) or ctx.credentials.get(name) or option.default
    how = f"dsh config set credentials settings.{name}=VALUE"
    if value is None:
        return f"[the option {key} is not set; the user can run `{how}`]"
    if redact(value) == value:
        return value
    advice = f"if it is none, the user can run `dsh keys remove {name}` and `{how}`"
    return f"[the option {key} is a secret, as every stored key is; {advice}]"


def _files(directory: str, hidden: HiddenPaths) -> list[str]:
    files = list(islice(_walk(directory, hidden), MAX_LISTED_FILES + 1))
    more = ", and more" if len(files) > MAX_LISTED_FILES else ""
    return [f"Its other files: {', '.join(files[:MAX_LISTED_FILES])}{more}"] if files else []


def _walk(top: str, hidden: HiddenPaths) -> Iterator[str]:
    """Yield a skill's file names, following no link. Only tools, under their rules, read them."""

    def listed(parent: str, names: list[str]) -> list[str]:
        shown = (x for x in sorted(names) if not x.startswith(".") and x not in _NOT_LISTED)
        return [name for name in shown if not hidden.store_of(f"{parent}/{name}")]

    for parent, directories, files in islice(os.walk(top), _MAX_DIRECTORIES):
        directories[:] = listed(parent, directories)
        paths = (os.path.relpath(f"{parent}/{name}", top) for name in listed(parent, files))
        yield from (path for path in paths if path.lower() != "skill.md")
