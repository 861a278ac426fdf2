"""Write a plugin's skills, commands, subagents and rules as another agent reads them.

That agent would act on a text with the user's full rights. So front matter is written anew from a
list of harmless keys, and a command in the text becomes a request, which its model must make.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.tools.foreign import foreign_names, tools_named
from dsh.plugin_manager.deploy.agents import Agent
from dsh.plugin_manager.deploy.parts import Folder, Text
from dsh.profiles.deployed import DIRECTORY

MARK = "dsh sync wrote this"

IGNORE_ALL = f"# {MARK} folder, so git leaves it out.\n*\n".encode()

_TEXT_KEYS = ("when_to_use", "argument-hint", "context", "agent", "model", "effort", "license")
_FLAG_KEYS = ("disable-model-invocation", "user-invocable")
_LIST_KEYS = ("arguments", "paths", "disallowed-tools")

_SUBAGENT_KEYS = ("model", "effort", "color")

_TOOLS = ("bash", "read", "write", "edit", "glob", "grep", "todo_write")

# An agent obeys these wherever it comes across them, so they get another name in a plugin's copy.
_OBEYED = re.compile(
    r"(?i)(?<![^/])(?=(\.(claude|codex|cursor|gemini|agents|\w+-plugin|mcp\.json|git\w*)"
    r"|(claude|agents|gemini)(\.\w+)?\.md|openai\.yaml)(/|$))"
)

# Jest and Vitest look in hidden folders too, and would run a plugin's tests with the project's.
_TESTS = re.compile(r"(^|/)__tests__/|\.(test|spec)\.[cm]?[jt]sx?$")

_CODEX_POLICY = "agents/openai.yaml"

_ROOT = r"\$\{(?:(?:CLAUDE_|CURSOR_|COPILOT_)?PLUGIN_ROOT|extensionPath)\}|\$CLAUDE_PLUGIN_ROOT\b"

# These start with a literal, and put their lookbehind after it, which makes searches much faster.
_UPWARDS = r"\.(?<![\w./}-]\.)(?:/\.)?\./[\w./@+-]*[\w/]"
_BANG = r"!(?<![^\s\ufeff]!)"


class Link(NamedTuple):
    target: str


Content = bytes | Path | Link
"""A file's bytes, the file to copy, or a link."""


def copy_of(folder: Folder) -> dict[str, Content]:
    """Return the plugin's own files, where its deployed texts find them."""
    homes = tuple(x.path[: x.path.rfind("/") + 1] for x in folder.texts if x.kind == "skill")
    paths = (path for path in folder.files if path.startswith(homes) or not _TESTS.search(path))
    return {_copied(folder, path): folder.files[path] for path in paths}


def _copied(folder: Folder, path: str) -> str:
    return posixpath.normpath(f"{DIRECTORY}/{folder.name}/{_OBEYED.sub('_', path)}")


def place_for(text: Text, agent: Agent) -> tuple[str, str]:
    """Return the directory that takes a text, and its file's suffix. A skill is a folder, with no
    suffix. The directory is empty if the agent cannot take the text."""
    if text.kind == "subagent":
        return agent.subagents, ".toml" if agent.name == "codex" else ".md"
    if text.kind == "rule" and (text.rule.always or text.rule.globs):
        return agent.rules, ".mdc" if agent.name == "cursor" else ".md"
    if text.kind == "command" and agent.commands:
        return agent.commands, ".md"
    return agent.skills, ""


