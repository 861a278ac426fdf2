import datetime
import json
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from dsh import DshError, ToolCall, ToolOutput, define_tool, tool
from tests.core.helpers import add_tool, plugin, says, serve


class Tree(BaseModel):
    size: int
    branches: list["Tree"] = []


class Reading(BaseModel):
    day: datetime.date
    degrees: float


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "has space"}, "must be 1 to 64"),
        ({"description": " "}, "needs a description"),
        ({"execute": lambda args: 0}, r"must take \(args, call\)"),
        ({"timeout": 0}, "above 0"),
        (
            {"parameters": {"a": {"type": "text"}}},
            "`parameters` of the tool 'probe' is not a valid",
        ),
        ({"parameters": {"a": {"pattern": "("}}}, "not a valid JSON Schema"),
        ({"parameters": {"type": "object"}}, "must be a schema"),
        ({"parameters": {"a": {"$ref": "#/$defs/absent"}}}, "leads to nothing"),
        ({"parameters": {"a": {"default": b""}}}, "is not JSON"),
        ({"output": ToolOutput({"required": "a"})}, "`output.schema` of the tool"),
        ({"output": ToolOutput(render=lambda value: [])}, r"must take \(args, value\)"),
    ],
)
def test_a_bad_definition_fails_at_once(options, message):
    good = {"name": "probe", "description": "A tool.", "execute": lambda args, call: 0}
    with pytest.raises(DshError, match=message):
        define_tool(**good | options)


def test_a_taken_name_names_both_owners(harness):
    probe = define_tool(name="probe", description="A tool.", execute=lambda args, call: 0)
    harness.mount(plugin(lambda ctx: ctx.tools.register(probe), "one"))
    with pytest.raises(DshError, match="taken by plugin 'one'; plugin 'two' wants it"):
        harness.mount(plugin(lambda ctx: ctx.tools.register(probe), "two"))


def test_no_host_side_field_reaches_the_model(harness):
    add_tool(
        harness,
        parameters={"path": {"type": "string", "required": True}},
        output=ToolOutput({"description": "host-side"}),
        is_concurrency_safe=lambda args: True,
        timeout=5,
    )
    model = serve(harness, says(""))
    harness.turn(model="canned/1")
    assert json.loads(json.dumps(model.requests[0].tools)) == [
        {
            "name": "probe",
            "description": "A test tool.",
            "parameters": {
                "type": "object",
                "properties": {"path": {"type": "string"}},
                "required": ["path"],
                "additionalProperties": False,
            },
        }
    ]


def test_a_pydantic_model_gives_an_instance_and_coerces_nothing(harness):
    add_tool(harness, lambda args, call: args.branches[0].size, parameters=Tree)
    assert harness.call("probe", {"size": 1, "branches": [{"size": 2}]}).value == 2
    assert harness.call("probe", {"size": "1"}).error.code == "INVALID_ARGS"
    assert harness.call("probe", {"size": 1, "extra": 1}).error.code == "INVALID_ARGS"


def test_a_typed_function_becomes_a_tool(harness):
    @tool
    def repeat(json: str, call: ToolCall, times: Annotated[int, Field(ge=1)] = 2) -> str:
        """Repeat a text.

        Args:
            json: The text,
                of any length.
        """
        return f"{call.name}: {json * times}"

    harness.ctx.tools.register(repeat)
    [schema] = harness.ctx.tools.schemas()
    properties = schema["parameters"]["properties"]
    assert (schema["description"], list(properties)) == ("Repeat a text.", ["json", "times"])
    assert properties["json"]["description"] == "The text, of any length."
    assert harness.call("repeat", {"json": "a"}).value == "repeat: aa"
    assert harness.call("repeat", {"json": "a", "times": 0}).error.code == "INVALID_ARGS"


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [(dict[int, str], {1: "a"}, {"1": "a"}), (set[str], {"a"}, ["a"])],
)
def test_a_declared_container_is_converted(harness, hint, value, expected):
    @tool
    def get() -> hint:
        """Give the value."""
        return value

    harness.ctx.tools.register(get)
    assert json.loads(harness.call("get").text) == expected


def test_a_declared_return_type_is_converted_and_enforced(harness):
    @tool(name="weather", concurrency_safe=True)
    async def read(day: datetime.date, degrees: str) -> Reading:
        """Read the thermometer."""
        return Reading(day=day, degrees=degrees)

    @tool
    def wrong() -> int:
        """Break the contract."""
        return "1"

    @tool
    def lossy() -> dict[str, Any]:
        """Return what JSON cannot hold."""
        return {"a": {1}}

    for each in (read, wrong, lossy):
        harness.ctx.tools.register(each)
    day = {"day": "2026-01-02"}
    assert harness.call("weather", day | {"degrees": "3"}).value == day | {"degrees": 3.0}
    for name, args in [("weather", day | {"degrees": "nan"}), ("wrong", {}), ("lossy", {})]:
        assert harness.call(name, args).error.code == "INVALID_TOOL_OUTPUT"


def test_an_untyped_parameter_is_refused():
    with pytest.raises(DshError, match="'city' of the tool 'weather' needs a name and a type"):
        tool(name="weather")(lambda city: city)
