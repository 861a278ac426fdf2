"""The shortcut may leave anything to jsonschema, but may pass nothing that jsonschema rejects."""

import itertools
import random

from jsonschema import Draft202012Validator, FormatChecker

from dsh.core.tools.schema import _PLAIN_KEYWORDS, _TYPES, is_plain, surely_fits

VALUES = [
    *[None, True, False, -1, 0, 1, 2, 1.0, 1.5, 2**70, "", "a", "ab", "好", "^a$", "(", *_TYPES],
    *[[], ["a"], ["a", "a"], ["a", "b"], [1], [True], [[]], [None, "a", 2], [{"a": 1}]],
    *[["string", "null"], ["integer", "boolean"], ["null", "null"]],
    *[{}, {"a": 1}, {"a": "a", "b": []}, {"b": {"a": True}}, {"a": {}}, {"a": {"type": "text"}}],
]
META = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker())
SINGLES = [{key: value} for key, value in itertools.product([*_PLAIN_KEYWORDS, "not"], VALUES)]
PLAIN = {key: [x[key] for x in SINGLES if key in x and is_plain(x)] for key in _PLAIN_KEYWORDS}


def random_schema(rng, depth=2):
    keys = rng.sample(sorted(PLAIN), rng.randint(1, 4))
    schema = {key: rng.choice(PLAIN[key]) for key in keys}
    if depth and "items" in schema:
        schema["items"] = random_schema(rng, depth - 1)
    if depth and "properties" in schema:
        schema["properties"] = {rng.choice("ab"): random_schema(rng, depth - 1)}
    return schema


def test_every_schema_called_plain_is_valid():
    nested = [each for x in SINGLES for each in (x, {"items": x}, {"properties": {"a": x}})]
    plain = [schema for schema in nested if is_plain(schema)]
    assert 100 < len(plain) < len(nested)
    assert [schema for schema in plain if not META.is_valid(schema)] == []


def test_every_value_that_it_passes_fits():
    rng, passed, refused = random.Random(0), 0, 0
    for schema in (random_schema(rng) for _ in range(800)):
        assert is_plain(schema)
        judge = Draft202012Validator(schema)
        for value in VALUES:
            if surely_fits(schema, value):
                passed += 1
                assert judge.is_valid(value), (schema, value)
            else:
                refused += 1
    assert min(passed, refused) > 5000
