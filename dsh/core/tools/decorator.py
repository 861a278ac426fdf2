"""`@tool`: a definition from a typed function and its docstring."""

import inspect
import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, overload

from pydantic import ConfigDict, Field, TypeAdapter, create_model

from dsh.core.errors import DshError
from dsh.core.tools.calls import ToolCall
from dsh.core.tools.definition import ToolDefinition, ToolOutput, define_tool

Function = Callable[..., Any]
_JSON = (Any, object, str, int, float, bool, NoneType, list, dict, Union, UnionType)


@overload
def tool(function: Function, /) -> ToolDefinition: ...
@overload
def tool(
    *,
    name: str | None = None,
    concurrency_safe: bool = False,
    timeout: float | None = None,
    writes: bool = True,
) -> Callable[[Function], ToolDefinition]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    concurrency_safe: bool = False,
    timeout: float | None = None,
    writes: bool = True,
) -> ToolDefinition | Callable[[Function], ToolDefinition]:
    """Make a tool of a function. A parameter annotated `ToolCall` receives the call.

    The docstring describes the tool, and its `Args:` the parameters. A declared return type that is
    not plain JSON, such as a model, a date or a set, is converted.
    """

    def define(function: Function) -> ToolDefinition:
        return _define(function, name or function.__name__, concurrency_safe, timeout, writes)

    return define(function) if function else define


def _define(
    function: Function, name: str, safe: bool, timeout: float | None, writes: bool
) -> ToolDefinition:
    hints = get_type_hints(function, include_extras=True)
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    fields: dict[str, Any] = {}
    wants_call = []
    for key, parameter in inspect.signature(function).parameters.items():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if key not in hints or not by_name:
            raise DshError(f"the parameter {key!r} of the tool {name!r} needs a name and a type")
        if hints[key] is ToolCall:
            wants_call.append(key)
            continue
        # Fields go by an alias, since `json`, `schema` and `copy` are taken on a pydantic model.
        about = Field(alias=key, description=notes[key]) if key in notes else Field(alias=key)
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"arg_{key}"] = (Annotated[hints[key], about], default)
    returns: TypeAdapter[Any] = TypeAdapter(hints.get("return", Any))

    def arguments(args: Any, call: ToolCall) -> dict[str, Any]:
        given = {key.removeprefix("arg_"): value for key, value in args}
        return given | dict.fromkeys(wants_call, call)

    def as_json(value: Any) -> Any:
        # Only a declared type may convert (a model, a date); otherwise the value must be JSON.
        return returns.dump_python(value, mode="json", warnings=False) if converts else value

    def run(args: Any, call: ToolCall) -> Any:
        return as_json(function(**arguments(args, call)))

    async def run_async(args: Any, call: ToolCall) -> Any:
        return as_json(await function(**arguments(args, call)))

    schema = returns.json_schema(mode="serialization", by_alias=False)
    converts = not _is_json(hints.get("return", Any))
    return define_tool(
        name=name,
        description=description,
        parameters=create_model(name, __config__=ConfigDict(extra="forbid"), **fields),
        output=ToolOutput(schema),
        execute=run_async if inspect.iscoroutinefunction(function) else run,
        is_concurrency_safe=lambda args: safe,
        timeout=timeout,
        writes=writes,
    )


def _is_json(hint: Any) -> bool:
    origin, inner = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        return _is_json(inner[0])
    if origin is dict and inner and inner[0] is not str:
        return False
    return origin in _JSON and all(map(_is_json, inner))


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the description, and each parameter's text from an `Args:` section."""
    section = re.search(r"^Args:\n((?:[ \t]+.*\n?|\n)*)", text, re.MULTILINE)
    if section is None:
        return text, {}
    entries = re.split(r"^(\w+)(?: \(.*?\))?:", inspect.cleandoc("\n" + section[1]), flags=re.M)
    notes = dict(zip(entries[1::2], (" ".join(x.split()) for x in entries[2::2]), strict=True))
    return (text[: section.start()] + text[section.end() :]).strip(), notes
