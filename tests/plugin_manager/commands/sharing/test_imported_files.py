"""An imported patch follows later imports and rollbacks, and an edited one stays."""

import shutil

import pytest

from dsh.plugin_manager.store.user_files import plan_file_update
from dsh.profiles.home import Profile
from tests.support.crashes import sabotaged
from tests.support.packages import REPORTER
from tests.support.profiles import directory, refused, whole_tree

TOOL = REPORTER.replace("__name__", "'mine'")


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "outcome"),
    [
        (b"a", b"a", b"b", "changes"),
        (b"a", b"a", None, "changes"),
        (b"a", None, b"a", "changes"),
        (None, b"\n", b"b", "changes"),
        (b"a", b"b", b"b", None),
        (b"a", b"mine", b"a", "edited"),
        (b"a", b"mine", b"b", "conflicts"),
        (b"a", b"mine", None, "conflicts"),
        (None, b"mine", b"b", "conflicts"),
        (b"a", "link", b"b", "conflicts"),
    ],
)
def test_only_a_file_that_is_as_imported_is_replaced(tmp_path, base, ours, theirs, outcome):
    profile = Profile(tmp_path, "p")
    profile.directory.mkdir(parents=True)
    if ours == "link":
        (tmp_path / "shared.yml").write_bytes(base)
        profile.patch_file.symlink_to(tmp_path / "shared.yml")
    elif ours:
        profile.patch_file.write_bytes(ours)
    merged = plan_file_update(profile, *({"patch.yml": x} if x else {} for x in (base, theirs)))
    assert [name for name, files in merged._asdict().items() if files] == [outcome] * bool(outcome)


def test_an_imported_patch_follows_imports_and_rollbacks_whenever_they_are_killed(dsh):
    def release(number):
        """The patch and its plugin file work only together."""
        (dsh.cwd / f"team/v{number - 1}.py").unlink(missing_ok=True)
        dsh.write(dsh.cwd / f"team/v{number}.py", f"VERSION = {number}{TOOL}")
        dsh.write(dsh.cwd / "team/patch.yml", f"- {{id: mine, name: ./v{number}.py}}")

    def own_files():
        return sorted(each.name for each in directory(dsh).glob("*.py*"))

    dsh("profile", "export", "team")
    patch = directory(dsh) / "patch.yml"
    template = patch.read_text()
    release(1)
    dsh("profile", "import", "team")
    dsh("profile", "rollback")
    assert (patch.read_text(), own_files()) == (template, [])
    dsh("profile", "rollback", "--to", "2")
    release(2)
    before = whole_tree(dsh.home)
    drift = dsh("profile", "import", "--check", "team", code=1).stdout
    assert "file patch.yml: as imported here, changed in the export" in drift
    assert whole_tree(dsh.home) == before

    for command, moment, version in (
        ("import team", r"os.rename .*/profile.json$", 1),
        ("import team", r"os.rename .*headless/v2.py$", 2),
        ("rollback", r"os.rename .*headless/patch.yml$", 1),
    ):
        sabotaged(dsh, "kill", moment, "profile", *command.split(), code=-9)
        assert dsh.value("mine")["version"] == version
        assert own_files() == [f"v{version}.py"]

    imported = patch.read_text()
    patch.write_text(edited := imported + "\n# my note")
    assert "never writes over it" in refused(dsh, "profile", "import", "team")
    assert "stay as they are" in dsh("profile", "rollback").stderr
    assert patch.read_text() == edited

    # A patch that the user wrote is still theirs after an import of the very same.
    shutil.copy(dsh.cwd / "team/v2.py", directory(dsh))
    patch.write_text(own := (dsh.cwd / "team/patch.yml").read_text())
    dsh("config", "set", "agents", "maxSteps=9")
    assert "- set agents.maxSteps" in dsh("profile", "import", "team").stdout
    dsh("profile", "rollback")
    assert patch.read_text() == own
