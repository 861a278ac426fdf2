"""Enforce the project's `deny` and `ask` rules on calls and paths, in every mode."""

import json
import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from dsh import Ask, Host, ToolCall, foreign_arguments, tools_named
from dsh.builtin.sandbox.permissions.claude_settings import (
    PathPattern,
    Rule,
    read_settings,
    settings_files,
)
from dsh.builtin.sandbox.permissions.shell import every_command
from dsh.builtin.sandbox.protected.walk import Listing, Walker
from dsh.builtin.shared.gitignore import translate
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.shared.paths import MAX_PATHS, at_most, holds_home, within

_ALSO = {"read": "grep", "edit": "write"}
# `Bash(ls:*)` is a command and `Agent(kit:critic)` a kind, so their parameters must be listed.
_PARAMETERS = {
    "bash": "command description run_in_background dangerouslyDisableSandbox",
    "subagent": "description prompt model isolation mode name run_in_background",
    "skill": "args",
}
# At most one of these is offered at a time, but a rule holds for each when it is.
_PLAN_TOOLS = ("enter_plan_mode", "exit_plan_mode")
_PRINTING_FILES = ("cat", "head", "tail", "sed", "less", "more", "nl", "base64", "strings")


class ProjectRules:
    def __init__(self, workspace: Path, walker: Walker, opened: Callable[[], list[Path]]) -> None:
        """`opened` returns the paths of `allowRead`, with which the user overrides a rule."""
        self._workspace, self._opened = workspace, opened
        self._walkers = {workspace: walker}
        self._stamps: dict[Path, object] = dict.fromkeys(settings_files(workspace))
        self._rules: list[Rule] = []
        self._unenforced: dict[Path, list[str]] = {}
        self._faults: dict[Path, str] = {}
        self._warnings = Warnings()
        self._matches: weakref.WeakKeyDictionary[Listing, dict[PathPattern, list[str]]]
        self._matches = weakref.WeakKeyDictionary()

    def rules(self) -> list[Rule]:
        """Return the rules, `deny` before `ask`.

        A new rule applies at once. A removed rule applies until dsh ends, since an unconfined
        command could have removed it.
        """
        for file, known in self._stamps.items():
            # Most are missing, which `access` tells without the cost of an exception.
            info = file.stat() if os.access(file, os.F_OK) and os.path.isfile(file) else None
            if known != (stamp := info and (info.st_ino, info.st_ctime_ns, info.st_size)):
                self._stamps[file] = stamp
                self._faults.pop(file, None)
                try:
                    new, unenforced = read_settings(file, self._workspace) if info else ([], [])
                except (OSError, ValueError) as error:
                    self._faults[file] = f"the rules in {file} cannot be read: {error}"
                    continue
                self._unenforced[file] = unenforced
                self._rules = sorted(dict.fromkeys([*self._rules, *new]), key=lambda x: x.asks)
        return self._rules

    def files(self) -> list[Path]:
        return list(dict.fromkeys(rule.file for rule in self.rules()))

    def guard(self, call: ToolCall) -> str | Ask | None:
        """Enforce every rule except those on a file tool's path."""
        rules = self.rules()
        for fault in self._faults.values():
            return f"{fault}; no tool runs until the user has corrected that file"
        rule = next((each for each in rules if self._forbids(each, call)), None)
        return rule and (Ask(rule.reason) if rule.asks else rule.reason)

    def rule_for_path(self, path: Path, writes: bool) -> Rule | None:
        rules = (rule for rule in self.rules() if writes or rule.hides)
        return next((rule for rule in rules if self._covers(rule, path)), None)

    def rule_for_host(self, host: Host) -> Rule | None:
        return next((x for x in self.rules() if _fits(_domain(x), host.name)), None)

    def without_denied(self, call: ToolCall, root: Path, value: Any) -> Any:
        """Filter a `glob` or `grep` result. Rules that cover `root` were applied to the call."""
        rules = [rule for rule in self.rules() if rule.hides and not self._covers(rule, root)]

        def is_shown(find: Any) -> bool:
            path = call.workspace / (find if isinstance(find, str) else find["path"])
            return not any(self._covers(rule, path) for rule in rules)

        lists = [key for key in ("paths", "matches") if rules and key in value]
        return {**value, **{key: list(filter(is_shown, value[key])) for key in lists}}

    def paths(self, hidden: bool) -> list[Path]:
        """Return the existing paths that the rules hide or, unless `hidden`, make read-only."""
        patterns = {x: None for rule in self.rules() if rule.hides == hidden for x in rule.patterns}
        matched = {
            Path(os.path.realpath(path))
            for pattern, path in self._matched(list(patterns))
            if os.path.isdir(path) or (os.path.isfile(path) and not pattern.directories_only)
        }
        return sorted(matched and matched - {Path("/"), *self._opened()})

    def for_sandbox(self, hidden: bool) -> list[Path]:
        found = {*self.paths(hidden)}
        # A rule that hides packages is meant to save tokens, and a project's tests need the
        # packages.
        if packages := {path for path in found if hidden and _holds_packages(path)}:
            self._warnings.once(
                "commands can read installed packages, whatever the project's rules say"
            )
            found -= packages
        paths = sorted(str(path) for path in found if found.isdisjoint(path.parents))
        if len(paths) > MAX_PATHS:
            self._warnings.once(
                f"the project's rules match over {MAX_PATHS} paths, so commands are kept from "
                "the whole directories where those are most crowded",
                "name directories in the rules, rather than the files in them",
            )
        return list(map(Path, at_most(MAX_PATHS, paths)))

    def prompt(self) -> str:
        """List the rules for the model, which might otherwise recreate a hidden directory."""
        if not (texts := ", ".join(dict.fromkeys(x.text for x in self.rules() if not x.asks))):
            return ""
        return (
            f"\nThe project forbids: {texts[:1000]}. To commands, a path that may not be read "
            "can look empty or deleted; leave it so."
        )

    def report(self, schemas: Callable[[], Sequence[Mapping[str, Any]]]) -> None:
        """Warn once of each rule that is not fully enforced for the tools in `schemas()`."""
        rules = self.rules()
        for fault in self._faults.values():
            self._warnings.once(fault, "correct it; no tool runs until then")
        offered = schemas() if rules else ()
        tools = {each["name"]: each["parameters"].get("properties", {}) for each in offered}
        tools = {name: {} for name in _PLAN_TOOLS} | tools
        for file, unenforced in self._unenforced.items():
            own = (
                (rule.text, self._why_unenforced(rule, tools))
                for rule in rules
                if rule.file == file
            )
            if named := [*unenforced, *(f"{text} ({why})" for text, why in own if why)]:
                self._warnings.once(f"dsh cannot hold these rules of {file}: {', '.join(named)}")

    def _why_unenforced(self, rule: Rule, tools: Mapping[str, Any]) -> str | None:
        if rule.patterns:
            is_vast = any(
                "**" in x.glob and holds_home(Path(f"{x.anchor}/")) for x in rule.patterns
            )
            return "for commands, it holds only in the workspace" if is_vast else None
        if not (named := tools_named(rule.tool, tools)):
            return "there is no such tool"
        if _domain(rule):
            return None
        name, _ = _parameter(rule, named[0])
        if not rule.specifier or (not name and named[0] in _PARAMETERS):
            return None
        is_known = any(name in tools[each] for each in named) and name != "command"
        return None if is_known else "dsh does not know that specifier"

    def _forbids(self, rule: Rule, call: ToolCall) -> bool:
        command = str(call.args.get("command", "")) if call.name == "bash" else ""
        if rule.patterns:  # the sandbox enforces paths, but an unconfined `cat` is easy to spot
            here = call.workspace / os.path.expanduser(str(call.args.get("workdir", "")))
            printed = (x for words in every_command(command) for x in _printed(words, here))
            return rule.hides and any(self._covers(rule, path) for path in printed)
        if not tools_named(rule.tool, [call.name]) and _ALSO.get(rule.tool.lower()) != call.name:
            return False
        if not rule.specifier:
            return True
        if domain := _domain(rule):  # a user's own `web_fetch` may never call `rule_for_host`
            url = re.match(r"\s*\w+://(?:[^/?#]*@)?([^/?#]*)", str(call.args.get("url", "")))
            return bool(url and not rule.asks and _fits(domain, _host_name(url[1])))
        if rule.tool.lower() == "bash" and not command:  # a tool for its jobs
            return False
        name, wanted = _parameter(rule, call.name)
        if name:
            given = call.args.get(name)
            text = given if isinstance(given, str) else json.dumps(given)
            return given is not None and _fits(wanted, text)
        if command:
            texts = [command.strip(), *map(" ".join, every_command(command))]
            unquoted = re.sub(r"[\"']", "", rule.specifier)
            return any(_starts(x, text) for x in (rule.specifier, unquoted) for text in texts)
        if call.name not in ("subagent", "skill"):
            return False
        chosen = call.args.get("kind") or call.args.get("name") or "general-purpose"
        # Match with or without the plugin's prefix, and match a skill whatever its arguments.
        wanted = re.sub(r"( .*|:\*)$", "", rule.specifier).lower()
        names = [(given := str(chosen).strip().lstrip("/").lower()), given.rpartition(":")[2]]
        is_bare = ":" not in given and wanted.endswith(f":{given}")
        return is_bare or any(_fits(wanted, x) or x.startswith(f"{wanted}:") for x in names)

    def _covers(self, rule: Rule, path: Path) -> bool:
        if not (steps := [x for pattern in rule.patterns if (x := pattern.covering(path))]):
            return False
        real = Path(os.path.realpath(path))
        opened = [each for each in self._opened() if rule.hides and within(real, each)]
        return not all(any(within(x, step.resolve()) for x in opened) for step in steps)

    def _matched(self, patterns: Sequence[PathPattern]) -> Iterator[tuple[PathPattern, str]]:
        deep: dict[Path, list[PathPattern]] = {}
        for pattern in patterns:
            paths = [pattern.anchor]
            for segment in (each for each in pattern.glob.split("/") if each != "**"):
                fits = re.compile(translate(segment), pattern.regex.flags).fullmatch
                paths = [f"{x}/{name}" for x in paths for name in filter(fits, _names(x))]
            yield from ((pattern, path) for path in paths if pattern.fits(path))
            if "**" in pattern.glob:
                top = Path(f"{pattern.anchor}/")
                is_own = within(top, self._workspace) or holds_home(top)
                deep.setdefault(self._workspace if is_own else top, []).append(pattern)
        for top, own in deep.items():
            for listing in self._walkers.setdefault(top, Walker(top)).own_directories():
                # A listing lasts until its directory changes.
                known = self._matches.setdefault(listing, {})
                if new := [each for each in own if each not in known]:
                    paths = [f"{listing.path}/{name}" for name in _names(listing.path)]
                    known |= {each: list(filter(each.fits, paths)) for each in new}
                yield from ((each, path) for each in own for path in known[each])


