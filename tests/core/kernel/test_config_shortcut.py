"""A dataclass config that is built without pydantic is the one that pydantic would build."""

import dataclasses
import random
import typing
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from dsh import Sensitive
from dsh.core.kernel import config
from dsh.core.kernel.config_keys import ConfigError

SIMPLE = [
    *[str, int, float, bool, type(None), Any, Path, list, dict, tuple[int, ...]],
    *[Literal["a", "b"], Literal[1], Literal[True], typing.List, typing.Dict],  # noqa: UP006
    *[Annotated[str, Sensitive("moves")], Annotated[int, Field(gt=0)]],
]
SCALARS = [None, True, False, 0, 1, -1, 2**70, 1.0, 1.5, float("inf"), "", "a", "1", "true", "好"]
DEFAULTS = [{}, {"default": None}, {"default_factory": list}, {"default": 1, "init": False}]


def random_type(rng, depth=2):
    if not depth or rng.random() < 0.4:
        return rng.choice(SIMPLE)
    a, b = random_type(rng, depth - 1), random_type(rng, depth - 1)
    return rng.choice([list[a], dict[str, a], dict[int, a], typing.Union[a, b]])  # noqa: UP007


def random_value(rng, depth=2):
    if not depth or rng.random() < 0.6:
        return rng.choice(SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randint(0, 2))]
    return rng.choice([items, {rng.choice(["a", "b", 1]): each for each in items}])


def random_config(rng):
    names = rng.sample(["size", "max_items"], rng.randint(1, 2))
    fields = [(x, random_type(rng), dataclasses.field(**rng.choice(DEFAULTS))) for x in names]
    return dataclasses.make_dataclass("Config", fields, kw_only=True)


def test_the_shortcut_builds_what_pydantic_would(monkeypatch):
    by_pydantic, rng, built, left = config._by_pydantic, random.Random(0), 0, 0
    monkeypatch.setattr(config, "_by_pydantic", lambda schema, values: None)
    for schema in (random_config(rng) for _ in range(400)):
        names = [each.name for each in dataclasses.fields(schema)]
        for _ in range(30):
            given = {name: random_value(rng) for name in names if rng.random() < 0.9}
            try:
                short = config.build_config(schema, given)
            except ConfigError:  # a field with init=False is an unknown key
                continue
            if short is None:
                left += 1
            else:
                built += 1
                # By repr, since 1 == 1.0 == True.
                assert repr(short) == repr(by_pydantic(schema, given)), (
                    schema.__annotations__,
                    given,
                )
    assert min(built, left) > 800


@dataclasses.dataclass
class Inner:
    size: int | None
    max_items: str = ""

    def __post_init__(self):
        if self.size == -1:
            raise ValueError("not that size")


def test_so_it_does_for_nested_dataclasses(monkeypatch):
    by_pydantic, rng, built = config._by_pydantic, random.Random(0), 0
    monkeypatch.setattr(config, "_by_pydantic", lambda schema, values: None)
    shapes = {Inner: lambda x: x, list[Inner]: lambda x: [x], dict[str, Inner]: lambda x: {"a": x}}
    for hint, wrap in shapes.items():
        schema = dataclasses.make_dataclass("Config", [("inner", hint)])
        for _ in range(400):
            keys = rng.sample(["maxItems", "max_items", "maxitems", "other"], rng.randint(0, 2))
            inner = {"size": rng.choice([1, -1, None, True, "1"])} if rng.random() < 0.9 else {}
            given = {"inner": wrap(inner | {key: rng.choice(["a", 1]) for key in keys})}
            if (short := config.build_config(schema, given)) is not None:
                built += 1
                assert repr(short) == repr(by_pydantic(schema, given)), given
    assert 100 < built < 600
