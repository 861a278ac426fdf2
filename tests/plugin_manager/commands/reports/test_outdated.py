from tests.support.index import Index
from tests.support.packages import commit_all, git, library, project, sdist, wheel
from tests.support.profiles import on_disk, plugins


def test_what_is_newer_and_what_holds_it_back(dsh, index):
    newer = {
        "free": {},
        "ranged": {},
        "hosted": {"requires": ["httpx<0.1"]},
        "rival": {"requires": ["shared>=2"]},
        "future": {"metadata": ["Requires-Python: >=3.99"]},
        "shared": {},
    }
    for name in (*newer, "current", "unbuilt", "withdrawn", "retired"):
        library(index.directory, name)
    library(index.directory, "capping", requires=["shared<2"])
    library(dsh.root / "links", "linked")
    names = ["free", "ranged<2", "hosted", "rival", "future", "capping", "current", "unbuilt"]
    local = library(dsh.root, "local", requires=["linked"])
    dsh("plugin", "add", *names, "withdrawn", "retired", local, "-f", dsh.root / "links")
    for name, options in newer.items():
        library(index.directory, name, "2.0", **options)
    library(index.directory, "ranged", "1.5")
    library(index.directory, "withdrawn", "0.9")
    library(dsh.root / "links", "linked", "2.0")
    library(index.directory, "linked", "9.0")
    sdist(index.directory, "unbuilt", "2.0", mark=dsh.root / "ran")
    index.yanked["withdrawn-1.0-py3-none-any.whl"] = "it eats files"
    index.yanked["retired-1.0-py3-none-any.whl"] = ""

    before = on_disk(dsh)
    result = dsh("plugin", "outdated", "--json")
    found = {each["name"]: each for each in result.json()}
    assert {
        name: (x["fits"], x["latest"], *((y["kind"], y["package"]) for y in x["held_by"]))
        for name, x in found.items()
    } == {
        "free": ("2.0", "2.0"),
        "linked": ("2.0", "2.0"),
        "withdrawn": ("0.9", "0.9"),
        "retired": (None, None),
        "ranged": ("1.5", "2.0", ("range", None)),
        "hosted": ("1.0", "2.0", ("host", "httpx")),
        "rival": ("1.0", "2.0", ("package", "capping")),
        "shared": ("1.0", "2.0", ("package", "capping")),
        "future": ("1.0", "2.0", ("python", None)),
        "unbuilt": ("1.0", "2.0", ("build", None)),
    }
    assert (found["withdrawn"]["yanked"], found.pop("retired")["yanked"]) == ("it eats files", "")
    assert found["shared"]["needed_by"] == ["capping"]
    assert "or a repository: local\n" in result.stderr
    assert on_disk(dsh) == before and not (dsh.root / "ran").exists()

    (index.directory / "unbuilt-2.0.tar.gz").unlink()
    del index.yanked["retired-1.0-py3-none-any.whl"]
    dry = dsh("plugin", "update", "--dry-run", "--json").json()
    fits = {name: x["fits"] for name, x in found.items() if x["fits"] != x["installed"]}
    assert {x["name"]: x["new"] for x in dry["packages"] if x["new"] != x["old"]} == fits
    assert dry["generation"] is None and plugins(dsh)["free"][0] == "1.0"


def test_moved_refs_and_a_source_that_cannot_be_asked(dsh):
    repository = dsh.root / "repo"
    refs = {"head": "", "tagged": "@v1", "kept": "@v0", "pinned": None}
    for name in refs:
        project(repository / name, name, patch="[]")
    first = commit_all(repository)
    refs["pinned"] = f"@{first[:9]}"
    for tag in ("v0", "v1"):
        git(repository, "tag", "-am", tag, tag)
    specs = [f"git+{repository.as_uri()}{ref}#subdirectory={name}" for name, ref in refs.items()]
    with Index(dsh.root / "private") as private:
        private.login = "me:hush"
        url = private.url.replace("//", "//me:hush@")
        wheel(private.directory, "secret")
        dsh("plugin", "add", *specs, "secret", "--index", url)
        (repository / "news").touch()
        second = commit_all(repository)
        git(repository, "tag", "-fam", "v1", "v1")
        wheel(private.directory, "secret", "2.0")
        locked = dsh("plugin", "outdated", code=1)
        assert "could not check secret\n" in locked.stderr and "HEAD has moved" in locked.stdout
        table = dsh("plugin", "outdated", "--index", url).stdout
    assert [" ".join(line.split()) for line in table.splitlines()] == [
        "NAME INSTALLED FITS LATEST NOTES",
        f"head {first[:10]} - {second[:10]} HEAD has moved",
        "secret 1.0 2.0 2.0 -",
        f"tagged {first[:10]} - {second[:10]} the tag v1 has moved",
    ]
