"""Validate a config and generate its JSON Schema with pydantic 2. Imported only when needed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import GenericAlias
from typing import Any, get_args, get_type_hints

from pydantic import AliasChoices, BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.config_keys import ConfigError, camel

KEYS = ConfigDict(alias_generator=camel, validate_by_name=True, extra="forbid")


class PluginConfig(BaseModel):
    """Base of a plugin's `Config`. It accepts `finalText` or `final_text`, and no unknown key."""

    model_config = KEYS | ConfigDict(frozen=True)


def validate_model(model: type, given: Mapping[str, Any]) -> Any:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise DshError("its Config is neither a pydantic model nor a dataclass")
    # By default pydantic drops a misspelled key silently. `extra="forbid"` applies to every nested
    # model too, so if any model allows unknown keys, check only the top level, by hand.
    lenient = any(each.model_config.get("extra") in ("allow", "ignore") for each in _models(model))
    if lenient and model.model_config.get("extra") is None:
        for key in given.keys() - _keys(model):
            raise ConfigError(f"unknown key {key!r}{did_you_mean(str(key), _keys(model))}")
    try:
        return model.model_validate(dict(given), extra=None if lenient else "forbid")
    except ValidationError as error:
        raise _explain(error, model) from None


def validate_dataclass(schema: type, values: Mapping[str, Any]) -> Any:
    # An adapter's rules for keys reach a dataclass, and nested ones, only inside a container.
    boxed: Any = GenericAlias(list, schema)
    try:
        return TypeAdapter(boxed, config=KEYS).validate_python([values])[0]
    except ValidationError as error:
        raise _explain(error, schema) from None


def _keys(model: type[BaseModel]) -> set[str]:
    keys = set()
    for name, field in model.model_fields.items():
        alias = field.validation_alias or name
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            keys.add(choice if isinstance(choice, str) else str(choice.path[0]))
        if model.model_config.get("validate_by_name"):
            keys.add(name)
    return keys


def _models(root: type[BaseModel]) -> list[type[BaseModel]]:
    """Return `root` and the models in its fields, at any depth."""
    found: list[type[BaseModel]] = []
    pending: list[Any] = [root]
    for each in pending:
        if isinstance(each, type) and issubclass(each, BaseModel) and each not in found:
            found.append(each)
            pending += [field.annotation for field in each.model_fields.values()]
        pending += get_args(each)
    return found


def _known_keys(root: type) -> set[str]:
    """Return the keys of `root`, and of the models and dataclasses in its fields at any depth."""
    keys: set[str] = set()
    pending: list[Any] = [root]
    for each in pending:
        inner = list(get_args(each))
        if isinstance(each, type) and issubclass(each, BaseModel):
            keys |= _keys(each)
            inner = [field.annotation for field in each.model_fields.values()]
        elif isinstance(each, type) and is_dataclass(each):
            keys |= {camel(field.name) for field in fields(each)}
            with suppress(NameError):  # a class that was defined inside a function
                inner = list(get_type_hints(each).values())
        pending += [kind for kind in inner if kind not in pending]
    return keys


def _explain(error: ValidationError, schema: type) -> ConfigError:
    problems, missing = [], []
    for each in error.errors():
        path = [str(part) for part in each["loc"]]
        where = ".".join(map(camel, path[1:]) if is_dataclass(schema) else path)
        if each["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            key = str(each["loc"][-1])
            nearest = did_you_mean(key, _known_keys(schema) - {key})
            problems.append(f"unknown key {where!r}{nearest}")
        elif each["type"] == "missing":
            problems.append(f"{where!r} is required")
            missing.append(where)
        else:
            reason = each["msg"].removeprefix("Value error, ")
            if each["type"] in ("literal_error", "enum") and isinstance(each["input"], str):
                reason += did_you_mean(each["input"], re.findall(r"'(.*?)'", reason))
            problems.append(f"{where}: {reason}" if where else reason)
    # Offer missing keys only if nothing else is wrong: a key may just be misspelled.
    return ConfigError("; ".join(problems), tuple(missing) if len(missing) == len(problems) else ())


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
