"""Match tool names, as dsh or Claude Code spells them, to dsh's tools."""

import hashlib
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

_OURS = {
    "agent": ["subagent"],
    "task": ["subagent"],
    "bash": ["bash", "job_output", "job_kill", "job_list"],
    "bashoutput": ["job_output"],
    "taskoutput": ["job_output"],
    "killshell": ["job_kill"],
    "taskstop": ["job_kill"],
    "ls": ["glob"],
    "multiedit": ["edit"],
    "todowrite": ["todo_write"],
}
# A server's or a tool's name that dsh had to change ends in a hash.
_SERVER_HASH, _TOOL_HASH = r"-[0-9a-f]{6}\Z", r"_[0-9a-f]{8}\Z"
_SERVER_STEM, _TOOL_STEM = 25, 55


def tools_named(name: str, tools: Collection[str]) -> list[str]:
    """Return the tools that a name means. `*` is a wildcard; `mcp__SERVER` means all its tools."""
    pattern = name.lower()
    found = [x for x in tools if x in _OURS.get(pattern, ()) or fnmatchcase(x.lower(), pattern)]
    if not pattern.startswith("mcp__"):
        return found
    server, _, wanted = name[len("mcp__") :].partition("__")
    for tool in (each for each in tools if each.startswith("mcp__") and each not in found):
        _, ours, *rest = tool.split("__", 2)
        if rest and _is_server(server, ours) and _is_tool(f"mcp__{ours}__{wanted or '*'}", tool):
            found.append(tool)
    return found


def _is_server(written: str, ours: str) -> bool:
    """Whether two names mean one server. Claude Code's `plugin_PLUGIN_SERVER` is
    `PLUGIN_SERVER`."""
    if fnmatchcase(ours.lower(), written.lower()):
        return True
    if (joined := written.removeprefix("plugin_")) == written:
        return False
    stem = re.sub(_SERVER_HASH, "", ours)
    if any(fnmatchcase(_plain(each), _plain(joined)) for each in (ours, stem)):
        return True
    digest = hashlib.sha256(joined.encode(errors="replace")).hexdigest()[:6]
    return ours.lower() == f"{_plain(joined)[:_SERVER_STEM].rstrip('-')}-{digest}"


def _is_tool(written: str, ours: str) -> bool:
    if any(fnmatchcase(x.lower(), written.lower()) for x in (ours, re.sub(_TOOL_HASH, "", ours))):
        return True
    digest = hashlib.sha256(written.encode(errors="replace")).hexdigest()[:8]
    return ours == f"{written[:_TOOL_STEM]}_{digest}"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9*]+", "-", name.lower())
