"""`/diff`: what a session's turns changed, from their checkpoints."""

import stat
from pathlib import Path

from dsh import DshError, is_secret_file
from dsh.builtin.checkpoints import entries
from dsh.builtin.checkpoints.entries import Change, Entry, same
from dsh.builtin.checkpoints.history import history_of
from dsh.builtin.checkpoints.recorder import FAILURES
from dsh.builtin.checkpoints.report import listed, shown
from dsh.builtin.checkpoints.repository import Repository
from dsh.builtin.checkpoints.store import DATABASE, Store, opened, place_of
from dsh.builtin.shared.diffs import unified_diff

MAX_FILES = 100
_MAX_BYTES = 2 << 20


def diff(home: Path, workspace: Path, session: str, only_last: bool) -> str:
    """Return a unified diff. A turn that was undone does not count."""
    nothing = "This session has changed no file."
    if not ((place := place_of(home, workspace)) / DATABASE).exists():
        return nothing
    try:
        with opened(place) as store:
            turns = [x for x in store.turns("closed") if x.session == session]
            turns = [x for x in turns if x.problem or store.events(x)][-only_last:]
            history = history_of(event for turn in turns for event in store.events(turn))
            changes = {path: x for path, x in sorted(history.changes.items()) if _shows(x)}
            diffs = _diffs(store, workspace, changes)
    except FAILURES as error:
        raise DshError(f"cannot read the checkpoints in {place}: {shown(str(error))}") from error
    who = f"Turn {turns[0].number}" if only_last and turns else "This session"
    count = f"{who} changed {len(changes):,} file{'s' * (len(changes) != 1)}."
    gaps = [f"Turn {x.number} is not all here, since {x.problem}" for x in turns if x.problem]
    return "\n".join([*diffs, count if changes else nothing, *gaps])


def _shows(change: Change) -> bool:
    return not same(*change) and any(each and not each.is_directory for each in change)


def _diffs(store: Store, workspace: Path, changes: dict[str, Change]) -> list[str]:
    first, rest = list(changes)[:MAX_FILES], list(changes)[MAX_FILES:]
    versions = (x for path in first for x in changes[path] if x and x.size <= _MAX_BYTES)
    Repository(workspace).copy_into(store, (x.content for x in versions if x.content))
    diffs = [_diff(store, workspace, path, changes[path]) for path in first]
    return diffs + [f"Also changed: {listed(rest)}"] * bool(rest)


def _diff(store: Store, workspace: Path, path: str, change: Change) -> str:
    old, new = (None if each and each.is_directory else each for each in change)
    what = f"{shown(path)} was {'changed' if old and new else 'deleted' if old else 'created'}"
    if is_secret_file(path):  # redaction may not know a value that the file no longer has
        return f"{what}; it may hold secrets"
    before, after = (_text(store, workspace / path, x) if x else "" for x in (old, new))
    if before is None or after is None:
        return f"{what}; it is binary, or too large to compare"
    if text := unified_diff(shown(path), before if old else None, after if new else None):
        return text.removesuffix("\n")
    if old and new and old.mode != new.mode:
        return f"{what} from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}"
    return f"{what} only in its line ends" if old and new else f"{what}; it is empty"


def _text(store: Store, file: Path, entry: Entry) -> str | None:
    if not entry.content or entry.size > _MAX_BYTES:
        return None
    data = store.content(entry.content) if store.has(entry.content) else None
    # A version that no undo needs may have no copy, but is then mostly the one on disk.
    data = entries.read(str(file), entry, _MAX_BYTES) if data is None else data
    is_text = data is not None and entries.digest(data) == entry.content and b"\0" not in data
    return data.decode(errors="replace") if data is not None and is_text else None
