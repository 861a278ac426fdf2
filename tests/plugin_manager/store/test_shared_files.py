"""Files clash only when their content does, and it matters."""

import pytest

from tests.support.packages import library, wheel
from tests.support.profiles import directory, refused

PKGUTIL = "# A namespace.\n__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"


@pytest.mark.parametrize("together", [True, False])
def test_siblings_install_and_each_outlives_the_other(dsh, together):
    def sibling(name, init):
        files = {"acme/__init__.py": init, f"acme/{name}.py": "", "same.py": "VERSION = 'same'"}
        strays = {"tests/__init__.py": f"VERSION = {name!r}", "README.md": name}
        return wheel(dsh.root, name, files=files | strays, scripts=["same = same:main"])

    wheels = [sibling("a", ""), sibling("b", PKGUTIL), sibling("c", "")]
    for specs in [wheels] if together else [[each] for each in wheels]:
        dsh("plugin", "add", *specs)
    dsh("doctor")
    dsh("plugin", "remove", "a", "b")
    run = dsh.turn(*(("c", {"module": name}) for name in ("acme.c", "acme.a", "same", "tests")))
    assert [each["value"] for each in run.results] == ["found", None, "same", "c"]
    dsh("doctor")
    dsh("profile", "rollback")
    dsh("doctor")


@pytest.mark.parametrize(
    "path",
    ["{name}-1.0.data/scripts/tool", "{name}-1.0.data/data/share/x", "hook.pth", "acme/util.py"],
)
def test_one_file_with_two_contents_is_refused(dsh, path):
    def owner(name):
        files = {path.format(name=name): f"# {name}\n", "acme/__init__.py": ""}
        return wheel(dsh.root, name, files=files)

    assert "both a and b" in refused(dsh, "plugin", "add", owner("a"), owner("b"))
    dsh("plugin", "add", owner("a"))
    assert path.rpartition("/")[2] in refused(dsh, "plugin", "add", owner("b"))


def test_one_command_with_two_meanings_is_refused_and_so_is_a_file_of_the_environment(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a", scripts=["tool = a:main"]))
    b = wheel(dsh.root, "b", scripts=["tool = b:main"])
    assert "'bin/tool' is claimed by both a and b" in refused(dsh, "plugin", "add", b)
    c = library(dsh.root, "c", files={"c-1.0.data/data/pyvenv.cfg": ""})
    assert "pyvenv.cfg" in refused(dsh, "plugin", "add", c)


def test_doctor_notices_a_shared_file_that_changed(dsh):
    dsh("plugin", "add", *(wheel(dsh.root, name, files={"same.py": "x = 1"}) for name in "ab"))
    next(directory(dsh).glob("generations/2/envs/*/lib/*/site-packages/same.py")).write_text("")
    assert "same.py" in dsh("doctor", code=1).stdout
    dsh("profile", "rebuild")
    dsh("doctor")


def test_real_siblings_and_setuptools(dsh):
    dsh.use_real_index()
    siblings = ["backports.tarfile==1.2.0", "backports.functools-lru-cache==2.0.0"]
    dsh("plugin", "add", wheel(dsh.root, "a", requires=[siblings[0], "setuptools"]))
    dsh("plugin", "add", wheel(dsh.root, "b", requires=[siblings[1]]))
    dsh("doctor")
    dsh("plugin", "remove", "a")
    assert dsh.value("b", {"module": "backports.functools_lru_cache"}) == "found"
    dsh("doctor")
