"""Random edits and commands, undone turn by turn, give each earlier tree back."""

import random
import shlex
import time

import pytest

from dsh.builtin.checkpoints import scan
from tests.builtin.checkpoints.support import bash, tree
from tests.builtin.sandbox.support import git, put, repository

NAMES = ["a", "b.txt", "x.log", "two words", "-dash", "naïve", "new\nline", ".env", "d"]
COMMANDS = [
    *("echo $RANDOM > {0}", "echo $RANDOM >> {0}", "printf 'a\\r\\n\\0\\377' > {0}", ": > {0}"),
    *("rm -rf {0}", "mv -T {0} {1}", "cp -aT {0} {1}", "mkdir -p {0}", "ln -f {0} {1}"),
    *(
        "chmod 700 {0}",
        "chmod 755 {0}",
        "chmod g+w {0}",
        "sed -i s/./Z/ {0}",
        "rm -f {0}; mkdir {0}",
    ),
    *("rm -rf {0}; ln -s {1} {0}", "rm -rf {0}; echo file > {0}", "git clean -fdxq"),
    "touch -r {0} $TMPDIR/t && printf Q | dd of={0} conv=notrunc && touch -r $TMPDIR/t {0}",
    "echo x > $'\\xff\\xfe'",
]


def random_path(chance):
    return "/".join([*chance.choices(["d", "src"], k=chance.randint(0, 2)), chance.choice(NAMES)])


def random_calls(chance):
    file = {"file_path": random_path(chance)}
    command = chance.choice(COMMANDS).format(
        *(shlex.quote(f"./{random_path(chance)}") for _ in "01")
    )
    return chance.choice(
        [
            *[[bash(command)]] * 4,
            [("read", file), ("write", file | {"content": str(chance.random())})],
            [("read", file), ("edit", file | {"old_string": "orig", "new_string": "edit"})],
        ]
    )


@pytest.mark.parametrize("kind", ["plain", "git", "large"])
@pytest.mark.parametrize("seed", range(3))
def test_undoing_gives_the_same_tree_back(machine, monkeypatch, kind, seed):
    chance, work = random.Random(f"{kind} {seed}"), machine.workspace
    put(work / ".gitignore", "*.log\n.env\n")
    for _ in range(2):
        for path in (work / random_path(chance) for _ in range(15)):
            if path.name != "d":
                put(path).chmod(chance.choice([0o600, 0o644, 0o755]))
        if kind != "plain" and not (work / ".git").exists():
            git(repository(work), "status")
    if kind == "large":  # git then says which files were touched, and holds the committed ones
        monkeypatch.setattr(scan, "WORTH_WATCHING", 1)
        monkeypatch.setattr(scan, "MANY_BYTES", 0)
        time.sleep(2.1)

    harness = machine.boot("full-access").harness
    harness.mount("dsh-checkpoints")
    session, trees = harness.ctx.sessions.create(), []
    for step in range(8):
        trees.append(tree(work))
        calls = [call for _ in range(chance.randint(1, 6)) for call in random_calls(chance)]
        harness.turn(calls=[bash("true"), *calls], session=session)
        if step == 4:
            harness.ctx.get("checkpoints").undo(session)
            assert tree(work) == trees.pop()
    assert len({str(each) for each in trees}) > 3
    assert any(machine.home.glob("checkpoints/*/watch")) == (kind == "large")
    while trees:
        harness.ctx.get("checkpoints").undo(session)
        assert tree(work) == trees.pop()
