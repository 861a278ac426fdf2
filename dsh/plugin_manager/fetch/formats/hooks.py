"""Read each agent's hook files into entries for dsh-hooks. Every hook becomes one shell command."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.core.tools.foreign_events import EVENTS, NATIVE_EVENTS, TOOL_EVENTS
from dsh.plugin_manager.fetch.formats.description import Hook, Omission
from dsh.plugin_manager.fetch.formats.files import is_inside, read_object
from dsh.plugin_manager.fetch.formats.servers import Unsupported, is_list, is_table, is_text

MAX_HOOKS = 200


_GEMINI_PLACEHOLDERS = {
    "${extensionPath}": "${PLUGIN_ROOT}",
    "${workspacePath}": "${GEMINI_PROJECT_DIR}",
    "${pathSeparator}": "/",
    "${/}": "/",
}

_SUPPLIED = r"(\$\{(?:\w*PLUGIN_(?:ROOT|DATA|OPTION_\w+)|\w+_PROJECT_DIR)\})"


def read_hooks(root: Path, sources: Sequence[Any], agent: str) -> tuple[list[Hook], list[Omission]]:
    """Read `sources`, each a path in the plugin or an inline table. A bad hook costs only itself.

    `agent` is "claude-code", "codex", "cursor", "copilot" or "gemini".
    """
    found: list[Hook] = []
    left_out = []
    for source in sources:
        try:
            events = _events(root, source)
        except DshError as error:
            left_out.append(Omission("some hooks", error.message, type(error) is not Unsupported))
            continue
        for name, items in events.items():
            for handler in _handlers(items):
                try:
                    hook = _hook(root, name, handler, agent)
                    if len(found) == MAX_HOOKS:
                        raise DshError(f"a plugin may have {MAX_HOOKS} hooks")
                except DshError as error:
                    is_fault = not isinstance(error, Unsupported)
                    left_out.append(Omission(f"a hook on {name}", error.message, is_fault))
                else:
                    found += [] if hook in found else [hook]  # a manifest may name the usual file
    return found, list(dict.fromkeys(left_out))


def hook_words(hooks: Iterable[Hook]) -> list[str]:
    """Return the words of the hooks' commands, among which are the files that they run."""
    return [word for hook in hooks for word in re.findall(r"[^\s\"';&|()<>]+", hook["command"])]


def by_name(hooks: Iterable[Hook]) -> dict[str, Hook]:
    """Name each hook after its event: `Stop`, `Stop-2`. Consent shows a named entry on one line."""
    named: dict[str, Hook] = {}
    for hook in hooks:
        earlier = sum(each["event"] == hook["event"] for each in named.values())
        named[f"{hook['event']}-{earlier + 1}" if earlier else hook["event"]] = hook
    return named


def _events(root: Path, source: object) -> Mapping[str, Any]:
    document = read_object(root, source) if isinstance(source, str) else source
    table = document.get("hooks", document) if isinstance(document, dict) else None
    if not isinstance(document, dict) or not (isinstance(table, dict) or table == []):
        where = f"`hooks` in {source}" if isinstance(source, str) else "`hooks`"
        raise DshError(f"{where} must be an object with a list of hooks for each event")
    if document.get("disableAllHooks") is True:
        raise Unsupported("the plugin has them disabled")
    about = ("$schema", "description", "version", "disableAllHooks")
    return {name: items for name, items in dict(table).items() if name not in about}


def _handlers(items: object) -> Iterator[object]:
    """Yield an event's handlers. Some agents put them in groups, which share a matcher."""
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict) and isinstance(item.get("hooks"), list):
            shared = {"matcher": item.get("matcher")}
            yield from (shared | each if isinstance(each, dict) else each for each in item["hooks"])
        else:
            yield item


def _hook(root: Path, name: str, handler: object, agent: str) -> Hook:
    native = NATIVE_EVENTS.get(agent, {})
    if name.lower() == "permissionrequest":
        raise Unsupported("only the user answers a request for approval")
    if name not in native and name not in EVENTS:
        raise Unsupported(f"dsh has no such event{did_you_mean(name, [*native, *EVENTS])}")
    if not isinstance(handler, dict):
        raise DshError("it is not an object")
    given = {key: value for key, value in handler.items() if value is not None}
    if (kind := given.get("type", "command")) != "command":
        raise Unsupported(f"its type is {str(kind)[:40]!r}, and dsh runs only commands")
    event = native.get(name, name)
    if "if" in given and event not in TOOL_EVENTS:
        raise Unsupported("it has an `if`, which only a tool's call can meet")
    hook = {
        "event": event,
        "matcher": _matcher(given.get("matcher", ""), is_whole=agent == "copilot"),
        "condition": _condition(given.get("if", "")),
        "command": _command(root, given, agent),
        "timeoutSeconds": _timeout(given, agent),
        "background": given.get("async") is True or given.get("asyncRewake") is True,
        "failClosed": given.get("failClosed") is True,
        "maxContinuations": _loop_limit(handler) if agent == "cursor" and "Stop" in event else 0,
        "agent": agent if agent != "claude-code" else "",
        "nativeEvent": name if name in native else "",
    }
    return {key: value for key, value in hook.items() if value}


