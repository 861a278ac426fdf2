"""Keep dsh's servers and hooks in the settings files that it shares with the user.

An entry is known as dsh's by its command, so it needs no record, and a teammate's dsh may have
written it. A server is unedited if dsh would write exactly that entry for some plugin. A hook's
command begins with a checksum of its entry.
"""

import json
import re
import tomllib
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dsh.core.errors import DshError
from dsh.core.tools.foreign_events import HookEntry, hook_entries, host_events
from dsh.plugin_manager.deploy import jsonc
from dsh.plugin_manager.deploy.agents import AGENTS, Agent
from dsh.plugin_manager.deploy.parts import Hooks, Server
from dsh.plugin_manager.deploy.texts import MARK
from dsh.profiles.deployed import SEAL, TOOLS_SERVER, is_sealed, is_served
from dsh.profiles.merges import has_markers, sides_of

_START_SECONDS = 60  # a server's first start may have to record its tools

# Codex starts a turn without any server that takes over a second. `required` would make it wait,
# but would also keep a teammate who lacks dsh from starting Codex at all.
_GRACE = "mcp_optional_startup_grace_ms"
_WAIT = f"{_GRACE} = 20000  # {MARK} line, so that Codex waits for the servers\n"
_WAIT_LINE = rf"{_WAIT[:-1]}\r?\n"

# Gemini refuses to read a file that git ignores.
_READABLE = f"# {MARK} block, so that Gemini can read the skills\n"
_READABLE_BLOCK = rf"{_READABLE[:-1]}\r?\n(!/.*/\*\*\r?\n)*# end\r?\n"

_HAS_DSH = "command -v dsh >/dev/null"
# Status 2 denies, and is also how dsh 0.2.0 says that it has no such command.
_CALL = (
    f"{_HAS_DSH} || exit 0; "
    "{ CALL || { [ $? = 2 ] && dsh hook -h >/dev/null 2>&1 && exit 2; exit 1; }; }"
)
_NO_DSH = "The hooks and servers of this project need dsh. Install it, then run: dsh sync"


def server_entry(agent: Agent, name: str, variables: Sequence[str]) -> dict[str, Any]:
    """Codex and Gemini keep variables from a server unless its entry names them."""
    entry: dict[str, Any] = {"command": "dsh", "args": ["serve", name] if name else ["serve"]}
    if agent.name == "codex":
        passed = sorted({"DSH_HOME", *variables})
        return entry | {"env_vars": passed, "startup_timeout_sec": _START_SECONDS}
    if agent.name == "gemini":
        return entry | ({"env": {each: f"${each}" for each in variables}} if variables else {})
    return {"type": "stdio"} | entry


def hook_settings(agent: Agent, hooks: Sequence[Hooks]) -> list[tuple[str, dict[str, Any]]]:
    """Return each event with its entry. Without dsh, one entry says so, and the rest do nothing."""
    calls = [x for each in hooks for x in hook_entries(agent.name, each.plugin, each.entries)[0]]
    entries = [x._replace(command=_CALL.replace("CALL", x.command)) for x in calls]
    if entries:
        [start] = host_events(agent.name, "", "SessionStart")
        command = f"{_HAS_DSH} || echo '{json.dumps({'systemMessage': _NO_DSH})}'"
        entries.append(HookEntry(agent.name, start, "", 10, command, False))
    sealed = (x._replace(command=f": {_seal(x.setting())}; {x.command}") for x in entries)
    return [(each.event, each.setting()) for each in sealed]


def _seal(entry: object) -> str:
    """Return a checksum of a hook's entry, less any checksum that it has."""
    text = re.sub(SEAL, "", json.dumps(entry, sort_keys=True))
    return f"dsh-{zlib.crc32(text.encode()):08x}"


