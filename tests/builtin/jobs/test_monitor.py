"""What becomes hidden or protected under a job is kept from it, or the next turn stops it."""

import shutil

import pytest

from dsh.builtin.jobs import table
from tests.builtin.sandbox.support import git, put, repository, save

pytestmark = pytest.mark.slow

WAIT = "touch src/started && until [ -e src/go ]; do sleep 0.01; done"


@pytest.fixture
def start(confined, monkeypatch):
    """Returns a function that starts a job, which runs the command after `src/go` appears."""
    monkeypatch.setattr(table, "FIRST_SECONDS", 0.01)
    repository(confined.workspace)

    def started(command="true", **config):
        confined.boot(**config).harness.mount("dsh-jobs")
        confined.bash(f"{WAIT}; {command}", run_in_background=True)
        confined.succeeds("until [ -e src/started ]; do sleep 0.01; done")

    return started


def ending(machine):
    return machine.value("job_output", job_id="1", wait=True, timeoutMs=20_000)


def finish(machine):
    machine.harness.turn()
    put(machine.workspace / "src/go")
    return ending(machine)


def test_a_store_that_appears_or_is_replaced_is_never_seen_and_stops_nothing(confined, start):
    user = confined.root / "user"
    for name in (".netrc", ".aws/credentials", ".docker/plugins/x", ".config/git/ignore"):
        put(user / name, "public")
    stores = [".netrc", ".npmrc", ".aws/credentials", ".docker/config.json", ".config/gh/hosts.yml"]
    stores.append("../dsh/chat-history")
    start(f"cd; cat {' '.join(stores)} .config/git/ignore 2> /dev/null")
    (user / ".aws").rename(user / "old")
    for name in stores:
        save(user / name, "private")
    job = finish(confined)
    assert (job["output"], job["status"]) == ("public", "exit 1")


def test_ordinary_work_stops_no_job(confined, start):
    work = confined.workspace
    put(work / "node_modules/.pnpm/a/x").with_name("package.json").hardlink_to(
        put(confined.outside / "a")
    )
    start("cat src/a.txt src/new/b.txt")
    save(work / "src/a.txt", "a"), put(work / "src/new/b.txt", "b"), put(work / ".env")
    git(work, "switch", "-qc", "topic"), git(work, "commit", "-qam", "second")
    git(work, "config", "user.name", "me")
    (work / "node_modules/.pnpm/b").hardlink_to(put(confined.outside / "b"))
    confined.succeeds("mkdir src/out && echo x > src/out/a && ln src/out/a src/out/b")
    job = finish(confined)
    assert (job["output"], job["status"]) == ("ab", "exit 0")


@pytest.mark.parametrize(
    ("path", "make", "now"),
    [
        ("src/linked", lambda path, other: path.hardlink_to(put(other / "f")), "protected"),
        ("src/vault", lambda path, _: put(path), "hidden"),
    ],
)
def test_a_job_is_stopped_when_something_in_its_reach_is_to_be_kept_from_it(
    confined, start, path, make, now
):
    start(hide=["src/vault"] * (now == "hidden"))
    make(confined.workspace / path, confined.outside)
    confined.harness.turn()
    status = ending(confined)["status"]
    assert status.startswith(f"stopped, since {confined.workspace / path} is now {now}")


def test_a_job_may_write_the_repositories_that_it_makes(confined, start):
    make = "git clone -q . src/own && git init -q --bare src/bare"
    start(f"{make} && rm src/go && {WAIT} && rm -r src/own")
    confined.succeeds("touch src/go; while [ -e src/go ]; do sleep 0.01; done")
    assert finish(confined)["status"] == "exit 0"


def test_a_protected_path_that_is_replaced_is_not_written(confined, start):
    start("touch .git/hooks/pre-commit")
    shutil.rmtree(confined.workspace / ".git")
    git(confined.workspace, "init", "-q")
    if confined.backend == "bubblewrap":  # whose mount went with the old one
        confined.harness.turn()
        assert ending(confined)["status"].startswith("stopped")
    else:
        assert finish(confined)["status"] == "exit 1"
    assert not (confined.workspace / ".git/hooks/pre-commit").exists()


def test_a_job_that_may_write_is_stopped_when_the_mode_becomes_read_only(confined, start):
    start()
    confined.harness.ctx.permissions.choose(None, "read-only")
    assert ending(confined)["status"].startswith("stopped, since the workspace is now read-only")
