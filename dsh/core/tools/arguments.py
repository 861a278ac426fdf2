"""The first gate: a model's arguments, parsed and checked."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsh.core.errors import describe
from dsh.core.frozen import freeze
from dsh.core.kernel.events import PLUGIN_ERRORS
from dsh.core.session.log import Session
from dsh.core.tools.calls import ToolError
from dsh.core.tools.definition import ToolDefinition
from dsh.core.tools.marks import refuse_marks, with_real_paths


def parse(
    tool: ToolDefinition, text: str, workspace: Path, session: Session | None
) -> tuple[Mapping[str, Any], Any]:
    """Gate 1: parse and check a model's arguments.

    Returns the frozen arguments, and the value for `execute`: the same, or an instance of the
    tool's pydantic model.
    """
    try:
        given = freeze(json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON: {error}", "INVALID_ARGS") from None
    if not isinstance(given, dict):
        raise ToolError("the arguments must be a JSON object", "INVALID_ARGS")
    given = with_real_paths(given, tool.takes_marks, workspace)
    refuse_marks({k: v for k, v in given.items() if tool.takes_marks.get(k) != "text"}, session)
    try:
        problem = tool.parameters.problem(given)
        if problem is None:
            return given, tool.model.model_validate_json(json.dumps(given)) if tool.model else given
    except PLUGIN_ERRORS as error:  # a model's own validators are the plugin's code
        problem = describe(error)
    raise ToolError(f"the arguments do not fit {tool.name}: {problem}", "INVALID_ARGS")
