"""What a change does to the runtimes of converted plugins, for the summary and for consent."""

import os
from collections.abc import Iterator

from dsh.core.errors import DshError
from dsh.plugin_manager.resolve.runtimes import Lock, Locks, moves, needs_of, read_locks
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import is_converted, short_name

_LISTED = 5


def pin_loosenings(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """A server's command can stay the same while its code changes, so each moved pin counts."""
    old, new = _locks(before), _locks(after)
    for name in filter(is_converted, after.manifest.added):
        shown, known = short_name(name), needs_of(before, name).unpinned
        for each in needs_of(after, name).unpinned:
            if each not in known:
                yield f"lets {shown} run a command that is not pinned, {each}"
        moved = [x for x in moves(old.get(name, {}), new.get(name, {})) if x[2]]
        if moved and any(not lock.problem for lock in old.get(name, {}).values()):
            listed = (f"{x} {was} to {now}" if was else f"{x} {now} (new)" for x, was, now in moved)
            rest = f" and {len(moved) - _LISTED} more" if len(moved) > _LISTED else ""
            yield f"moves the pins of {shown}: {', '.join([*listed][:_LISTED])}{rest}"


def pin_lines(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """List each moved pin. Of a plugin that comes or goes, only the packages that it names."""
    old, new = _locks(before), _locks(after)
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name, {}), new.get(name, {})
        direct = {package for lock in (was | now).values() for package in lock.direct}
        is_update = all(any(x.packages for x in side.values()) for side in (was, now))
        for package, *versions in moves(was, now):
            for sign, version in zip("-+", versions, strict=True):
                if version and (is_update or package in direct):
                    yield f"{sign} {package}=={version} (pinned for {short_name(name)})"
        if was and now and was != now and not moves(was, now):
            yield f"~ what is pinned for {short_name(name)} was installed again"


def pin_account(snapshot: Snapshot, name: str) -> dict[str, list[str]]:
    """Say what is pinned for a plugin, what is not, and what was left out."""
    locks = _locks(snapshot).get(name, {})
    shown = short_name(name, snapshot.manifest.added)
    allow = snapshot.profile.command(f"plugin allow {shown} build")
    update = snapshot.profile.command(f"plugin update {shown}")
    needs, pinned, left_out = needs_of(snapshot, name), [], []
    for label, lock in locks.items():
        if lock.manifest and os.path.isabs(needs.root) and needs.runtimes[label].directory:
            left_out.append(
                f"{label}: a linked plugin uses its own node_modules; run `npm install`"
            )
        elif lock.problem:
            fix = f"To allow a build, with all your rights: {allow}" if lock.needs_build else ""
            problem = lock.problem.rstrip(".")
            left_out.append(f"{label}: {problem}. {fix or f'Once that is mended: {update}'}")
        elif lock.packages:
            pinned.append(f"{label}: {_contents(lock)}")
        if lock.with_scripts() and not lock.scripts:
            left_out.append(
                f"the install scripts of {', '.join(lock.with_scripts())}: they would run with "
                f"all your rights. If it needs them: {allow}"
            )
    return {
        "pinned": pinned,
        "not_pinned": [*needs.unpinned],
        "left_out": left_out,
    }


def pin_account_lines(snapshot: Snapshot, name: str) -> Iterator[str]:
    for kind, items in pin_account(snapshot, name).items():
        yield from (f"  {kind.replace('_', ' ')} {each}" for each in items)


def with_other_pins(before: Snapshot, after: Snapshot) -> list[str]:
    """List the plugins whose runtimes differ."""
    old, new = _locks(before), _locks(after)
    return [name for name, locks in new.items() if locks != old.get(name)]


def _contents(lock: Lock) -> str:
    versions = lock.versions()
    named = [f"{name} {versions[name]}" for name in lock.direct if name in versions][:_LISTED]
    rest = len(versions) - len(named)
    more = f"{rest} more {'package' if rest == 1 else 'packages'}"
    return " and ".join(filter(None, [", ".join(named), more if rest else ""]))


def _locks(snapshot: Snapshot) -> Locks:
    try:
        return read_locks(snapshot.generation.runtimes_file)
    except DshError:  # a rollback must be able to leave a damaged generation
        return {}