def _matcher(matcher: Any, is_whole: bool) -> str:
    if not is_text(matcher):
        raise DshError("its `matcher` must be a string")
    if matcher in ("", "*"):
        return ""
    pattern = re.sub(r"\(\?<(?=\w)", "(?P<", matcher)  # JavaScript's spelling of a named group
    pattern = f"^(?:{pattern})$" if is_whole else pattern
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise DshError(f"its `matcher` is not a regular expression: {error}") from None
    return pattern


def _condition(rule: Any) -> str:
    if not (is_text(rule) and re.fullmatch(r"(?s)([\w*-]+(\(.*\))?)?", rule)):
        raise DshError("its `if` must be one rule, such as `Bash(git push *)`")
    return str(rule)


def _command(root: Path, handler: Mapping[str, Any], agent: str) -> str:
    """Return one command for bash, with the handler's arguments, variables and directory."""
    command: str = handler.get("bash") or handler.get("command", "")
    if handler.get("shell") == "powershell" or (not command and "powershell" in handler):
        raise Unsupported("it is written for PowerShell")
    if not (is_text(command) and command.strip()):
        raise DshError("it has no `command`")
    args, env, cwd = handler.get("args", []), handler.get("env", {}), handler.get("cwd", ".")
    if not (is_list(args) and is_table(env) and is_text(cwd)):
        raise DshError("its `args`, `env` and `cwd` must hold only strings")
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):
        raise DshError("its `env` has a name that no variable can have")
    words = [_with_variables(each, agent) for each in (command, *args)]
    line = " ".join(map(_literal, words)) if "args" in handler else words[0]
    steps = [f"export {name}={_quoted(value, agent)}" for name, value in env.items()]
    if cwd not in ("", ".", "./"):
        steps.append(f"cd {_quoted(cwd, agent)} || exit 127")
    return "; ".join([*steps, line if agent == "claude-code" else _from_root(root, line)])


def _with_variables(text: str, agent: str) -> str:
    """Turn an agent's placeholders into the variables that dsh-hooks sets."""
    for placeholder, variable in _GEMINI_PLACEHOLDERS.items() if agent == "gemini" else ():
        text = text.replace(placeholder, variable)
    return re.sub(
        r"\$\{user_config\.([\w-]+)\}",
        lambda found: f"${{CLAUDE_PLUGIN_OPTION_{found[1].upper().replace('-', '_')}}}",
        text,
    )


def _literal(word: str) -> str:
    """Quote an argument, so that the shell expands only the variables that dsh-hooks sets."""
    parts = filter(None, re.split(_SUPPLIED, word))
    return (
        "".join(f'"{x}"' if re.fullmatch(_SUPPLIED, x) else shlex.quote(x) for x in parts) or "''"
    )


def _quoted(value: str, agent: str) -> str:
    """Quote a value, in which the shell expands every variable."""
    return '"' + re.sub(r'["`\\]|\$(?=\()', r"\\\g<0>", _with_variables(value, agent)) + '"'


def _from_root(root: Path, line: str) -> str:
    """Root a script that is named from the plugin, as in `node ./hooks/x.js`.

    The hook runs in the workspace, where the model could put another script at that path.
    """
    start = re.match(r"""\s*(?:[\w.-]+ +)*?(["']?)([\w.@-]+(?:/[\w.@-]+)+)\1(?!\S)""", line)
    if not (start and is_inside(root, start[2]) and os.path.isfile(root / start[2])):
        return line
    script = f'"${{PLUGIN_ROOT}}/{start[2].removeprefix("./")}"'
    return line[: start.start(1)] + script + line[start.end() :]


def _timeout(handler: Mapping[str, Any], agent: str) -> float:
    value: float = handler.get("timeoutSec", handler.get("timeout", 0))
    if type(value) not in (int, float) or not 0 <= value < 1e9:
        raise DshError("its `timeout` must be a number, and not negative")
    return value / 1000 if agent == "gemini" else value


def _loop_limit(handler: Mapping[str, Any]) -> int:
    """Return Cursor's limit on follow-ups, or 0 if only dsh's own limit applies."""
    limit = handler.get("loop_limit", 5)
    if limit is not None and not (type(limit) is int and limit >= 0):
        raise DshError("its `loop_limit` must be a whole number, or null")
    return limit or 0
