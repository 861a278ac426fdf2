"""`define_tool`: a tool's definition, validated when it is made."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from dsh.core.errors import DshError
from dsh.core.frozen import NotJson, freeze
from dsh.core.kernel.specs import check_signature
from dsh.core.llm.messages import ImageBlock, TextBlock
from dsh.core.tools.calls import ToolCall
from dsh.core.tools.schema import Schema

if TYPE_CHECKING:
    from pydantic import BaseModel

Content = Sequence[TextBlock | ImageBlock]
Render = Callable[[Any, Any], Content | Awaitable[Content]]
Diff = Callable[[Any, ToolCall], str | Awaitable[str]]
IsSafe = Callable[[Any], bool | Awaitable[bool]]


def render_plainly(args: Any, value: Any) -> list[TextBlock]:
    """Render a string as it is, and any other value as JSON. This is the default."""
    return [TextBlock(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))]


@dataclass(frozen=True)
class ToolOutput:
    """The schema of a tool's value, and the pure function that renders the value for the model."""

    schema: Mapping[str, Any] = field(default_factory=dict)
    render: Render = render_plainly


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str
    parameters: Schema
    model: type[BaseModel] | None
    output: Schema
    render: Render
    execute: Callable[[Any, ToolCall], Any]
    is_concurrency_safe: IsSafe | None
    timeout: float | None
    diff: Diff | None = None
    writes: bool = True
    across_agents: bool = False
    takes_marks: Mapping[str, str] = field(default_factory=dict)

    def for_model(self) -> dict[str, Any]:
        """Return the parts of the tool that a model is sent."""
        schema = self.parameters.json
        return {"name": self.name, "description": self.description, "parameters": schema}


def define_tool(
    *,
    name: str,
    description: str,
    execute: Callable[[Any, ToolCall], Any],
    parameters: Mapping[str, Mapping[str, Any]] | type[BaseModel] | None = None,
    input_schema: Mapping[str, Any] | None = None,
    output: ToolOutput | None = None,
    is_concurrency_safe: IsSafe | None = None,
    timeout: float | None = None,
    diff: Diff | None = None,
    writes: bool = True,
    across_agents: bool = False,
    takes_marks: Mapping[str, Literal["path", "text"]] | None = None,
    check_schema: bool = True,
) -> ToolDefinition:
    """Define a tool. `input_schema`, a whole JSON Schema, may stand in for `parameters`.

    `timeout` is in seconds: None takes the `tools` row's, and `math.inf` sets none.
    `diff(args, call)` says what a call would change, for a user who is asked about it.
    `writes=False` promises that no call changes the workspace, which spares it a checkpoint.
    `across_agents=True` lets subagents run it at once, though one agent's calls go one by one.
    `takes_marks` names the arguments that may hold a `[redacted: NAME]`. A "path" arrives as the
    existing path that it stands for. A "text" arrives as it is, for `MaskedFile` to restore.
    `check_schema=False` saves the time of that check, for an `input_schema` that passed it before.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise DshError(f"the tool name {name!r} must be 1 to 64 letters, digits, _ or -")
    if not isinstance(description, str) or not description.strip():
        raise DshError(f"the tool {name!r} needs a description: the model chooses by it")
    if parameters is not None and input_schema is not None:
        raise DshError(f"the tool {name!r} has both parameters and input_schema")
    if timeout is not None and not timeout > 0:
        raise DshError(f"the timeout of the tool {name!r} must be above 0 seconds")
    if isinstance(parameters, type) and not hasattr(parameters, "model_json_schema"):
        raise DshError(f"`parameters` of the tool {name!r} must be a mapping or a pydantic model")
    output = output or ToolOutput()
    if not isinstance(output, ToolOutput):
        raise DshError(f"`output` of the tool {name!r} must be ToolOutput(schema, render)")
    check_signature(execute, f"execute of the tool {name!r}", "args", "call")
    check_signature(output.render, f"render of the tool {name!r}", "args", "value")
    if diff is not None:
        check_signature(diff, f"diff of the tool {name!r}", "args", "call")

    model = parameters if isinstance(parameters, type) else None
    if isinstance(parameters, type):
        input_schema = _model_schema(parameters)
    elif input_schema is None:
        input_schema = _object_schema(name, parameters or {})
    return ToolDefinition(
        name,
        description,
        _schema(input_schema, f"`parameters` of the tool {name!r}", not check_schema),
        model,
        _schema(output.schema, f"`output.schema` of the tool {name!r}"),
        output.render,
        execute,
        is_concurrency_safe,
        timeout,
        diff,
        writes,
        across_agents,
        dict(takes_marks or {}),
    )


def _schema(schema: Mapping[str, Any], what: str, is_checked: bool = False) -> Schema:
    try:
        return Schema(freeze(schema), what, is_checked)
    except NotJson as error:
        raise DshError(f"{what} is not JSON: {error}") from None


def _model_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    # A recursive model: lift its properties, so that extra keys can be refused.
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    return {"additionalProperties": False, **schema}


def _object_schema(tool: str, parameters: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    properties, required = {}, []
    for key, schema in parameters.items():
        if not isinstance(schema, Mapping):
            raise DshError(
                f"the parameter {key!r} of the tool {tool!r} must be a schema, such as "
                '{"type": "string"}',
                "`parameters` maps each name to its schema; pass a whole schema as `input_schema`",
            )
        properties[key] = dict(schema)
        if isinstance(schema.get("required"), bool) and properties[key].pop("required"):
            required.append(key)
    whole = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**whole, "required": required} if required else whole
