"""A wheel that seems to need no resolver gets the answer that uv would give."""

import random

import pytest

from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.resolver import pins_at_hand, resolve_with_uv
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import pin_wheel
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.home import Profile
from dsh.profiles.manifest import AddedPackage
from tests.support.packages import library, wheel
from tests.support.profiles import refused


def add(dsh, *args):
    return dsh("plugin", "add", *args).stdout


def random_requirement(rng):
    name = rng.choice(["a", "b", "Old", "dep", "leaf", "httpx", "absent"])
    extra = rng.choice(["", "", "", "[more]", "[unknown]"])
    specifier = rng.choice(["", "", "", ">=1", "<2", "==1.*", "~=1.0", "!=1.0", ">=2.0rc1", ">0.1"])
    markers = ["extra == 'more'", "python_version < '3'", "os_name == 'posix' or extra == 'more'"]
    return name + extra + specifier + rng.choice(["", "", *(f"; {each}" for each in markers)])


def random_change(rng, live, directory):
    """New wheels, which may replace an installed plugin, and may need each other."""
    requirements, built = dict(live.manifest.requirements), {}
    for name in rng.sample(["a", "b", "old"], rng.randint(1, 2)):
        python = rng.choice([">=3", ">=3", ">=3", "<3", ">=4"])
        path = wheel(
            directory,
            name,
            rng.choice(["1.0", "1.0+local", "2.0rc1", "2.0"]),
            requires=[random_requirement(rng) for _ in range(rng.randint(0, 3))],
            metadata=["Provides-Extra: more", f"Requires-Python: {python}"],
        )
        built[name] = pin_wheel(live.profile, path)
        requirements[name] = AddedPackage(name, "path", rng.choice([(), ("more",)]))
    return Wanted(requirements, built)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_shortcut_gives_uvs_answer_or_none(dsh, index, seed):
    library(index.directory, "leaf")
    more = {"requires": ["leaf; extra == 'more'"], "metadata": ["Provides-Extra: more"]}
    library(index.directory, "dep", **more)
    add(dsh, wheel(dsh.root, "old", requires=["dep[more]"]))
    live, rng = open_profile(Profile(dsh.home, "headless")), random.Random(seed)
    uv = Uv(dsh.root / "uv", offline=True, variables={"UV_CACHE_DIR": str(dsh.root / "uv-cache")})
    answers = []
    for _ in range(150):
        wanted = random_change(rng, live, dsh.root / "wheels")
        if (pins := pins_at_hand(live, wanted)) is not None:
            assert pins == resolve_with_uv(live, wanted, uv).pins, wanted
            answers.append(frozenset(pins))
    assert 20 < len(answers) < 130 and len(set(answers)) > 5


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
