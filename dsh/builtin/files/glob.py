"""`tool-glob`: find files by name."""

from collections.abc import Mapping
from typing import Any

from dsh import Context, ToolCall, ToolOutput, define_tool
from dsh.builtin.files.search import PATH, Config, listing, search

inject = ["permissions", "tools"]

MAX_PATHS = 500


def apply(ctx: Context, config: Config) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        hits, flags = await search(ctx, config, call, args["pattern"], None, MAX_PATHS)
        return {"paths": [each["path"] for each in hits], **flags}

    ctx.tools.register(
        define_tool(
            name="glob",
            description="List the files that match a pattern such as src/**/*.{ts,tsx}. One with "
            "no slash matches names at any depth. Leaves out directories and ignored files.",
            parameters={
                "pattern": {"type": "string", "minLength": 1, "required": True},
                "path": PATH,
            },
            output=ToolOutput(
                {"type": "object", "required": ["paths"]},
                lambda args, value: listing(list(value["paths"]), value),
            ),
            is_concurrency_safe=lambda args: True,
            execute=execute,
            takes_marks={"path": "path"},
        )
    )
