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
    dsh("plugin", "search")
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


def left_out(dsh, word):
    found = dsh("plugin", "search", word, "--json").json()
    return {each["name"]: [part["what"] for part in each["left_out"]] for each in found}


def test_each_agents_catalog_is_read_and_search_knows_what_would_be_left_out(dsh):
    def kit(name, agent, **fields):
        manifest = {"name": name, "description": f"Made for {agent}", **fields}
        return {f"{name}/{agent}/plugin.json": manifest, f"{name}/skills/s/SKILL.md": skill(name)}

    local = {"source": "local", "path": "./one"}
    closed = {"name": "closed", "source": local, "policy": {"installation": "NOT_AVAILABLE"}}
    far = {"name": "far", "source": "git@a.invalid:o/r.git", "lspServers": {"x": {}}}
    lists = {
        ".agents/plugins": [{"name": "one", "source": local}, closed],
        ".cursor-plugin": [{"name": "two", "source": "two"}, {"name": "one", "source": "gone"}],
        ".github/plugin": [{"name": "three", "source": "three"}, far],
    }
    files = {f"{k}/marketplace.json": {"name": "all", "plugins": x} for k, x in lists.items()}
    files |= kit("one", ".codex-plugin", apps="./.app.json") | {"one/.app.json": {"apps": {}}}
    files |= kit("two", ".cursor-plugin") | kit("two", ".claude-plugin")
    source = publish(dsh, "acme/all", files | kit("three", ".github/plugin"))
    assert dsh("catalog", "add", "github:acme/all").stdout == "all: 4 plugins, 1 left out\n"
    assert left_out(dsh, "made").keys() == {"one", "two", "three"}
    assert left_out(dsh, "far") == {"far": ["its language servers"]}
    assert "  would leave out its hosted connectors" in dsh("plugin", "search", "codex").stdout

    dsh("catalog", "add", source / ".github/plugin/marketplace.json", "--name", "file")
    said = dsh("plugin", "add", "one@all", "two@all", "three@file").stderr
    for each in ("one, read as a Codex", "two, read as a Cursor", "three, read as a Copilot"):
        assert each in said

    power = "---\nname: pay\ndescription: Takes payments\n---\nSteps."
    publish(dsh, "acme/powers", {"pay/POWER.md": power, "docs/README.md": ""})
    assert dsh("catalog", "add", "github:acme/powers").stdout == "powers: 1 plugin\n"
    gallery = [{"extensionName": "payroll", "url": "https://github.com/acme/payroll"}]
    dsh("catalog", "add", put(dsh.root, {"extensions.json": gallery}) / "extensions.json")
    found = [each["command"] for each in dsh("plugin", "search", "pay", "--json").json()]
    assert found == ["dsh plugin add pay@powers", "dsh plugin add payroll@gemini-extensions"]


def test_dependencies_and_renames_are_followed(dsh):
    def shop(names, version, **more):
        entries = [{"name": name, "source": f"./{place}"} for name, place in names.items()]
        entries.append({"name": "snake", "source": {"source": "pypi", "package": "weather"}})
        needs = ["base", "snake", {"name": "vault", "marketplace": "other"}]
        files = {f"set/{CLAUDE}": {"name": "set", "dependencies": needs}} | plugin(version, "a/")
        files[f"a/{CLAUDE}"] |= {"dependencies": [{"name": "set", "version": "^1"}]}
        put(dsh.root / "shop", files | {MARKETPLACE: {"name": "shop", "plugins": entries, **more}})
        dsh("catalog", "add", dsh.root / "shop")

    shop({"set": "set", "base": "a"}, "1")
    said = dsh("plugin", "add", "set@shop").stderr
    assert plugins(dsh).keys() >= {"set", "base"} and "weather" not in plugins(dsh)
    for each in ("plugin add vault@other", "plugin add snake@shop", "the range ^1"):
        assert each in said

    renames = {"base": "basis", "basis": "core", "old": None, "x": "y", "y": "x"}
    shop({"set": "set", "core": "a"}, "2", renames=renames)
    assert "base now comes from core@shop" in dsh("plugin", "update").stdout
    assert plugins(dsh)["base"][0] == "2" and "core" not in plugins(dsh)
    assert "Nothing to change" in dsh("plugin", "add", "basis@shop").stderr
    assert "withdrawn" in refused(dsh, "plugin", "add", "old@shop")
    assert "has no plugin 'x'" in refused(dsh, "plugin", "add", "x@shop")


def test_a_catalog_that_0_2_0_stored_still_serves(dsh):
    entry = {"name": "a", "kind": "plugin", "description": "", "keywords": "", "listed": {}}
    entry["location"] = str(put(dsh.root / "a", plugin("1")))
    document = {"version": 1, "source": "x", "commit": "", "time": 0, "entries": [entry]}
    put(dsh.home, {"catalogs/old.json": document})
    assert "+ a==1" in dsh("plugin", "add", "a@old").stdout


def test_a_catalogs_own_plugins_are_added_with_no_second_fetch(dsh):
    def shop(version, **fields):
        entries = [{"name": name, "source": f"./{name}"} for name in "abc"]
        files = {MARKETPLACE: {"name": "shop", "plugins": entries}}
        for name in "abc":
            files |= plugin(version, f"{name}/")
            files[f"{name}/{CLAUDE}"] |= {"description": f"shop-{name}", **fields}
        return publish(dsh, "acme/shop", files)

    source, kept = shop("1"), dsh.home / "cache/.catalogs/shop"
    dsh("catalog", "add", "github:acme/shop")
    assert left_out(dsh, "shop-a") == {"a": []}
    shop("2", lspServers={"x": {}})
    dsh("catalog", "update")
    assert [each.name for each in kept.iterdir()] == [git(source, "rev-parse", "HEAD")]
    away = source.rename(source.with_name("away"))
    dsh("plugin", "add", "--offline", "a@shop", "b@shop")
    assert left_out(dsh, "shop-a") == {"a": ["its language servers"]}

    for pack in kept.glob("*/objects/pack/*"):
        pack.unlink()
    assert "cannot fetch" in refused(dsh, "plugin", "add", "c@shop")
    away.rename(source)
    dsh("plugin", "add", "c@shop")
    assert {name: each[0] for name, each in plugins(dsh).items()} == dict.fromkeys("abc", "2")
    dsh("catalog", "remove", "shop")
    assert not kept.exists()
