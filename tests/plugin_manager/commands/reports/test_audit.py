import shlex
from importlib.metadata import version

import pytest

from dsh import DshError
from dsh.plugin_manager.commands.reports.osv import (
    Advisory,
    Release,
    advisories_of,
    first_fix,
    flaws,
)
from tests.support.cli import NOWHERE
from tests.support.index import Index
from tests.support.osv import Osv, advisory
from tests.support.packages import commit_all, library, project, wheel


@pytest.fixture
def osv():
    with Osv() as service:
        yield service


def test_an_audit_from_doubt_to_findings_to_their_fix(dsh, index, osv):
    wheel(index.directory, "a", requires=["dep<2"])
    library(index.directory, "dep")
    library(index.directory, "acme-mixed")
    library(dsh.root / "links", "linked")
    commit_all(project(dsh.root / "repo", "cloned"))
    with Index(dsh.root / "private") as private:
        library(private.directory, "secret")
        local = library(dsh.root, "local", requires=["linked"])
        specs = ["a<2", "acme-mixed", "secret", local, f"git+{(dsh.root / 'repo').as_uri()}"]
        dsh("plugin", "add", *specs, "--index", private.url, "-f", dsh.root / "links")
    audit = ("plugin", "audit", "--service-url", osv.url)
    doubt = dsh(*audit, code=1)
    assert "cannot tell if these are public: a, acme-mixed, dep\n" in doubt.stderr
    assert "httpx" in osv.names and not osv.names & {"a", "dep"}

    osv.matches["dep", "1.0"] = [
        advisory("PYSEC-1", "Dep", "introduced 0", "fixed 2.0", aliases=["CVE-1"]),
        advisory("GHSA-1", "dep", "introduced 0", "fixed 2.0", aliases=["CVE-1"], summary="Bad"),
        advisory("GHSA-gone", "dep", "introduced 0", withdrawn="2026-01-01T00:00:00Z"),
    ]
    osv.matches["a", "1.0"] = [advisory("GHSA-2", "a", "introduced 0", "fixed 2.0")]
    osv.matches["httpx", version("httpx")] = [advisory("H", "httpx", "introduced 0", "fixed 99")]
    audit += ("--public", f"{index.url}/", "--private", "acme-*")
    report = dsh(*audit, "--json", code=1).json()
    a, dep, httpx = report["findings"]
    assert (dep["id"], dep["aliases"], dep["fixed"]) == ("GHSA-1", ["CVE-1", "PYSEC-1"], "2.0")
    assert (dep["needed_by"], httpx["needed_by"], httpx["supplier"]) == (["a"], ["dsh"], "host")
    assert httpx["command"].startswith("uv ") and "httpx" in httpx["command"]
    assert f"fixed in 2.0\n  run: {dep['command']}\n" in dsh(*audit, code=1).stdout
    unsent = {"acme-mixed", "secret", "local", "linked", "cloned"}
    unsent |= {"dsh-harness", "dsh-llm-deepseek"}
    assert {each["name"] for each in report["unchecked"]} == unsent and report["complete"]

    wheel(index.directory, "a", "2.0", requires=["dep>=2"])
    library(index.directory, "dep", "2.0")
    del osv.matches["httpx", version("httpx")]
    assert dep["command"] == "dsh plugin update a dep"
    with Index(dsh.root / "private") as private:
        dsh(*shlex.split(a["command"])[1:], "--index", private.url)
    assert "No known vulnerabilities in the" in dsh(*audit).stdout
    assert not osv.names & unsent

    failed = dsh("plugin", "audit", "--service-url", NOWHERE.replace("//", "//me:hush@"), code=1)
    assert "cannot be reached" in failed.stderr and "hush" not in failed.stderr
    assert failed.stdout == ""


def test_queries_go_in_batches_and_only_unfinished_ones_go_again(osv):
    releases = [Release(f"p{number}", "1") for number in range(1001)]
    osv.matches["p1000", "1"] = [advisory(id, "p1000") for id in ("A", "B/1")]
    osv.faults = [(503, {})]
    found = advisories_of(releases, osv.url)
    assert [each.id for each in found[releases[-1]]] == ["A", "B/1"]
    assert [len(batch) for batch in osv.batches] == [1000, 1000, 1, 1, 1]


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([(403, {})], "status 403"),
        ([(200, {})], "other than OSV's"),
        ([(200, "<html>")], "other than OSV's"),
        ([(200, {"results": [{"error": "no"}]})], "other than OSV's"),
        ([(200, {"results": []})], "0 results for 1"),
        ([(200, {"results": [{"vulns": [{"id": "lost"}]}]})], "vulns/lost with status 404"),
        ([(200, {"results": [{"next_page_token": "again"}]})] * 100, "not finished"),
    ],
)
def test_half_an_answer_is_never_clean(osv, faults, cause):
    osv.faults = list(faults)
    with pytest.raises(DshError, match=cause):
        advisories_of([Release("a", "1")], osv.url)


@pytest.mark.parametrize(
    ("records", "fix"),
    [
        (["introduced 0, fixed 1.1, introduced 1.4, fixed 1.10, introduced 2, fixed 2.1"], "1.10"),
        (["fixed 1.6, introduced 0"], "1.6"),
        (["introduced 0, last_affected 1.5"], None),
        (["introduced 0, fixed 1.6", "introduced 0, fixed 1.7"], "1.7"),
        (["introduced 0, fixed 1.6", "introduced 0, last_affected 1.6"], None),
        (["introduced 0, fixed 1.6", "introduced 0, last_affected 1.5"], "1.6"),
        (["introduced 0, fixed 1.6", "introduced 0, limit 1.6"], "1.6"),
        (["introduced 0, fixed 1.6, introduced 1.6, fixed 1.8"], "1.8"),
        (["introduced 0, fixed not-a-version"], None),
    ],
)
def test_the_fix_for_1_5(records, fix):
    advisories = [Advisory(**advisory("X", "A_b", *each.split(", "))) for each in records]
    advisories.append(Advisory(**advisory("X", "other", "introduced 0", "fixed 1.5.1")))
    assert first_fix(advisories, "a-b", "1.5") == fix


def test_aliases_join_records_through_one_another():
    aliases = {"A": ["X"], "B": ["Y"], "C": [], "D": ["X", "Y"]}
    groups = flaws(Advisory(id=id, aliases=each) for id, each in aliases.items())
    assert [[each.id for each in group] for group in groups] == [["C"], ["A", "B", "D"]]
