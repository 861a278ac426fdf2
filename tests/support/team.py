"""People who share a repository, each with a home of their own."""

import tomllib

from tests.support.cli import Dsh
from tests.support.packages import commit_all, git


def start_project(dsh, *options):
    """Make the working directory a repository with a dsh.toml."""
    (dsh.cwd / "README.md").write_text("A repository.\n")
    commit_all(dsh.cwd)
    dsh("init", *options)


def teammate(lead, name="mate"):
    """Someone with an empty home and a clone, who reaches the same index and repositories."""
    (lead.root / name).mkdir()
    mate = Dsh(lead.root / name, lead.cache)
    mate.env = lead.env | {key: mate.env[key] for key in ("HOME", "DSH_HOME")}
    git(mate.root, "clone", str(lead.cwd), "work")
    return mate


def installed(dsh, **options):
    """The version of each of the project's plugins."""
    listed = dsh("plugin", "list", "--project", "--json", **options).json()
    return {each["name"]: each["version"] for each in listed}


def files(dsh):
    return [(dsh.cwd / name).read_bytes() for name in ("dsh.toml", "dsh.lock")]


def lock(dsh):
    return tomllib.loads((dsh.cwd / "dsh.lock").read_text())


def replace(file, old, new):
    data = file.read_bytes()
    assert old.encode() in data, data.decode()
    file.write_bytes(data.replace(old.encode(), new.encode()))
