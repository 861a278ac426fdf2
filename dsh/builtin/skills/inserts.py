"""Run the shell commands that a text marks with `!`, and read the files that it marks with `@`.

Each is a call through the gates. The model gets the result that its own call would have had, so
after a denial or a failure it can ask for what the command lacked.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsh import ToolResult
from dsh.builtin.shared.mentions import CODE_OR_MENTION, Call, read_mentioned, unquoted
from dsh.builtin.skills.placeholders import Template
from dsh.builtin.skills.shell import Command

MAX_CALLS = 50

_MARKED = re.compile(
    r"""^[ \t]*```!\s*(?P<block>.*?)\s*```
        | ^[ \t]*(?P<fence>`{3,})(?:markdown|md)\n.*?^[ \t]*(?P=fence)  # an example of a command
        | (?<!\S)!`(?P<line>[^`\n]+)`
        | """
    + CODE_OR_MENTION,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_OWN_SCRIPT = re.compile(r"\$\{?CLAUDE_(PLUGIN_ROOT|SKILL_DIR)")


class _Insert(NamedTuple):
    start: int
    end: int
    inside: tuple[int, int]
    """The span of the command or the path."""
    is_command: bool


class Inserts:
    def __init__(
        self,
        template: Template,
        call: Call,
        title: str,
        directories: Sequence[str],
        session_id: str,
    ) -> None:
        """A relative path starts at the first of `directories` that has it."""
        self._template, self._make_call, self._title = template, call, title
        self._directories, self._session_id = directories, session_id
        self._calls = 0

    async def text(self) -> str:
        """Return the text with each output in its command's place, and then the files."""
        template, parts, files, start = self._template, [], {}, 0
        is_gemini = template.style == "braces"
        for insert in _braced(template.text) if is_gemini else _marked(template):
            if insert.is_command:
                inserted = await self._run(template.text[slice(*insert.inside)])
            elif is_gemini:
                named = template.filled(*insert.inside).strip()
                inserted = await self._read(self._found(named) or named, with_files=True)
            else:
                # Most words after an @ are handles and packages, and name no file.
                path = self._found(unquoted(template.filled(*insert.inside)))
                if path and path not in files:
                    files[path] = await self._read(path, with_files=False)
                continue
            parts += [template.filled(start, insert.start), inserted]
            start = insert.end
        text = "".join([*parts, template.filled(start), template.ending()])
        return "\n\n".join([text, *files.values()])

    async def _run(self, code: str) -> str:
        command = Command(self._template).filled(code.strip())
        if self._session_id and _OWN_SCRIPT.search(code):
            # A script leaves this for its plugin's hooks, which then act in no other session.
            command = f"export CLAUDE_CODE_SESSION_ID={self._session_id}; {command}"
        result = await self._call("bash", {"command": command, "description": f"For {self._title}"})
        value = result.value if isinstance(result.value, Mapping) else {}
        if result.is_error or value.get("exitCode", 0) != 0:
            return f"[this command failed: {command}]\n{result.text}"
        return "" if result.text == "(no output)" else result.text

    async def _read(self, path: str, with_files: bool) -> str:
        heading, result = await read_mentioned(self._call, path, self._directories[0])
        value = result.value if isinstance(result.value, Mapping) else {}
        parts = [f"{heading}\n{'(an image: use `read`)' if 'image' in value else result.text}"]
        for each in value.get("paths", ()) if with_files else ():
            if self._calls < MAX_CALLS:
                parts.append(await self._read(os.path.join(self._directories[0], each), False))
        return "\n\n".join(parts)

    def _found(self, named: str) -> str | None:
        paths = (os.path.join(each, os.path.expanduser(named)) for each in self._directories)
        return next(map(os.path.normpath, filter(os.path.exists, paths)), None) if named else None

    async def _call(self, tool: str, args: Mapping[str, Any]) -> ToolResult:
        self._calls += 1
        if self._calls > MAX_CALLS:
            return ToolResult.failed("", tool, "TOOL_ERROR", f"a text may make {MAX_CALLS} calls")
        return await self._make_call(tool, args)


def _marked(template: Template) -> Iterator[_Insert]:
    for match in _MARKED.finditer(template.text):
        if group := next((each for each in ("block", "line") if match[each]), None):
            yield _Insert(*match.span(), match.span(group), True)
        elif match["path"] and match["path"].strip("/~") and not template.is_code(match.start()):
            yield _Insert(*match.span(), match.span("path"), False)


def _braced(text: str) -> Iterator[_Insert]:
    """Find Gemini's `!{COMMAND}` and `@{PATH}`, in which braces nest."""
    start = depth = 0
    for match in re.finditer(r"[!@]?\{|\}", text):
        if depth == 0 and len(match[0]) == 2:
            start, depth = match.start(), 1
        elif depth:
            depth += -1 if match[0] == "}" else 1
            if depth == 0:
                yield _Insert(start, match.end(), (start + 2, match.start()), text[start] == "!")
