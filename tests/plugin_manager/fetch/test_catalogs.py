import json
import shutil

from dsh.plugin_manager.fetch.catalogs.marketplace import read_entries
from dsh.plugin_manager.fetch.git import Address
from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, put, skill
from tests.support.packages import git, wheel
from tests.support.profiles import plugins, refused


def plugin(version, inside=""):
    files = {CLAUDE: {"name": "own-name", "version": version}, "commands/go.md": "Go"}
    return {inside + name: content for name, content in files.items()}


def test_every_kind_of_source_is_pinned_and_moves_only_with_its_catalog(dsh, index):
    tools = publish(dsh, "acme/tools", plugin("1") | plugin("1", "deep/er/"))
    old = git(tools, "rev-parse", "HEAD")
    publish(dsh, "acme/tools", plugin("2") | plugin("2", "deep/er/"))
    for version in ("1.0", "2.0"):
        wheel(index.directory, "weather", version)

    def shop(sha, version, requirement):
        sources = {
            "near": "./plugins/near",
            "hub": {"source": "github", "repo": "acme/tools", "ref": "main", "sha": sha},
            "whole": {"source": "url", "url": tools.as_uri(), "sha": sha[:10]},
            "part": {"source": "git-subdir", "url": "acme/tools", "path": "deep/er", "sha": sha},
            "snake": {"source": "pypi", "package": requirement},
            "still": "./plugins/still",
            "node": {"source": "command", "command": "x"},
        }
        entries = [{"name": name, "source": source} for name, source in sources.items()]
        files = {MARKETPLACE: {"name": "shop", "plugins": entries}}
        publish(
            dsh,
            "acme/shop",
            files | plugin(version, "plugins/near/") | plugin("1", "plugins/still/"),
        )

    def versions():
        return {name: version[0] for name, (version, _) in plugins(dsh).items()}

    shop(old, "1", "weather<2")
    added = dsh("catalog", "add", "github:acme/shop")
    assert added.stdout == "shop: 6 plugins, 1 left out\n" and "a command" in added.stderr
    shop(git(tools, "rev-parse", "HEAD"), "2", "weather")
    dsh(
        "plugin",
        "add",
        *(f"{name}@shop" for name in ("near", "hub", "whole", "part", "snake", "still")),
    )
    names = ("near", "hub", "whole", "part", "weather")
    assert versions() == dict.fromkeys([*names, "still"], "1")
    assert "Nothing to change" in dsh("plugin", "update").stderr
    dsh("catalog", "update")
    news = {each["name"]: each["fits"] for each in dsh("plugin", "outdated", "--json").json()}
    assert news.keys() == {*names} and news["weather"] == "2.0"
    dsh("plugin", "update")
    assert versions() == dict.fromkeys(names, "2") | {"still": "1"}

    # An export cannot name a directory of wheels, and the index's `weather` is a stranger's.
    links = wheel(dsh.root / "links", "weather", "2.5").parent
    dsh("--profile", "lead", "plugin", "add", "snake@shop", "-f", links)
    dsh("--profile", "lead", "profile", "export", "team")
    dsh("--profile", "mate", "profile", "import", "team")
    assert "no source" in dsh("--profile", "mate", "plugin", "update", "weather", code=1).stderr

    dsh("catalog", "remove", "shop")
    assert "near has no source to update from" in refused(dsh, "plugin", "update", "near")


def test_search_is_offline_shows_text_as_text_and_outlives_a_bad_catalog(dsh):
    entries = [
        {"name": "lint", "source": "./a/x", "description": "Review\ncode \x1b[2J"},
        {"name": "review", "source": "./a", "skills": ["./x"], "category": "quality"},
        {"name": "project", "source": "./python"},
    ]
    files = {MARKETPLACE: {"name": "shop", "plugins": entries}, "python/setup.py": ""}
    shop = put(dsh.root / "shop", files | {"a/x/SKILL.md": skill("x")})
    dsh("catalog", "add", shop)
    assert "took 1 skill: x" in dsh("plugin", "add", "review@shop").stderr
    assert "builds nothing for a catalog" in refused(dsh, "plugin", "add", "project@shop")
    other = put(dsh.root / "other", {MARKETPLACE: {"name": "shop", "plugins": []}})
    assert "already" in dsh("catalog", "add", other, code=1).stderr
    shutil.rmtree(shop)
    dsh("catalog", "update", code=1)
    newer = dsh.write(dsh.home / "catalogs/newer.json", json.dumps({"version": 3}))

    found = dsh("plugin", "search", "REVIEW")
    assert found.stdout.splitlines() == [
        *("review (skills)", "  dsh plugin add review@shop"),
        *("lint (plugin)", "  Review code \\x1b[2J", "  dsh plugin add lint@shop"),
    ]
    assert f"{newer} has format version 3" in found.stderr
    [ours] = dsh("plugin", "search", "mcp", "servers", "--json").json()
    assert (ours["kind"], ours["command"]) == ("python", "dsh plugin add dsh-mcp-client")
    assert [(x["name"], x["plugins"]) for x in dsh("catalog", "list", "--json").json()] == [
        ("shop", 3)
    ]


def test_a_bad_entry_spoils_no_other():
    sources = [
        *(None, 1, "../out", "/etc", {}, {"source": "github"}, {"source": "url", "url": "ext::sh"}),
        *({"source": "github", "repo": "a/b"} | x for x in ({"sha": "main"}, {"ref": "--all"})),
        {"source": "git-subdir", "url": "a/b", "path": "../x"},
        *({"source": "pypi", "package": x} for x in ("./x", "x @ https://a.invalid/x.whl", "-e x")),
    ]
    bad = [{"name": f"n{number}", "source": each} for number, each in enumerate(sources)]
    bad += [None, {"name": "a; rm", "source": "./a"}, {"name": "A", "source": "./again"}]
    good = [
        {"name": "a", "source": "a", "description": 1, "tags": [1, "x"]},
        {"name": "b", "source": {"source": "url", "url": "git@a.invalid:o/r.git", "path": "p/"}},
        {"name": "c", "source": {"source": "url", "url": "https://u:hunter2@a.invalid/r"}},
    ]
    document = {"metadata": {"pluginRoot": "./plugins"}, "plugins": [*good, *bad]}
    entries, left_out = read_entries(document, Address("https://a.invalid/shop", "abc"))
    assert len(left_out) == len(bad)
    assert [each.location for each in entries] == [
        "git+https://a.invalid/shop@abc#subdirectory=plugins/a",
        "git+ssh://git@a.invalid/o/r.git#subdirectory=p",
        "git+https://a.invalid/r",
    ]
