"""Random turns, undone and redone: each earlier tree comes back, and no byte is lost."""

import random
import shlex
import subprocess
import time

import pytest

from dsh import DshError
from dsh.builtin.checkpoints import scan
from tests.builtin.checkpoints.support import bash, between_calls, second_session, tree
from tests.builtin.sandbox.support import git, put, repository

pytestmark = pytest.mark.slow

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
        # In real time: git compares whole seconds, so a newer file could change unnoticed.
        time.sleep(scan.SETTLED_AFTER / 10**9 + 0.1)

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


LIMITS = {"maxFileMib": 1, "maxStoreMib": 32}
PLACES = [
    *("src", "src/a.txt", "src/b", "data", "data/x.csv", "data/deep", "data/deep/y", "x.log"),
    *("models", "models/weights", "video", "huge", "new", "src/new", "data/new"),
]
OF_THE_MODEL = [
    *("mv -T {0} {1}", "mv -T {0} {1}", "mv -T {0} {0}.old; echo $RANDOM > {0}", "rm -rf {0}"),
    *("echo $RANDOM$RANDOM > {0}", "echo $RANDOM >> {0}", "cp -T {0} {1}", "git clean -fdxq"),
    *("head -c 1100000 /dev/urandom > {0}", "mkdir -p {0}"),
]
OF_THE_USER = ["echo {2} > {0}", "echo {2} >> {0}", "rm -f {0}", "mv -nT {0} {1}"]


def contents(*roots):
    return {content for root in roots for _, content in tree(root).values()} - {None}


@pytest.mark.parametrize("seed", range(8))
def test_no_byte_is_lost_whoever_else_is_at_work(machine, seed):
    chance, work = random.Random(seed), machine.workspace
    put(work / ".gitignore", "/data/\n*.log\n/models/\n/huge/\n")
    repository(work)
    for name in ("src/b", "data/x.csv", "data/deep/y", "x.log"):
        put(work / name, chance.randbytes(20))
    for name in ("models/weights", "video"):
        put(work / name, chance.randbytes(2**20 + 1))
    for number in range(9):
        put(work / f"huge/{number}", chance.randbytes(10) + bytes(1_000_000))
    machine.backend = "bubblewrap"
    harness = machine.boot().harness
    harness.mount("dsh-checkpoints", LIMITS)
    checkpoints, session = harness.ctx.get("checkpoints"), harness.ctx.sessions.create()
    # The user lets large files be renamed, which an undo can take back, and nothing else.
    harness.ctx.approval.answer_with(lambda call, _: call.args["command"].startswith("mv -nT"))

    def command(choices):
        return chance.choice(choices).format(*chance.sample(PLACES, 2), chance.random())

    def models_call():
        name, args = bash(command(OF_THE_MODEL if chance.random() < 0.8 else ["mv -nT {0} {1}"]))
        asks = args["command"].startswith("mv -nT") or chance.random() < 0.1
        return name, args | ({"write": ["."]} if asks else {})

    def somebody_else():
        was, had = tree(work), contents(work)
        if chance.random() < 0.6:
            subprocess.run(command(OF_THE_USER), shell=True, cwd=work, capture_output=True)
        else:
            second_session(machine, bash(command(OF_THE_USER)), **LIMITS)
        now = tree(work)
        theirs.update({x: now.get(x) for x in was | now if was.get(x) != now.get(x)})
        precious.difference_update(had - contents(work))
        precious.update(contents(work) - had)

    for _ in range(4):
        before, precious, theirs = tree(work), contents(work), {}
        calls = [models_call() for _ in range(chance.randint(2, 4))]
        others = {n: somebody_else for n in range(1, len(calls)) if chance.random() < 0.35}
        with between_calls(harness, others):
            harness.turn(calls=calls, session=session)
        after = tree(work)
        try:
            done = checkpoints.undo(session)
        except DshError as refusal:
            assert theirs and tree(work) == after, refusal.message
            done = checkpoints.undo(session, force=True)
        else:
            # mv copies from one of the sandbox's mounts to another, and a copy of huge/ stays.
            leaves_more = any(note.startswith("Left as the turn") for note in done.notes)
            assert theirs or before.items() <= tree(work).items()
            assert theirs or leaves_more or before == tree(work)
            kept = {x: entry for x, entry in theirs.items() if entry == after.get(x)}
            assert all(tree(work).get(x) == y for x, y in kept.items() if y and y[1])
        found = contents(work, *machine.home.glob("checkpoints/undone/*/overwritten"))
        if not done.notes[0].startswith("Nothing"):
            checkpoints.redo(session)
        assert tree(work) == after
        assert precious <= found | contents(work)
