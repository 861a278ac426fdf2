"""A lived-in machine: a home full of other programs' files, and repositories of a real size."""

import json
import time
from pathlib import Path

from bench.measure import environment, run

NOTES, LAST_LINE = "notes.txt", "The last line of the notes."
_FILES_IN_EACH = 20

# These turn off the installers' telemetry and their checks for updates. The last is APM's.
_SWITCHES = ("DO_NOT_TRACK", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
QUIET = dict.fromkeys(
    (*_SWITCHES, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "APM_E2E_TESTS"), "1"
)


def fill_home(home: Path, times: int = 1) -> None:
    """120 dotfiles, and 50 folders each of settings, caches and data; or so many `times` that."""
    home.mkdir(exist_ok=True)
    for number in range(120 * times):
        (home / f".program{number}rc").write_text("colour = true\n")
    for place in (".config", ".cache", ".local/share"):
        for number in range(50 * times):
            (folder := home / place / f"program{number}").mkdir(parents=True)
            (folder / "state").write_text("colour = true\n")


def fill_repository(workspace: Path, tracked: int, installed: int = 0) -> None:
    """Commit `tracked` files of 1 KiB, and put `installed` more in an ignored node_modules."""
    for number in range(tracked // _FILES_IN_EACH):
        directory = workspace / f"p{number // 50}/m{number % 50}"
        directory.mkdir(parents=True)
        for file in range(_FILES_IN_EACH):
            (directory / f"f{file}.py").write_text(f"# {number} {file}\n" + "x = 1\n" * 170)
    for number in range(installed // _FILES_IN_EACH):
        (package := workspace / f"node_modules/package{number}").mkdir(parents=True)
        (package / "package.json").write_text("{}\n")
        (package / "lib").mkdir()
        for file in range(_FILES_IN_EACH - 1):
            (package / f"lib/f{file}.js").write_text(f"exports.x = {file};\n")
    line = "Each of these lines of the notes has fifty characters."[:49]
    (workspace / NOTES).write_text(f"{line}\n" * 40 + f"{LAST_LINE}\n")
    (workspace / ".gitignore").write_text("build/\nnode_modules/\n")
    commit_all(workspace)
    (workspace / "build").mkdir()
    for name in ("untracked.txt", "build/out", "p1/m1/f1.py"):
        (workspace / name).write_text("changed\n")
    time.sleep(2)  # a file that is newer than this is read again by the next checkpoint


def write_plugin(root: Path, name: str, skills: int) -> None:
    """Write a Claude Code plugin, whose skills are about as long as real ones."""
    files = {".claude-plugin/plugin.json": json.dumps({"name": name, "version": "1.0.0"})}
    for skill in (f"{name}-skill{number}" for number in range(skills)):
        front = f"---\nname: {skill}\ndescription: Use when {skill} is wanted.\n---\n"
        files[f"skills/{skill}/SKILL.md"] = front + "Take one step, and check it.\n" * 150
        files[f"skills/{skill}/reference.md"] = f"More about {skill}.\n" * 200
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def commit_all(directory: Path) -> None:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    commit = (*identity, "commit", "--no-gpg-sign", "-qm", "All")
    for words in (("init", "--initial-branch=main"), ("add", "."), commit):
        run("git", "-c", "gc.auto=0", *words, cwd=directory, env=environment())