class Writer(NamedTuple):
    folder: Folder
    text: Text
    name: str
    names: Mapping[str, str]
    """The deployed name of each of the plugin's texts, by the name that the plugin gives it."""

    def files(self, agent: Agent, path: str) -> dict[str, Content]:
        """Return the files that make up the text at `path`: a skill's folder, or one file."""
        if not place_for(self.text, agent)[1]:
            return {f"{path}/{name}": each for name, each in self._skill(path)}
        body = self._body(posixpath.dirname(path))
        mark = f"{MARK} file from the plugin {self.folder.name}."
        if self.text.kind == "subagent":
            fields = self._subagent(agent)
        else:
            fields = self._rule(agent) if self.text.kind == "rule" else self._skill_fields()
        if path.endswith(".toml"):
            import tomli_w

            table = tomli_w.dumps(fields | {"developer_instructions": body}, multiline_strings=True)
            return {path: f"# {mark}\n{table}".encode()}
        return {path: _markdown(fields, f"{body}\n\n<!-- {mark} -->")}

    def _skill(self, path: str) -> Iterator[tuple[str, Content]]:
        """A skill's other files are links into the plugin's copy, so a script finds `../lib`."""
        yield ".gitignore", IGNORE_ALL
        home = posixpath.dirname(self.text.path)
        prefix, is_skill = f"{home}/" if home else "", self.text.kind == "skill"
        own = [
            x.removeprefix(prefix) for x in self.folder.files if is_skill and x.startswith(prefix)
        ]
        own = [x for x in own if x.lower() != "skill.md" and not _OBEYED.search(x)]
        # Codex would take a skill below this one for another.
        nested = {x.partition("/")[0] for x in own if x.lower().endswith("/skill.md")}
        children = sorted({each.partition("/")[0] for each in own} - nested)
        has_scripts = any(self.folder.files[prefix + x].stat().st_mode & 0o100 for x in own)
        fields = {"name": self.name} | self._skill_fields()
        yield "SKILL.md", _markdown(fields, self._body(path, bool(has_scripts or nested)))
        for child in children:
            yield child, Link(posixpath.relpath(_copied(self.folder, prefix + child), path))
        policy = self.folder.files.get(prefix + _CODEX_POLICY) if is_skill else None
        is_manual = fields.get("disable-model-invocation") or (
            policy and re.search(rb"allow_implicit_invocation: *false", policy.read_bytes())
        )
        if is_manual and "agents" not in children:
            yield _CODEX_POLICY, b"policy:\n  allow_implicit_invocation: false\n"

    def _skill_fields(self) -> dict[str, Any]:
        file, rule = self.text.file, self.text.rule
        fields: dict[str, Any] = {"description": (rule.description or file.description)[:1024]}
        fields |= {key: self._renamed(file.fields[key]) for key in _TEXT_KEYS if key in file.fields}
        fields |= {key: file.flag(key) for key in _FLAG_KEYS if key in file.fields}
        return fields | {key: file.listed(key) for key in _LIST_KEYS if key in file.fields}

    def _rule(self, agent: Agent) -> dict[str, Any]:
        rule = self.text.rule
        if agent.name == "cursor":
            return {"alwaysApply": True} if rule.always else {"globs": _Bare(",".join(rule.globs))}
        # In Claude Code, a glob with no slash fits only at the top.
        globs = [each if "/" in each else f"**/{each}" for each in rule.globs]
        return {} if rule.always else {"paths": globs}

    def _subagent(self, agent: Agent) -> dict[str, Any]:
        file, source = self.text.file, self.folder.config.get("agent") or "claude-code"
        fields: dict[str, Any] = {"name": self.name, "description": file.description}
        if agent.name == source == "claude-code":
            fields |= {key: file.fields[key] for key in _SUBAGENT_KEYS if key in file.fields}
            lists = (key for key in ("tools", "disallowedTools", "skills") if file.listed(key))
            return fields | {key: [*map(self._renamed, file.listed(key))] for key in lists}

        def named(key: str) -> set[str]:
            names = re.findall(
                r"[\w*@][\w*.:/-]*", re.sub(r"\(.*?\)", "", file.fields.get(key, ""))
            )
            return {tool for name in names for tool in tools_named(name, _TOOLS, source)}

        tools = (named("tools") if file.listed("tools") else {*_TOOLS}) - named("disallowedTools")
        tools -= {"write", "edit"} if file.flag("readonly") else set()
        if agent.name in ("claude-code", "gemini"):
            theirs = [foreign_names(agent.name, each)[0] for each in _TOOLS if each in tools]
            is_limited = file.listed("tools") or tools != {*_TOOLS}
            return fields | ({"tools": theirs} if is_limited else {})
        if tools & {"write", "edit"}:
            return fields
        return fields | (
            {"sandbox_mode": "read-only"} if agent.name == "codex" else {"readonly": True}
        )

    def _renamed(self, text: str) -> str:
        """Outside a plugin, its texts and servers go by other names."""
        if self.folder.name not in text:
            return text
        plugin = re.escape(self.folder.name)
        text = re.sub(rf"\b{plugin}:([\w-]+)", lambda x: self.names.get(x[1], x[0]), text)
        return re.sub(rf"\bmcp__plugin_(?={plugin}_)", "mcp__", text)

    def _body(self, directory: str, needs_home: bool = False) -> str:
        """Return the text, to lie in `directory`, with each path leading to the plugin's copy."""
        folder, home = self.folder, posixpath.dirname(self.text.path)
        root, own = _copied(folder, ""), _copied(folder, home)

        def upwards(found: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(home, found[0]))
            if not any(x == target or x.startswith(f"{target}/") for x in folder.files):
                return found[0]
            return posixpath.relpath(_copied(folder, target), directory) + "/" * (
                found[0][-1] == "/"
            )

        body = re.sub(_UPWARDS, upwards, self._renamed(self.text.file.body))
        body, paths = re.subn(_ROOT, root, body)
        body, more = re.subn(r"\$\{CLAUDE_SKILL_DIR\}", lambda _: own, body)
        body = re.sub(r"\$\{(CLAUDE_)?PLUGIN_DATA\}", f"{root}.data", body)
        body = re.sub(r"\$\{user_config\.([\w-]+)\}", lambda x: self._option(x[1]), body)
        if self.text.path.endswith(".toml"):
            body = re.sub(r"!\{(.*?)\}(?!\})", r"!`\1`", body.replace("{{args}}", "$ARGUMENTS"))
        body = re.sub(
            r"(?m)^([ \t]*)```!\s*", r"\1Run this, and use its output:\n\1```sh\n\1", body
        )
        body = re.sub(rf"{_BANG}(`[^`]+`)", r"(run \1 and use its output here)", body)
        body = re.sub(rf"!(?<=```!)|{_BANG}(?=`)", lambda x: " ! ", body)  # any odd rest
        if paths or more or needs_home:
            body = (
                f"This {self.text.kind}'s files are in `{own}`; name its scripts by that path. "
                "Paths that begin with `.dsh/` start at the project's root, where dsh.toml is."
                f"\n\n{body}"
            )
        return body

    def _option(self, key: str) -> str:
        option = self.folder.config.get("options", {}).get(key, {})
        if not (variable := option.get("variable")):
            return f"[the option {key}, which you are not shown]"
        return f"${{{variable}:-{option['default']}}}" if option.get("default") else f"${variable}"


class _Bare(str):
    """A value that takes no quotes. Cursor does not read a rule's `globs` as YAML."""


def _markdown(fields: Mapping[str, Any], body: str) -> bytes:
    """Each value is on one line, so that no parser, however lenient, finds another key in it."""

    def scalar(value: Any) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        line = " ".join(value.split())
        is_word = line.lower() in ("true", "false", "null", "yes", "no", "on", "off")
        is_plain = re.fullmatch(r"[A-Za-z][\w ,.()/'-]*", line) and not is_word
        quoted = json.dumps(line, ensure_ascii=not line.isprintable())
        return line if is_plain or isinstance(value, _Bare) else quoted

    # Claude Code ends front matter at the first three hyphens, wherever they are.
    lines = (re.sub("-{3,}", "--", f"{key}: {scalar(value)}\n") for key, value in fields.items())
    head = "".join(lines) or "# always\n"  # or a body that begins with `---` would be front matter
    return f"---\n{head}---\n{body}\n".encode()
