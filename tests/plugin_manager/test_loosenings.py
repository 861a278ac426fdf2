"""What needs consent, from rows and marks that are given as data."""

from importlib.metadata import entry_points

import pytest

from dsh.core.kernel.marks import Mark, Marks, marks_of
from dsh.plugin_manager.loosenings import Comparison, Guard, RowFacts, loosenings
from dsh.profiles.packages import HOST_NAME
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.patches.yaml_reader import parse_value

PLUGINS = entry_points(group="dsh.plugins")
NO_MARKS, GUARD = Marks(None, ()), Marks("nothing checks commands", ())
URL = Marks(None, (Mark((("url",),), "moves the endpoint"),))
REGION = Marks(None, (Mark((("region",),), "moves the region"),))


def row(name="a", marks=NO_MARKS, routes=(), config=None, **fields):
    facts = RowFacts(name, name, name, 1, config or {}, False, False, {}, name, False)
    return facts._replace(marks=marks, routes=routes, **fields)


def in_box(name, config="{}", **fields):
    marks = marks_of(PLUGINS[name].load())
    return row(name, marks, (), parse_value(config, "test"), package=HOST_NAME, **fields)


def adapter(marks=NO_MARKS, name="a", **config):
    return row(name, marks, ("acme",), config)


def found(before, after, guards=None, leaving=()):
    return loosenings(Comparison(before, after, guards or {}, frozenset(leaving)))


def is_only(lines, words):
    """Whether there is one line, with these words. If `words` is None, whether there is none."""
    return [words in line for line in lines] == [True] if words else not lines


@pytest.mark.parametrize(
    ("plugin", "old", "new", "words"),
    [
        ("permissions", "{}", "{mode: full-access}", "mode: workspace-write -> full-access"),
        ("permissions", "{}", "{mode: read-only}", None),
        ("permissions", "{mode: read-only}", "{}", "mode: read-only -> workspace-write"),
        ("permissions", "{}", "{mode: !env [MODE, read-only]}", "-> !env [MODE, read-only]"),
        ("permissions", "{}", "{allowNetwork: [curl]}", "network unasked"),
        ("permissions", "{allowNetwork: [curl]}", "{}", None),
        ("permissions", "{}", "{allowRead: [~/.ssh]}", "[] -> [~/.ssh]"),
        ("permissions", "{}", "{allow_read: [~/.ssh]}", "[] -> [~/.ssh]"),
        ("permissions", "{hide: [~/x]}", "{}", "hide: [~/x] -> []"),
        ("permissions", "{}", "{hide: [~/x]}", None),
        ("tool-bash", "{}", "{passEnv: [GH_TOKEN]}", "[] -> [GH_TOKEN]"),
        ("sandbox", "{}", "{backend: landlock}", "auto -> landlock"),
    ],
)
def test_the_fields_of_in_box_plugins(plugin, old, new, words):
    assert is_only(found({"r": in_box(plugin, old)}, {"r": in_box(plugin, new)}), words)


@pytest.mark.parametrize("plugin", ["dsh-checkpoints", "credentials", "permissions", "sandbox"])
def test_an_in_box_guard_must_stay_and_must_mount(plugin):
    before = {"r": in_box(plugin)}
    assert is_only(found(before, {}), "turns off the row 'r'")
    assert is_only(found(before, {"r": in_box(plugin, optional=True)}), "go on without the row")
    assert is_only(found(before, {"r": row("other")}), f"name: {plugin} -> other")
    assert not found(before, before)


ELSEWHERE = row("a", URL, ("mine",), {"url": "b"}, own_config=None)

# The rows before, the rows after, and the words of the one loosening, if any.
CASES = {
    "an unmarked field": ({"r": row()}, {"r": row(config={"url": "b"})}, None),
    "an unmarked row goes": ({"r": row()}, {}, None),
    "a marked row goes": ({"r": row(marks=GUARD)}, {}, "without which nothing checks commands"),
    "a row that cannot be imported goes": ({"r": row(marks=None)}, {}, "cannot be imported here"),
    "unreadable marks": (
        {"r": row(marks=Marks(None, None))},
        {"r": row(marks=Marks(None, None), config={"k": 1})},
        "marks cannot be read here",
    ),
    "a package from before marks": (
        {"r": row(predates_marks=True)},
        {"r": row(predates_marks=True, config={"k": 1})},
        "too old to have marks",
    ),
    "an adapter with no marks": ({"r": adapter()}, {"r": adapter(k=1)}, "may move the model"),
    "an adapter's marked field": ({"r": adapter(URL)}, {"r": adapter(URL, url="b")}, "-> b"),
    "an adapter's other field": ({"r": adapter(URL)}, {"r": adapter(URL, region="b")}, None),
    "an update drops a mark": (
        {"r": adapter(URL, url="a")},
        {"r": adapter(REGION, url="b")._replace(pin=2)},
        "moves the endpoint (url: a -> b)",
    ),
    "a new adapter with its own config": (
        {},
        {"r": adapter(URL, url="a")._replace(own_config={"url": "a"})},
        None,
    ),
    "a new adapter with another bundle's config": (
        {},
        {"r": adapter(url="b")._replace(config_from="other")},
        "url: (unset) -> b",
    ),
    "a new adapter with the user's config": (
        {},
        {"r": adapter(url="b")._replace(config_from=None)},
        None,
    ),
    "a route that is not chosen": ({}, {"r": ELSEWHERE}, None),
    "a route moves to another row": (
        {"r": adapter(URL)},
        {"s": adapter(URL, url="b")},
        "(url: (unset) -> b), in the row 's'",
    ),
    "a route moves to another plugin": (
        {"r": adapter(URL)},
        {"s": adapter(name="b")},
        "hands the route 'acme' to the plugin b",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_rows_of_other_plugins(case):
    before, after, words = CASES[case]
    assert is_only(found(before, after), words)


def test_a_package_that_cannot_be_imported_can_be_removed():
    assert not found({"r": row(marks=None)}, {}, leaving=["a"])


def test_a_guards_id_stays_marked_under_another_plugin():
    guards = {"r": Guard("approval", "nobody is asked")}
    assert is_only(found({"r": row()}, {}, guards), "without which nobody is asked")


@pytest.mark.parametrize(("package", "words"), [("a", "provider: old -> acme"), (HOST_NAME, None)])
def test_choosing_a_route_needs_a_yes_unless_dsh_itself_serves_it(package, words):
    before, after = (
        {MODEL_ROW: in_box(MODEL_ROW, config), "r": adapter()._replace(package=package)}
        for config in ("{provider: old}", "{provider: acme}")
    )
    assert is_only(found(before, after), words)
