"""A wheel that seems to need no resolver gets the answer that uv would give."""

from tests.support.packages import library, wheel
from tests.support.profiles import refused


def add(dsh, *args):
    return dsh("plugin", "add", *args).stdout


def test_dependencies_come_and_go_with_a_new_build(dsh, index):
    library(index.directory, "dep")
    optional = {"requires": ["dep; extra == 'more'"], "metadata": ["Provides-Extra: more"]}
    assert "dep" not in add(dsh, path := wheel(dsh.root, "a", **optional))
    assert "+ dep==1.0" in add(dsh, f"{path}[more]")
    assert "- dep==1.0" in add(dsh, wheel(dsh.root, "a", "2.0"))


def test_metadata_that_cannot_be_read_is_not_passed_over(dsh):
    for line in ("Requires-Dist: dep>=0.1.*", "Requires-Python: >=4.*"):
        assert "invalid" in refused(dsh, "plugin", "add", wheel(dsh.root, "a", metadata=[line]))


def test_a_marker_that_means_nothing_is_left_to_uv(dsh):
    assert "+ a==1.0" in add(dsh, wheel(dsh.root, "a", requires=["httpx; os_name ~= 'posix'"]))


def test_the_users_constraints_hold(dsh):
    dsh.write(dsh.cwd / "banned.txt", "a>1")
    constrained = {"UV_CONSTRAINT": "banned.txt"}
    assert "a>1" in refused(dsh, "plugin", "add", wheel(dsh.root, "a"), env=constrained)
    dsh.write("config/uv/uv.toml", 'constraint-dependencies = ["a>1"]')
    assert "a>1" in refused(dsh, "plugin", "add", wheel(dsh.root, "a"))
