"""Run each cookbook page as a reader would, in one shell and a scratch repository, on dsh's wheel.

A fence marked `file=PATH` is written to PATH, from the repository's top. In a `console` fence,
`$ ` starts a command (`\\` continues it, and a last `# exits N` expects that status), and each
other line must be in its output, with `...` for anything. Other fences are not run.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.cli import ROOT
from tests.support.installing import use_installed

FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Reader"), ("EMAIL", "reader@example.com"))
}


def steps(page, top):
    """Each command, with the lines expected of it."""
    yield "git init -q -b main && git commit -q --allow-empty -m Start", []
    for _, _, info, body in FENCE.findall(page):
        body = textwrap.dedent(body)
        if name := re.search(r"\bfile=(\S+)", info):
            path = top / name[1]
            directory, text, file = map(shlex.quote, (str(path.parent), body, str(path)))
            yield f"mkdir -p {directory} && printf %s {text} > {file}", []
        elif info.strip() == "console":
            assert body.startswith("$ "), f"a console block must start with a command:\n{body}"
            for command, expected in COMMAND.findall(body):
                yield command, [line.strip() for line in expected.splitlines() if line.strip()]


def follow(page, dsh, checkout=ROOT):
    todo, records = list(steps(page, dsh.cwd)), dsh.root / "records"
    records.mkdir()
    script = records / "page.sh"
    with script.open("w", encoding="utf-8") as file:
        for number, (command, _) in enumerate(todo):
            record = shlex.quote(str(records / str(number)))
            print(f"{{ {command}\n}} > {record}.out 2>&1; echo $? > {record}.status", file=file)
    env = {name: value for name, value in dsh.env.items() if not name.startswith("GIT_")} | AUTHOR
    env["PATH"] = f"{Path(dsh.command[0]).parent}{os.pathsep}{env['PATH']}"
    env |= {"DSH_CHECKOUT": str(checkout), "GIT_CONFIG_GLOBAL": os.devnull}
    options = {"cwd": dsh.cwd, "env": env, "stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(["bash", script], **options) as shell:
        try:
            shell.wait(timeout=600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # and any server that the page left running

    for number, (command, expected) in enumerate(todo):
        status = records / f"{number}.status"
        assert status.exists(), f"the shell ended at:\n$ {command}"
        output = status.with_suffix(".out").read_text(encoding="utf-8")
        wanted = re.search(r"# exits (\d+)$", command)
        shown = f"$ {command}\n{output}"
        assert int(status.read_text()) == int(wanted[1] if wanted else 0), f"wrong status:\n{shown}"
        for line in expected:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(pattern, output), f"no line {line!r} in:\n{shown}"


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("docs/guides/cookbook/*.md")), ids=lambda p: p.stem
)
def test_the_page_works(page, dsh, built):
    use_installed(dsh, built, "pytest")
    dsh.use_real_index()
    text = page.read_text(encoding="utf-8")
    assert "```console" in text, "a cookbook page has commands to run"
    follow(text, dsh)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("$ false", "wrong status"),
        ("$ true # exits 1", "wrong status"),
        ("$ echo a \\\n  b c\na ... d", "no line"),
        ("$ echo a\n$ echo b\na", "no line"),
        ("$ exit", "the shell ended"),
    ],
)
def test_a_page_that_is_wrong_fails(dsh, block, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(f"```console\n{block}\n```\n", dsh)
