"""What config a plugin takes, as JSON Schema."""

from dataclasses import is_dataclass
from types import GenericAlias
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from dsh.core.kernel.config_model import KEYS


class _Generator(GenerateJsonSchema):
    def get_default_value(self, schema: Any) -> Any:
        if "default_factory" in schema and not schema.get("default_factory_takes_data"):
            return schema["default_factory"]()
        return super().get_default_value(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # an option with a custom type must not hide the other options


def config_schema(plugin: Any) -> dict[str, Any]:
    config = plugin.Config
    if is_dataclass(config):  # in a container, as for validation
        boxed: Any = GenericAlias(list, config)
        adapter = TypeAdapter(boxed, config=KEYS | ConfigDict(use_attribute_docstrings=True))
        whole = adapter.json_schema(schema_generator=_Generator)
        top = whole["items"]
    else:
        whole = top = config.model_json_schema(schema_generator=_Generator)
    if "$ref" not in top:
        return dict(top)
    definitions, name = whole["$defs"], top["$ref"].rpartition("/")[2]
    is_recursive = repr(top["$ref"]) in repr(definitions)
    own: dict[str, Any] = definitions[name] if is_recursive else definitions.pop(name)
    return own | ({"$defs": definitions} if definitions else {})
