"""Sum up a turn's net changes from the changes found after each of its calls. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from dsh.builtin.checkpoints.entries import Change, Entry, same
from dsh.builtin.checkpoints.store import Event

# The kind of call that was running when a path changed:
FILE_TOOL = "file tool"  # write or edit, of that path
COMMAND = "command"  # a command that the sandbox kept from every path with no copy
UNGUARDED = "unguarded"  # any other command, or a plugin's tool
JOB = "job"  # only a background job; counts only if the job ends within the turn
UNSURE = "unsure"  # another session's call was running too, or the call was killed


@dataclass
class History:
    changes: dict[str, Change] = field(default_factory=dict)
    """For each path, its state before the turn's first change and after the last."""
    calls: dict[str, set[str]] = field(default_factory=dict)
    """The kinds of call that changed each path."""
    overwritten: dict[str, Entry | None] = field(default_factory=dict)
    """The versions that somebody else wrote between two of the turn's changes to a path."""
    of_jobs: set[str] = field(default_factory=set)

    def changed_by(self, *kinds: str) -> set[str]:
        return {path for path, calls in self.calls.items() if not calls.isdisjoint(kinds)}


def history_of(events: Iterable[Event]) -> History:
    history = History()
    for path, (old, new), call in events:
        if call == JOB:
            history.of_jobs.add(path)
            continue
        if (so_far := history.changes.get(path)) and not same(so_far.new, old):
            history.overwritten[path] = old
        history.changes[path] = Change(so_far.old if so_far else old, new)
        history.calls.setdefault(path, set()).add(call)
    return history


def needed_contents(events: Sequence[Event]) -> Iterator[str]:
    """Yield the hashes of the contents that an undo may need: not the turn's interim versions."""
    history = history_of(events)
    of_jobs = (each.change.old for each in events if each.call == JOB)
    for entry in (
        *(x.old for x in history.changes.values()),
        *history.overwritten.values(),
        *of_jobs,
    ):
        if entry and entry.content and not entry.is_directory:
            yield entry.content
