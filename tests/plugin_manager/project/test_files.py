"""Reading and editing dsh.toml, and mending dsh.lock."""

import pytest

from dsh.core.errors import DshError
from dsh.plugin_manager.project import lock
from dsh.plugin_manager.project.edits import rewritten
from dsh.plugin_manager.project.lock import Entry, Lock
from dsh.plugin_manager.project.manifest import Plugin, parse
from dsh.plugin_manager.request import Release
from dsh.profiles.manifest import Setting

MANIFEST = """\
# Ours.
version = 1

[plugins]
zed = "github:acme/zed"  # first, on purpose
# About the weather.
Weather_Tool = { source = "./weather", allow = ["network"] }

[plugins.long]
source = "long>=1"  # see the wiki

# Values.
[config.weather]
units = "metric"  # for now
token = "!key WEATHER_TOKEN"
"""


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("[plugin]", ":2: there is no key plugin (did you mean 'plugins'?)"),
        ('agents = [\n"codex",\n"claude",\n]', ":2: there is no agent 'claude' (did you mean"),
        ('agents = "codex"', ":2: agents must be a list"),
        ('[plugins]\n\na = { source = "a", alow = [] }', ":4: there is no key plugins.a.alow (did"),
        ('[plugins.a]\nsource = "a"\nisolated = "yes"', ":4: plugins.a.isolated must be true or"),
        ('[plugins]\na = { source = "a", allow = ["netwrok"] }', ":3: there is no grant"),
        ('[plugins]\na-b = "a"\na_b = "a"', "a-b is given twice"),
        ('[plugins]\na = "a@shop"', ":3: [catalogs] has no 'shop'"),
        ('[plugins]\na = "git+https://me:hunter2@x.invalid/a"', ":3: the URL of plugins.a holds"),
        ('[plugins]\na = { source = "a", index = ["corp=https://x.invalid"] }', ":3: the index"),
        ('[config.a]\nx = 1\napiKey = "hunter2hunter2"', ":4: the value of a.apiKey looks like a"),
        ("[config.a]\nx = !key A", ":3: this is not valid TOML"),
        ('[config.a]\nx = "!env [A"', ":3: a.x has a faulty tag"),
        ("<<<<<<< HEAD\n=======\n>>>>>>> b", ":2: a merge has left its markers"),
    ],
)
def test_a_mistake_is_named_with_its_line(lines, words):
    with pytest.raises(DshError) as raised:
        parse(f"version = 1\n{lines}\n")
    assert words in raised.value.message and "hunter2" not in raised.value.message


def test_a_newer_version_is_refused():
    for read in (parse, lambda text: lock.read(text, parse(MANIFEST))):
        with pytest.raises(DshError, match="version 2, and this dsh reads up to 1"):
            read("version = 2\nfuture = true\n")


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_edit_changes_only_its_own_lines(start, ending):
    old = parse(text := start + MANIFEST.replace("\n", ending))
    plugins = {
        "zed": Plugin("github:acme/zed", allow=("write",)),
        "weather-tool": Plugin("./weather"),
        "long": Plugin("long>=1", enabled=False),
        "new": Plugin("new"),
    }
    more = [Setting("weather", ("units",), "si"), Setting("a:b", ("x", "y"), "!env [Y, 1]")]
    new = old._replace(plugins=plugins).with_settings([*old.settings(), *more])
    edited = rewritten(text, old, new)
    assert parse(edited) == new and edited.startswith(start + "# Ours." + ending)
    assert edited.count("\n") == edited.count(ending)
    comments = [[x.partition("#")[2] for x in y.splitlines() if "#" in x] for y in (text, edited)]
    assert comments[0] == comments[1]
    assert parse(rewritten(edited, new, old)) == old
    for each in (edited, rewritten(text, old, old._replace(plugins={}))):
        assert f"# Values.{ending}[config.weather]" in each


def test_an_edit_yields_to_one_that_a_person_made_meanwhile():
    old = parse(MANIFEST)
    new = old._replace(plugins={}).with_settings([Setting("weather", ("units",), "si")])
    found = parse(rewritten(MANIFEST.replace("metric", "us").replace("/zed", "/z"), old, new))
    assert found.config == {("weather", "units"): "us"} and [*found.plugins] == ["zed"]


def test_a_merge_keeps_each_pin_that_still_applies():
    declared = parse('version = 1\n[plugins]\na = "a>=2"\nb = "b"\nc = "c"\n')

    def side(**sources):
        entries = {x: Entry(y, packages=(Release(x, "2"),)) for x, y in sources.items()}
        return lock.text_of(Lock(plugins=entries))

    ours, theirs = side(a="a", b="b"), side(a="a>=2", c="c")
    text = f"<<<<<<< HEAD\n{ours}||||||| base\nversion = 1\n=======\n{theirs}>>>>>>> topic\n"
    assert lock.drift(declared, text) == ["dsh.lock has merge markers"]
    mended = lock.text_of(lock.read(text.replace("\n", "\r\n"), declared))
    assert mended == side(a="a>=2", b="b", c="c") and not lock.drift(declared, mended)
    assert lock.drift(declared, ours) == ["a has changed in dsh.toml", "dsh.lock lacks c"]


@pytest.mark.parametrize(
    "line",
    [
        'allow = ["all"]',
        'commit = "--upload-pack=x"',
        'packages = [{ name = "a", version = "1\\n--index-url x" }]',
        'packages = [{ name = "a", url = "https://x.invalid/a.whl" }]',
        'runtimes.x = { need = "1", scripts = true }',
    ],
)
def test_a_lock_can_only_pin(line):
    with pytest.raises(DshError, match="is damaged"):
        lock.read(f'version = 1\n[plugins.a]\nsource = "a"\n{line}\n', parse(MANIFEST))