def _parameter(rule: Rule, tool: str) -> tuple[str, str]:
    """Return the name and the value in `Tool(name:value)`, or two empty strings."""
    name, colon, value = (each.strip() for each in rule.specifier.partition(":"))
    if not colon or (tool in _PARAMETERS and name not in _PARAMETERS[tool].split()):
        return "", ""
    ours = {theirs: x for x, theirs in foreign_arguments("claude-code", tool).items()}
    return ours.get(name, name), value


def _domain(rule: Rule) -> str:
    """Return the pattern in `WebFetch(domain:PATTERN)`, or "" for any other rule."""
    name, _, pattern = rule.specifier.partition(":")
    is_ours = name.strip() == "domain" and tools_named(rule.tool, ["web_fetch"])
    return _host_name(pattern.strip()) if is_ours else ""


def _host_name(text: str) -> str:
    """Spell a host as `Host` does, without its port."""
    try:
        return Host.parse(text.encode("idna").decode()).name
    except ValueError:  # a wildcard in the middle
        return text.lower().removesuffix(".")


def _holds_packages(path: Path) -> bool:
    return path.name == "node_modules" or os.path.isfile(path / "pyvenv.cfg")


def _printed(words: Sequence[str], here: Path) -> Iterator[Path]:
    paths = (here / os.path.expanduser(x) for x in words[1:] if words[0] in _PRINTING_FILES)
    return filter(os.path.isfile, paths)


def _starts(pattern: str, command: str) -> bool:
    """Whether a command matches a pattern. `ls *` and `ls:*` match a bare `ls` too."""
    start = re.sub(r"[ :]\*$", "", pattern)
    return _fits(start, command) or (start != pattern and _fits(f"{start} *", command))


def _fits(pattern: str, text: str) -> bool:
    """Whether a text matches a pattern in which only `*` is a wildcard."""
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))


def _names(directory: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(directory or "/")
    return []
