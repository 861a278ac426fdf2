"""An older version than the index has is never taken in silence."""

import sys
from importlib.metadata import version

from tests.support.packages import library, wheel
from tests.support.profiles import plugins, refused


def test_the_hosts_pins_that_hold_a_dependency_back_are_named(dsh, index):
    library(index.directory, "big", "1.79")
    library(index.directory, "big", "1.190", requires=["click<8", "telemetry"])
    library(index.directory, "telemetry", requires=["importlib-metadata>=1,<2"])
    for each in ("1.0", "2.0"):
        library(index.directory, "capped", each)
    added = dsh("plugin", "add", wheel(dsh.root, "a", requires=["big", "capped<2"]))
    assert "+ big==1.79" in added.stdout and "capped" not in added.stderr
    for part in (
        "big 1.79, not 1.190",
        f"big 1.190 needs click<8, and click=={version('click')} is the host's pin",
        "telemetry needs importlib-metadata>=1,<2",
    ):
        assert part in added.stderr
    assert "big 1.79, not 1.190" in dsh("plugin", "update").stderr


def test_a_pin_of_the_profile_is_named_with_the_command_that_moves_it(dsh, index):
    library(index.directory, "shared")
    dsh("plugin", "add", wheel(dsh.root, "a", requires=["shared"]))
    library(index.directory, "shared", "2.0")
    wheel(index.directory, "b", "1.0")
    wheel(index.directory, "b", "2.0", requires=["shared>=2"])
    said = dsh("plugin", "add", "b").stderr
    assert "b 2.0 needs shared>=2, and shared==1.0 is the profile's pin" in said
    dsh(*said.partition("together: dsh ")[2].splitlines()[0].split())
    assert plugins(dsh)["b"][0] == "2.0"


def test_update_names_the_newer_version_and_the_range_in_its_way(dsh, index):
    wheel(index.directory, "notes")
    library(index.directory, "dep")
    added = dsh("plugin", "add", "notes==1.0", wheel(dsh.root, "a", requires=["dep<2"]))
    assert "warning" not in added.stderr
    wheel(index.directory, "notes", "1.1")
    library(index.directory, "dep", "2.0")
    said = dsh("plugin", "update", "notes", "dep").stderr
    assert "notes 1.1 is out, but it was added as notes==1.0" in said
    assert "dep 2.0 is out" in said and "depends on dep<2" in said
    assert "dsh plugin add 'notes>=1.1'" in said
    dsh("plugin", "add", "notes>=1.1")
    assert plugins(dsh)["notes"][0] == "1.1"


def test_a_version_that_caps_python_gives_way_to_an_older_one(dsh, index):
    cap = {"metadata": [f"Requires-Python: >=3.8,<3.{sys.version_info.minor}"]}
    library(index.directory, "dep", "1.0")
    for each in ("2.0", "3.0"):
        library(index.directory, "dep", each, **cap)
    added = dsh("plugin", "add", wheel(dsh.root, "a", requires=["dep"]))
    assert "+ dep==1.0" in added.stdout and "dep 3.0 requires Python" in added.stderr
    assert "Nothing to change" in dsh("plugin", "update").stderr
    message = refused(dsh, "plugin", "add", wheel(dsh.root, "b", requires=["dep>=2"]))
    assert "dep 3.0 requires Python" in message


def test_a_yanked_version_is_taken_only_if_pinned_and_with_the_reason(dsh, index):
    wheel(index.directory, "a", "0.9")
    index.yanked[wheel(index.directory, "a").name] = "deletes your files"
    assert "+ a==0.9" in dsh("plugin", "add", "a").stdout
    for words in (["add", "a==1.0"], ["update"]):
        assert 'is yanked (reason: "deletes your files")' in dsh("plugin", *words).stderr
