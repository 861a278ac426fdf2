"""Config with pydantic 1, which an isolated plugin may pin. Keys match as with pydantic 2."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pydantic

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.config_keys import ConfigError, camel, folded


def validate(schema: Any, given: Mapping[str, Any]) -> Any:
    if dataclasses.is_dataclass(schema):
        keys = [field.name for field in dataclasses.fields(schema)]
    elif isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        fields: Any = schema.__fields__
        keys = [field.alias for field in fields.values()]
    else:
        raise DshError("its Config is neither a pydantic model nor a dataclass")
    names = {folded(key): key for key in keys}
    for key in (key for key in given if folded(key) not in names):
        raise ConfigError(f"unknown key {key!r}{did_you_mean(key, map(camel, keys))}")
    try:
        return pydantic.parse_obj_as(schema, {names[folded(k)]: v for k, v in given.items()})
    except pydantic.ValidationError as error:
        found = {".".join(camel(str(x)) for x in each["loc"][1:]): each for each in error.errors()}
        missing = [key for key, each in found.items() if each["type"] == "value_error.missing"]
        problems = [
            f"{key!r} is required" if key in missing else f"{key}: {each['msg']}".removeprefix(": ")
            for key, each in found.items()
        ]
        raise ConfigError("; ".join(problems), tuple(missing)) from None


def config_schema(plugin: Any) -> dict[str, Any]:
    config = plugin.Config
    if dataclasses.is_dataclass(config):
        checked: Any = pydantic.dataclasses.dataclass(config)  # type: ignore[arg-type]
        config = checked.__pydantic_model__
    schema: dict[str, Any] = config.schema(ref_template="#/$defs/{model}")
    return {"$defs" if key == "definitions" else key: each for key, each in schema.items()}
