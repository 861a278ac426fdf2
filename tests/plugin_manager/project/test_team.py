"""A lead and a teammate, from the first add to a rollback."""

from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, skill
from tests.support.packages import REPORTER, commit_all, git, library, project
from tests.support.team import files, installed, lock, replace, start_project, teammate


def kit(version):
    manifest = {"name": "kit", "version": version}
    return {CLAUDE: manifest, "skills/plan/SKILL.md": skill("plan", f"Steps of {version}.")}


def test_a_lead_and_a_teammate(dsh, index):
    lead, ran = dsh, dsh.root / "ran"
    publish(lead, "acme/kit", kit("1.0"))
    entries = [{"name": name, "source": f"./{name}"} for name in ("lint", "base")]
    shop = {
        MARKETPLACE: {"name": "shop", "plugins": entries},
        f"lint/{CLAUDE}": {"name": "lint", "version": "1.0", "dependencies": ["base"]},
        "lint/skills/lint/SKILL.md": skill("lint"),
        "base/skills/base/SKILL.md": skill("base"),
    }
    publish(lead, "acme/shop", shop)
    library(index.directory, "dep")
    library(index.directory, "win")
    code = f"open({str(ran)!r}, 'w').close()\n{REPORTER}"
    requires = ["dep", "win; os_name == 'nt'"]
    project(lead.cwd / "tools/weather", "weather", code=code, requires=requires)

    start_project(lead)
    lead("catalog", "add", "--project", "github:acme/shop")
    lead("plugin", "add", "--project", "github:acme/kit", "./tools/weather", "lint@shop")
    lead("config", "set", "--project", "weather", "units=metric")
    commit_all(lead.cwd)
    first, pins = files(lead), lock(lead)["plugins"]
    assert b'weather = "./tools/weather"\n' in first[0] and b'units = "metric"' in first[0]
    assert [(x["name"], x.get("marker")) for x in pins["weather"]["packages"]] == [
        ("dep", None),
        ("win", "os_name == 'nt'"),
    ]
    assert pins["kit"]["commit"] == git(lead.root / "hub/acme/kit", "rev-parse", "HEAD")
    assert not any(x.encode() in first[1] for x in (str(lead.root), index.address, ".whl"))
    assert "weather" not in lead("plugin", "list").stdout

    # The sources move on, and the teammate still gets what the lead has.
    publish(lead, "acme/kit", kit("2.0"))
    publish(lead, "acme/shop", {f"lint/{CLAUDE}": {"name": "lint", "version": "2.0"}})
    library(index.directory, "dep", "2.0")
    mate = teammate(lead)
    ran.unlink()
    mate("sync", "--check")
    assert not mate.home.exists()
    question = mate("sync", "--frozen", code=1).stderr
    for shown in (
        f"installs kit from github:acme/kit, at commit {pins['kit']['commit'][:12]}",
        "installs weather from ./tools/weather, as Python code that runs with all your rights",
        "with the packages dep 1.0\n",
        "installs base from base@shop",
        "sets weather.units to metric",
    ):
        assert shown in question
    assert not ran.exists()
    assert "+ dep==1.0" in mate("sync", "--frozen", "--yes", cwd=mate.cwd / "tools").stdout
    expected = {"kit": "1.0", "weather": "1.0", "lint": "1.0", "base": "0"}
    assert installed(mate) == expected
    assert not git(mate.cwd, "status", "--porcelain") and not (mate.home / "catalogs").exists()
    assert "Nothing to change" in mate("sync").stderr
    assert mate.value("weather") == {"version": "1.0", "config": {"units": "metric"}}

    # The lead reviews one update and takes it. The teammate is asked about that alone.
    outdated = lead("plugin", "outdated", "--project", "--json").json()
    assert {each["name"] for each in outdated} == {"kit", "lint", "dep"}
    assert "+Steps of 2.0." in lead("plugin", "diff", "--project", "kit").stdout
    assert files(lead) == first
    lead("plugin", "update", "--project", "kit")
    assert {x for x, pin in lock(lead)["plugins"].items() if pin != pins[x]} == {"kit"}
    commit_all(lead.cwd)
    publish(lead, "acme/kit", kit("3.0"))
    git(mate.cwd, "pull")
    assert "dsh.lock" in mate("sync", "--check", code=1).stderr
    assert "+Steps of 2.0." in mate("plugin", "diff", "--project", "kit").stdout
    question = mate("sync", "--frozen", code=1).stderr
    assert "updates kit" in question and "weather" not in question
    mate("sync", "--frozen", "--yes")
    assert installed(mate) == expected | {"kit": "2.0"}

    # A rollback takes the lock back, and keeps what was typed meanwhile.
    replace(lead.cwd / "dsh.toml", "[plugins]", "[plugins] # ours")
    lead("profile", "rollback", "--project")
    assert files(lead) == [first[0].replace(b"[plugins]", b"[plugins] # ours"), first[1]]
    assert installed(lead) == expected
    lead("sync", "--check")

    # An edit of the repository's own plugin needs a yes, and no new lock.
    replace(mate.cwd / "tools/weather/pyproject.toml", '"1.0"', '"1.1"')
    assert "updates weather" in mate("sync", "--frozen", code=1).stderr
    mate("sync", "--frozen", "--yes")
    assert installed(mate)["weather"] == "1.1"
    replace(mate.cwd / "tools/weather/pyproject.toml", "'dep'", "'dep>=2'")
    assert "requires other packages" in mate("sync", "--check", code=1).stderr
    assert "+ dep==2.0" in mate("sync", "--yes").stdout

    assert "project in" in mate("doctor", code=None).stdout

    lead("plugin", "remove", "--project", "lint", "weather")
    assert lock(lead)["plugins"].keys() == {"kit"} and b"units" not in files(lead)[0]
