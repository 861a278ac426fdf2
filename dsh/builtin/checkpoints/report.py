"""What an undo or a redo tells the user: the files that it changed, and those that it left."""

from collections.abc import Iterable
from pathlib import Path

from dsh import printable
from dsh.builtin.checkpoints import entries
from dsh.builtin.checkpoints.history import COMMAND, UNGUARDED, History
from dsh.builtin.checkpoints.plan import LeftOut, Plan
from dsh.builtin.checkpoints.store import Store, Turn

_MOST_NAMED = 20


def file_lines(workspace: Path, plan: Plan) -> list[str]:
    lines = {}
    for path, (old, now) in plan.steps.items():
        # Else a directory stayed, with others' files.
        if old or not entries.stat_entry(workspace / path):
            slash = "/" * any(x.is_directory for x in [old or now] if x)
            lines[path] = f"{'-' if not old else '~' if now else '+'} {shown(path)}{slash}"
    for source, target, _ in plan.moves:
        slash = "/" * (workspace / target).is_dir()
        lines[target] = f"+ {shown(target)}{slash}"
        lines.setdefault(source, f"- {shown(source)}{slash}")
    return [lines[path] for path in sorted(lines)]


def caveats(store: Store, turn: Turn, history: History, plan: Plan, left_out: LeftOut) -> list[str]:
    files = (
        path for path, change in plan.steps.items() if any(x and not x.is_directory for x in change)
    )
    unguarded = history.changed_by(UNGUARDED)
    named = {path.rstrip("/") for path in (*left_out.lost, *left_out.others)}
    named |= {path for move in plan.moves for path in move[:2]} | plan.steps.keys()
    notes = {
        "Changed during a command, so perhaps by you": (
            (unguarded | history.changed_by(COMMAND)).intersection(files)
        ),
        "Left as they are, since they changed between its calls, while a job ran": (
            history.of_jobs - history.changes.keys()
        ),
        "Not put back, since they were too large to copy": left_out.lost,
        "Left as the turn left them, since they are caches or too large to copy": left_out.others,
        "Not looked at, since they are too large to copy": (
            [path for path in store.uncopied() if path not in named] if unguarded else []
        ),
    }
    lines = [f"{why}: {listed(paths)}" for why, paths in notes.items() if paths]
    return lines + [f"Some of its calls had no checkpoint, since {turn.problem}"] * bool(
        turn.problem
    )


def listed(paths: Iterable[str]) -> str:
    nearest = sorted(set(paths), key=lambda path: (path.rstrip("/").count("/"), path))
    more = len(nearest) - _MOST_NAMED
    return ", ".join(map(shown, nearest[:_MOST_NAMED])) + (
        f" and {more:,} more" if more > 0 else ""
    )


def shown(path: str | Path) -> str:
    """Return a path as printable text on one line, whatever bytes it has."""
    return printable(str(path).replace("\n", "\\n")) or "."
