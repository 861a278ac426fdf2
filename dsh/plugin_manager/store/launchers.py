"""Write a plugin's launchers: the scripts, first on its PATH, that stand in for `npx` and the like.

So a pinned command is found however it is called: directly, by a shell, or from a `#!` line. A call
that was not pinned goes on to the real program. Beside the scripts lie links to the runtimes.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path
from dsh.plugin_manager.resolve.runtimes import NPM, Launch, Lock, Locks, digest_of, needs_of
from dsh.plugin_manager.trees import delete, sync_tree
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import ABI
from dsh.profiles.packages import short_name

_SCRIPT = """#!/bin/sh
here=${{0%/*}}
{cases}
IFS=:
for each in $PATH; do
    [ "$each" != "$here" ] && [ -x "$each/{program}" ] && exec "$each/{program}" "$@"
done
echo "{program}: command not found" >&2
exit 127
"""


def directory_of(profile: Profile, lock: Lock) -> Path:
    platform = sys.platform, os.uname().machine
    return profile.runtimes / digest_of([lock, platform if lock.ecosystem == NPM else ABI])


def check_program(launch: Launch, lock: Lock, profile: Profile) -> None:
    """Refuse a launch whose program is not in its runtime. PATH might have another of that name."""
    if lock.ecosystem == NPM:
        _command(launch, lock)
    elif launch.run and not (directory_of(profile, lock) / "bin" / launch.run[0]).exists():
        hint = "the plugin must name one that it has, as in `uvx --from PACKAGE PROGRAM`"
        raise DshError(f"it has no program {launch.run[0]!r}", hint)


def _command(launch: Launch, lock: Lock) -> Sequence[str]:
    """By default npx runs its package's only program, or the one that has the package's name."""
    if launch.run or lock.ecosystem != NPM:
        return launch.run
    entry = lock.packages[f"node_modules/{lock.direct[0]}"]
    programs, name = entry.get("bin", {}), entry["name"].rpartition("/")[2]
    if len({*programs.values()}) != 1 and name not in programs:
        message = f"{entry['name']} has no one program to run: {', '.join(programs) or 'none'}"
        raise DshError(message, "the plugin must name it, as in `npx -p PACKAGE PROGRAM`")
    return [name if name in programs else next(iter(programs))]


def write_launchers(snapshot: Snapshot, locks: Locks) -> None:
    """Replace the environment's launchers. A link to a missing runtime marks it as to be done."""
    final = snapshot.environment.launchers
    draft = final.with_name("launchers.draft")
    delete(draft)
    if final.exists():
        delete(final.rename(draft))  # so that a kill leaves all of them or none
    for name, runtimes in locks.items():
        if runtimes:
            _write_for(snapshot, name, runtimes, draft / name)
    if draft.exists():
        sync_tree(draft)
        draft.rename(final)


def _write_for(snapshot: Snapshot, name: str, locks: Mapping[str, Lock], directory: Path) -> None:
    needs, profile = needs_of(snapshot, name), snapshot.profile
    root, is_linked = snapshot.environment.site_packages / needs.root, os.path.isabs(needs.root)
    directory.mkdir(parents=True)
    locks = {label: lock for label, lock in locks.items() if not lock.problem}
    for label, lock in locks.items():
        runtime, need = directory_of(profile, lock), needs.runtimes.get(label)
        _link(directory / runtime.name, runtime)
        # Node looks for a module above the file that imports it. A linked plugin has its own.
        if need and need.ecosystem == NPM and need.directory and root.is_dir() and not is_linked:
            _link(root / need.directory / "node_modules", runtime / "node_modules")
    start = shlex.quote(needs.root) if is_linked else _beside(os.path.relpath(root, directory))
    for program in {each.program for each in needs.launches}:
        cases = []
        for launch in (each for each in needs.launches if each.program == program):
            steps = "\n    ".join(_steps(launch, locks.get(launch.need), profile, name, start))
            cases.append(f"case {_test(launch)})\n    {steps}\nesac")
        script = directory / Path(program).name
        script.write_text(_SCRIPT.format(cases="\n".join(cases), program=program), "utf-8")
        script.chmod(0o755)


def _test(launch: Launch) -> str:
    given = "|".join(f"${{{number}}}" for number in range(1, len(launch.words) + 1))
    pattern = "*".join(map(shlex.quote, "|".join(launch.words).split("*")))
    return f'"{given}" in {pattern}'


def _steps(
    launch: Launch, lock: Lock | None, profile: Profile, name: str, root: str
) -> Iterator[str]:
    """Yield the shell code that runs one pinned command. `root` is code for the plugin's root."""
    fix = "plugin show " + short_name(name) if lock is None else "doctor"
    message = f"{launch.need} is not installed; see `dsh {fix}`"
    failure = f"echo {shlex.quote(message)} >&2; exit 127"
    if lock is None:
        yield failure
        return
    runtime = _beside(directory_of(profile, lock).name)
    programs = f"{runtime}/{'node_modules/.bin' if lock.ecosystem == NPM else 'bin'}"
    yield f"shift {len(launch.words) - launch.kept}"
    if launch.yields:
        own = shlex.quote(f"node_modules/.bin/{launch.words[-1].rpartition('/')[2]}")
        yield f'[ -x {own} ] && exec {own} "$@"'
    yield f"[ -d {runtime} ] || {{ {failure}; }}"
    yield f'export PATH={programs}:"$PATH"'
    if launch.imports:
        paths = ":".join(f"{root}/{shlex.quote(each)}" for each in launch.imports)
        yield f'export PYTHONPATH={paths}"${{PYTHONPATH:+:$PYTHONPATH}}"'
    if launch.chdir:
        yield f"cd {root}/{shlex.quote(launch.chdir)} || exit 127"
    yield f'exec {shlex.join(_command(launch, lock))} "$@"'


def _beside(path: str) -> str:
    return f'"$here"/{shlex.quote(path)}'


def _link(link: Path, target: Path) -> None:
    """Link relatively, so that the home can move."""
    delete(link)
    link.symlink_to(os.path.relpath(target, link.parent))
    fsync_path(link.parent)
