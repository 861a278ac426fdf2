"""`tool-grep`: find lines by regular expression."""

from collections.abc import Mapping
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolOutput, define_tool
from dsh.builtin.files.search import PATH, Config, listing, search

inject = ["permissions", "tools"]

MAX_MATCHES = 250


def apply(ctx: Context, config: Config) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        names = args.get("include") or "*"
        finds, flags = await search(ctx, config, call, names, args["pattern"], MAX_MATCHES)
        return {"matches": finds, **flags}

    ctx.tools.register(
        define_tool(
            name="grep",
            description="Find the lines that match a Python regular expression, in a file or a "
            "directory; (?i) ignores case. Leaves out binary files and what .gitignore names.",
            parameters={
                "pattern": {"type": "string", "minLength": 1, "required": True},
                "path": PATH,
                "include": {"type": "string", "description": "Only files like this: *.{py,md}"},
            },
            output=ToolOutput({"type": "object", "required": ["matches"]}, _render),
            is_concurrency_safe=lambda args: True,
            execute=execute,
        )
    )


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    return listing(["{path}:{line}:{text}".format(**each) for each in value["matches"]], value)
