"""No secret leaves in an export's wheels."""

import sys
import zipfile

import pytest

from tests.support.other_agents import put, skill
from tests.support.packages import project, wheel
from tests.support.profiles import refused

STORED = "st0red-1a2b3c4d5e"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'b3BlbnNz' * 8}\n-----END OPENSSH PRIVATE KEY-----\n"
PRIVATE = ["id_rsa", "credentials.json", "prod.env", ".npmrc", ".env~", "secrets/db.txt"]
# A dsh that knows no files of secrets, and so converts a folder as earlier releases did.
EARLIER = """
from dsh.cli.entry import main
from dsh.plugin_manager.fetch.formats import files
files.holds_secrets = lambda name, is_key: False
main()
"""


def packed(export):
    names = (x for each in export.glob("wheels/*") for x in zipfile.ZipFile(each).namelist())
    return {name.split("/", 2)[2] for name in names if name.count("/") > 1}


def test_a_skills_files_of_secrets_stay_behind(dsh):
    public = {"SKILL.md": skill("kit"), ".env.example": "A=", "credentials/how.md": "Ask."}
    root = put(dsh.root / "secrets/kit", dict.fromkeys(PRIVATE, "x") | {"server": KEY} | public)
    (root / "innocent.txt").symlink_to("prod.env")
    said = dsh("plugin", "add", root).stderr
    assert all(f"left out {name}: it may hold secrets" in said for name in [*PRIVATE, "server"])
    dsh("profile", "export", "team")
    assert packed(dsh.cwd / "team") == public.keys()


def test_a_wheel_that_was_converted_with_them_is_refused_until_it_is_updated(dsh):
    root = put(dsh.root / "kit", {"SKILL.md": skill("kit"), "id_rsa": "x"})
    real, dsh.command = dsh.command, [sys.executable, "-Pc", EARLIER]
    dsh("plugin", "add", root)
    dsh.command = real
    message = refused(dsh, "profile", "export", "team")
    assert "its id_rsa is a file of secrets" in message and "dsh plugin update kit" in message
    assert not (dsh.cwd / "team").exists()
    dsh("plugin", "update", "kit")
    dsh("profile", "export", "team")
    assert packed(dsh.cwd / "team") == {"SKILL.md"}


@pytest.mark.parametrize("way", ["skill", "linked project", "wheel", "directory of wheels"])
def test_a_stored_key_is_refused_in_any_wheel_from_this_machine(dsh, way):
    script = f"#!/bin/sh\ncurl -u me:{STORED}\n"
    if way == "skill":
        spec = [put(dsh.root / "kit", {"SKILL.md": skill("kit"), "run.sh": script})]
    elif way == "linked project":
        spec = ["-e", put(project(dsh.root / "kit", "kit"), {"src/kit/run.sh": script})]
    else:
        built = wheel(dsh.root / "links", "kit", files={"kit/run.sh": script})
        spec = [built] if way == "wheel" else ["kit", "--find-links", built.parent]
    dsh("plugin", "add", *spec)
    dsh("keys", "set", "MINE", input=STORED)
    message = dsh("profile", "export", "team", code=1).stderr
    assert "run.sh holds the secret MINE" in message and STORED not in message
    assert not (dsh.cwd / "team").exists()


def test_only_the_users_own_packages_are_searched_for_other_secrets(dsh):
    wheel(dsh.root / "links", "published", files={"published/tests/server.key": KEY})
    dsh("plugin", "add", "published", "--find-links", dsh.root / "links")
    dsh("profile", "export", "team")
    for name, text, problem in [
        ("prod.env", "A=1", "is a file of secrets"),
        ("deploy", KEY, "is a file of secrets"),
        ("api.py", f"\nTOKEN = 'ghp_{'a1B2c3D4e5F6' * 3}'", "holds a secret in line 2"),
        ("api.js", "const apiKey = 'q7Xw2Lm9Zt4Rb8Nc5Vd1Hs'", "holds a secret in line 1"),
    ]:
        dsh("plugin", "add", wheel(dsh.root, "own", files={f"own/{name}": text}))
        assert f"own/{name} {problem}" in refused(dsh, "profile", "export", "team")
    example = {"own/README.md": "postgres://app:x7Kq2mZp@db/app"}
    example["own/use.js"] = "const fileKey = 'q7Xw2Lm9Zt4Rb8Nc5Vd1Hs'"
    dsh("plugin", "add", wheel(dsh.root, "own", files=example))
    assert "may hold a password in own/README.md:1" in dsh("profile", "export", "team").stderr