class Settings:
    """The text of one settings file, as it is being changed."""

    def __init__(self, path: str, text: str | None, empty: Collection[str]) -> None:
        """`empty` has the containers that the user had left empty before dsh filled them."""
        self.path, self.before, self.text = path, text, text or ""
        self.empty = {each for each in empty if each.startswith(f"{path}:")}
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._is_toml, self._is_list = path.endswith(".toml"), path.endswith("ignore")
        if has_markers(self.text):
            self.text = self._without_conflict()
        self._value = self._original = self._parsed(self.text)

    def _without_conflict(self) -> str:
        """Two branches that each add a plugin conflict in dsh's entries. Either side will do then,
        since the entries are about to be written anew."""
        ours, theirs = sides_of(self.text)
        with suppress(DshError):
            if not has_markers(ours) and self._users_part(ours) == self._users_part(theirs):
                return ours
        raise self._faulty("it has a merge conflict", "resolve that")

    def _users_part(self, text: str) -> str | None:
        settings = Settings(self.path, text, ())
        for agent in AGENTS.values():
            if self.path == agent.servers:
                settings.set_servers(agent, ())
            if self.path == agent.hooks:
                settings.set_hooks(agent, ())
            if self.path == agent.ignore_file:
                settings.set_readable(())
        return settings.after

    @property
    def after(self) -> str | None:
        """The new text, or None if the file is to go."""
        if self.text == (self.before or ""):
            return self.before
        is_bare = re.fullmatch(r'\s*(\{\s*("version": 1\s*)?\}\s*)?', self.text)
        return None if is_bare and f"{self.path}:" not in self.empty else self.text

    @property
    def is_only_ours(self) -> bool:
        def is_ours(key: str, value: Any) -> bool:
            if key in ("mcpServers", "mcp_servers"):
                return all(is_served(*each) for each in self._table(key).items())
            if key == "hooks":
                lists = self._table(key).values()
                return all(type(x) is list and all(map(is_sealed, x)) for x in lists)
            return key in ("version", _GRACE)

        if self._is_list:
            return bool(re.fullmatch(_READABLE_BLOCK, self.text))
        return all(is_ours(*each) for each in self._value.items())

    def discard_changes(self) -> None:
        self.text = self.before or ""

    def set_readable(self, folders: Sequence[str]) -> None:
        block = "".join([_READABLE, *(f"!/{each}/**\n" for each in folders), "# end\n"])
        self._set_lines(_READABLE_BLOCK, block if folders else "")

    def _set_lines(self, pattern: str, lines: str) -> None:
        """Replace the lines that fit, or else put the new ones first in the file."""
        text, top = self.text, int(self.text.startswith("\ufeff"))
        start, end = found.span() if (found := re.search(pattern, text)) else (top, top)
        if lines and not found:
            self._note_if_empty([])
        lines = lines.replace("\n", "\r\n") if "\r\n" in text else lines
        self._become(text[:start] + lines + text[end:])

    def set_servers(self, agent: Agent, servers: Sequence[Server]) -> None:
        table = "mcp_servers" if self._is_toml else "mcpServers"
        if self._is_toml and not servers:
            self._set_lines(_WAIT_LINE, "")
        wanted = {x.name or TOOLS_SERVER: server_entry(agent, x.name, x.variables) for x in servers}
        for key, entry in self._table(table).items():
            what, new = f"the server {key} in {self.path}", wanted.get(key)
            if not is_served(key, entry):
                if wanted.pop(key, None) and self._at([table, key, "command"]) == "dsh":
                    self.warnings.append(f"{what} was edited, so it stays as it is")
                elif new:
                    self.notes.append(f"{what} is your own, so the plugin's is not deployed there")
                continue
            passed = entry.get("env_vars") or entry.get("env") or ()
            names = [each for each in passed if isinstance(each, str)] if _is_many(passed) else []
            if new and _includes(entry, new):  # the user may add settings, such as a time limit
                del wanted[key]
            elif entry != server_entry(agent, "".join(entry["args"][1:]), names):
                wanted.pop(key, None)
                self.warnings.append(f"{what} was edited, so it stays as it is")
            else:
                self._remove(table, key)
        for key, entry in wanted.items():
            self._add([table], entry, key)
        if self._is_toml and servers and _GRACE not in self._value:
            self._set_lines(_WAIT_LINE, _WAIT)
        self._prune(table)

    def set_hooks(self, agent: Agent, wanted: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        missing = list(wanted)
        for event, entries in self._table("hooks").items():
            listed = list(enumerate(entries)) if isinstance(entries, list) else []
            for index, entry in reversed([each for each in listed if is_sealed(each[1])]):
                if (event, entry) in missing:
                    missing.remove((event, entry))
                elif _seal(entry) in json.dumps(entry):
                    self._remove("hooks", event, index)
                else:  # it gets no twin, or the hook would run twice
                    missing = [x for x in missing if x[0] != event or _call(x[1]) != _call(entry)]
                    what = f"dsh's hook on {event} in {self.path}"
                    self.warnings.append(f"{what} was edited, so it stays as it is")
        if missing and agent.name == "cursor" and "version" not in self._value:
            self._add([], 1, "version")
        for event, entry in missing:
            if not isinstance(self._table("hooks").get(event, []), list):
                raise self._faulty(f"its `hooks.{event}` is not a list")
            self._add(["hooks", event], entry)
        for event in self._table("hooks"):
            self._prune("hooks", event)
        self._prune("hooks")

    def _table(self, key: str) -> dict[str, Any]:
        if not isinstance(table := self._value.get(key, {}), dict):
            raise self._faulty(f"its `{key}` is not {'a table' if self._is_toml else 'an object'}")
        return table

    def _at(self, path: Sequence[str], value: Any = None) -> Any:
        value = self._value if value is None else value
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _add(self, path: Sequence[str], value: Any, key: str | None = None) -> None:
        """Add to the object or list at `path`, and make it if it is missing."""
        if path and self._at(path) is None and not self._is_toml:
            return self._add(path[:-1], [value] if key is None else {key: value}, path[-1])
        self._note_if_empty([] if self._is_toml else path)
        if self._is_toml:
            return self._become(_with_table(self.text, str(key), value))
        text = self.text if self.text.strip("\ufeff \t\r\n") else self.text + "{}\n"
        return self._become(jsonc.added(text, path, value, key))

    def _note_if_empty(self, path: Sequence[str]) -> None:
        if self.before is not None and not (self._at(path) or self._at(path, self._original)):
            self.empty.add(f"{self.path}:{'.'.join(path)}")

    def _remove(self, *path: Any) -> None:
        if not self._is_toml:
            return self._become(jsonc.without(self.text, path))
        table, key = path
        servers = {name: each for name, each in self._table(table).items() if name != key}
        expected = self._value | {table: servers}
        self._become(_without_table(self.text, key))
        if {table: {}} | self._value != expected:
            raise self._faulty(f"the server {key} is no longer one plain table", "take it out")
        return None

    def _prune(self, *path: str) -> None:
        """Take out a container that dsh has emptied, unless it is the user's or has a comment."""
        was_filled = self._at(path, self._original)
        is_emptied = was_filled and self._at(path) in ({}, []) and not self._is_toml
        if is_emptied and f"{self.path}:{'.'.join(path)}" not in self.empty:
            text = jsonc.without(self.text, path)
            if text.count("/") == self.text.count("/"):
                self._become(text)

    def _become(self, text: str) -> None:
        try:
            self.text, self._value = text, self._parsed(text)
        except DshError:
            fix = "write each server as a table of its own, [mcp_servers.NAME]"
            raise self._faulty("its servers are in an inline table", fix) from None

    def _parsed(self, text: str) -> dict[str, Any]:
        bare = text.removeprefix("\ufeff")
        if self._is_list or not bare.strip():
            return {}
        try:
            value = tomllib.loads(bare) if self._is_toml else jsonc.loads(bare)
        except (ValueError, RecursionError) as error:
            syntax = "TOML" if self._is_toml else "JSON"
            raise self._faulty(f"it is not valid {syntax}: {error}") from None
        if not isinstance(value, dict):
            raise self._faulty("it is not a JSON object")
        return value

    def _faulty(self, why: str, fix: str = "correct the file") -> DshError:
        return DshError(f"cannot deploy to {self.path}: {why}", f"{fix}, then run dsh sync")


def _call(entry: object) -> list[str]:
    return re.findall(r"dsh hook \w\S* [\w-]+ \w+(?: --background)?", json.dumps(entry))


def _is_many(value: object) -> bool:
    return isinstance(value, list | dict)


def _includes(entry: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether an entry does all that the wanted one does. A time limit may differ."""

    def has(key: str, value: Any) -> bool:
        if key in ("env", "env_vars"):
            return _is_many(entry.get(key)) and all(name in entry[key] for name in value)
        return key in ("type", "startup_timeout_sec") or entry.get(key) == value

    return all(has(*each) for each in wanted.items())


# tomlkit would take the comments below a table away with it, and these are the user's.


def _with_table(text: str, key: str, entry: Mapping[str, Any]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = [f"[mcp_servers.{key}]", *(f"{name} = {json.dumps(x)}" for name, x in entry.items())]
    return text + newline * bool(text.strip("\ufeff")) + "".join(x + newline for x in lines)


def _without_table(text: str, key: str) -> str:
    """Take out the table with the line break that `_with_table` put before it."""
    header = rf"""^(?P<bom>\ufeff?)[ \t]*\[mcp_servers\.["']?{re.escape(key)}["']?\]"""
    if not (found := re.search(rf"(?m){header}(?P<rest>.*\n?(?:(?![ \t]*\[).+\n?|\n)*)", text)):
        return text
    before, rest = text[: found.end("bom")], found["rest"]
    end = [*re.finditer(r"(?m)^[ \t]*[^#\s].*\n?", rest)][-1].end()
    comments = "".join(re.findall(r"#.*\n?", rest[:end]))
    after = comments + rest[end:] + text[found.end() :]
    if not before.strip("\ufeff"):
        return before + re.sub(r"\A\r?\n", "", after)
    if after and not re.search(r"\n\r?\n\Z", before) and after[0] not in "\r\n":
        return before + after
    return re.sub(r"\r?\n\Z", "", before) + after
