from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_validator

from dsh import PluginConfig
from dsh.core.kernel.config import ConfigError, build_config
from tests.core.helpers import plugin


class ModelServer(PluginConfig):
    host_name: str = ""


class Model(PluginConfig):
    final_text: str
    seconds: float = 1.0
    servers: list[ModelServer] = []


@dataclass
class DataServer:
    host_name: str = ""


@dataclass
class Data:
    final_text: str
    seconds: float = 1.0
    servers: list[DataServer] = field(default_factory=list)

    def __post_init__(self):
        if self.seconds < 0:
            raise ValueError("seconds must not be negative")


both = pytest.mark.parametrize("schema", [Model, Data])


@both
@pytest.mark.parametrize("key", ["finalText", "final_text"])
def test_either_spelling_is_accepted(schema, key):
    assert build_config(schema, {key: "hi"}).final_text == "hi"


@both
def test_values_are_converted_at_any_depth(schema):
    config = build_config(schema, {"finalText": "", "seconds": "2", "servers": [{"hostName": "h"}]})
    assert (config.seconds, config.servers[0].host_name) == (2.0, "h")


@both
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"finalTxet": ""}, "unknown key 'finalTxet' .did you mean 'final"),
        ({"final_text": ""}, "final"),
        ({"servers": [{"hots": "h"}]}, "unknown key 'servers.0.hots'"),
        ({"seconds": "hunter2"}, "seconds: Input should be a valid number"),
        ({1: "hunter2"}, "1"),
    ],
)
def test_what_does_not_fit_is_named_without_its_value(schema, given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        build_config(schema, {"finalText": "hunter2"} | given)
    assert "hunter2" not in caught.value.message


@both
def test_missing_keys_are_listed(schema):
    with pytest.raises(ConfigError, match="'finalText' is required") as caught:
        build_config(schema, {})
    assert caught.value.missing == ("finalText",)


@pytest.mark.parametrize("seconds", [-1.0, "-1"])
def test_a_dataclass_may_refuse_a_value(seconds):
    with pytest.raises(ConfigError, match="config: seconds must not be negative"):
        build_config(Data, {"finalText": "", "seconds": seconds})


def test_a_plain_pydantic_model_drops_no_typo():
    class Plain(BaseModel):
        size: int = 1

    with pytest.raises(ConfigError, match="did you mean 'size'"):
        build_config(Plain, {"szie": 2})

    class Outer(PluginConfig):
        inner: list[Plain]

    with pytest.raises(ConfigError, match="did you mean 'size'"):
        build_config(Outer, {"inner": [{"szie": 2}]})


def test_with_no_config_class_a_plugin_gets_the_mapping_or_takes_none(harness):
    seen = []
    harness.mount(plugin(lambda ctx, config: seen.append(config)), {"any": 1})
    assert seen == [{"any": 1}]
    with pytest.raises(ConfigError, match="'any': the plugin takes none"):
        harness.mount(plugin(lambda ctx: None), {"any": 1})


@dataclass
class AsDefault:
    count: int = Field(default=1, gt=0)


@dataclass
class AsAnnotation:
    count: Annotated[int, Field(gt=0)] = 1


@dataclass
class AsMetadata:
    count: int = field(default=1, metadata={"gt": 0})


@dataclass
class AsValidator:
    count: int = 1

    @field_validator("count")
    @classmethod
    def positive(cls, count):
        assert count > 0
        return count


@dataclass
class Inherited(AsValidator):
    pass


@pytest.mark.parametrize("schema", [AsDefault, AsAnnotation, AsMetadata, AsValidator, Inherited])
def test_a_dataclasss_rules_hold_whether_or_not_a_value_needs_converting(schema):
    assert [build_config(schema, given).count for given in ({}, {"count": 2})] == [1, 2]
    for wrong in (-1, "-1"):
        with pytest.raises(ConfigError, match="count"):
            build_config(schema, {"count": wrong})
    with pytest.raises(ConfigError, match="unknown key 'cuont'"):
        build_config(schema, {"cuont": 1})
