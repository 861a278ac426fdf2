import pytest

from dsh import DshError
from dsh.core.redaction import REDACTOR
from dsh.plugin_manager.request import parse_edits
from dsh.profiles.patches.values import UNSET, dotted, with_value
from dsh.profiles.patches.yaml_reader import Env, parse_value


@pytest.fixture(autouse=True)
def forget_secrets():
    yield
    REDACTOR.forget()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("5", 5),
        ("off", "off"),
        ("null", None),
        ('"1.10"', "1.10"),
        ("'1e3'", "1e3"),
        ('""', ""),
        ("a=b, c", "a=b, c"),
        ("[a, {b: true}]", ["a", {"b": True}]),
        ("#fff", "#fff"),
        ("see issue #4", "see issue #4"),
        ("two\nlines", "two\nlines"),
        ("---", "---"),
        ("5\r", 5),
        ("é 日本", "é 日本"),
        ("https://example.invalid/v1#top", "https://example.invalid/v1#top"),
        ("!key NAME", Env("NAME", (), "", "!key")),
        ("[!env [NAME, 3]]", [Env("NAME", (3,), "")]),
    ],
)
def test_a_value_is_stored_as_what_was_meant(tmp_path, text, value):
    [edit] = parse_edits(tmp_path, [f"k={text}"], row="r")
    assert parse_value(edit.value, "") == value


@pytest.mark.parametrize("key", [("a",), ("a", "b-c"), ("a", "b.c", "d=e"), ("a", 'b "c"')])
def test_a_key_reads_back_as_it_is_shown(tmp_path, key):
    assert parse_edits(tmp_path, [f"{dotted(key)}=1"], row="r")[0].key == key


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hunter2", "ROW.KEY=VALUE"),
        ("r..k=hunter2", "ROW.KEY=VALUE"),
        ("k=hunter2", "not ROW.KEY"),
        ("r.k=", "no value"),
        ("r.k=*hunter2", "not valid YAML"),
        ("r.k=!hunter2", "not valid YAML"),
        ("r.k=[hunter2", "not valid YAML"),
        ("r.k=hunter2\udcff", "not valid YAML"),
        ("r.k=!key sk-hunter2", "not valid YAML"),
        ("r.apiKey=hunter2", "dsh keys set R_API_KEY"),
        ("r.env.GH_TOKEN=hunter2", "'!key GH_TOKEN'"),
        ("r.db={password: hunter2}", "secret"),
        ("r.token=!env [T, hunter2]", "secret"),
        ("r.args=[--token, hunter2]", "secret"),
        ("r.url=https://me:hunter2@example.invalid", "secret"),
        ("r.k=!key ghp_hunter2Zq81xK3p9Lm2Zq81x", "secret"),
    ],
)
def test_what_cannot_be_set_is_refused_and_not_repeated(tmp_path, text, cause):
    with pytest.raises(DshError) as caught:
        parse_edits(tmp_path, [text])
    said = f"{caught.value.message} {caught.value.hint}"
    assert cause in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("config", "key", "value", "merged"),
    [
        ({"max_steps": 1, "b": 2}, ("maxSteps",), 5, {"max_steps": 5, "b": 2}),
        ({"a": {"b_c": 1, "d": 2}}, ("a", "bC"), 5, {"a": {"b_c": 5, "d": 2}}),
        ({"env": {"a": 1}}, ("env", "A"), 5, {"env": {"a": 1, "A": 5}}),
        ({"a": {"b": 1}}, ("a",), {}, {"a": {}}),
        ({"a": None}, ("a", "b"), 0, {"a": {"b": 0}}),
        ({"a": {"b": {"c": 1}}, "d": 2}, ("a", "b", "c"), UNSET, {"d": 2}),
    ],
)
def test_a_value_merges_by_its_key(config, key, value, merged):
    before = repr(config)
    assert with_value(config, key, value) == merged
    assert repr(config) == before
