"""Samples as Markdown: medians, ratios and whether each target is met."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from bench.measure import Sample

METHOD = """\
Times are wall-clock medians, with the range in brackets. The sides run in turn, after one round to
warm up, and each run's work is checked outside the timed span. What a row "adds" is the median of
the rounds' differences. The fastest peer comes first. Memory is the peak resident size of the
largest process in the command's tree (`ru_maxrss` from `wait4`), not the sum of its processes. Disk
is how much one add grew the home and uv's cache, with hard links counted once; from the fifth round
on, that is less the old generation that the add prunes. Every add is of a package that no cache has
seen; dsh's includes its trial boot, and pipx uses its uv backend. One more step is a turn of 200
calls less a turn of one, over 199. Steps 200 and 2,000 are means of the 200 steps around each, by
the log's clock. Rows with small differences get three or five times the rounds, and steps over HTTP
three rounds at most.
"""

_COLUMNS = (
    *("Work", "dsh ms", "Against", "Its ms", "Ratio", "Target"),
    *("dsh MiB", "Its MiB", "Memory ratio", "Disk KiB"),
)


class Row(NamedTuple):
    work: str
    ours: Sequence[Sample]
    others: Mapping[str, Sequence[Sample]]
    time: float | Mapping[str, float] | None = None
    """The greatest ratio of times that meets the target, if need be by peer; `memory` likewise."""
    memory: float | None = None
    added_ms: float | None = None
    """The greatest difference of times that meets the target."""
    most_ms: float | None = None
    """The greatest time that meets the target."""


def per_step(long: Sequence[Sample], short: Sequence[Sample], steps: int) -> list[Sample]:
    """What each of the `steps` by which `long` exceeds `short` cost, round by round."""
    return [a._replace(ms=(a.ms - b.ms) / steps) for a, b in zip(long, short, strict=True)]


def table(rows: Sequence[Row]) -> str:
    body = [line for row in rows for line in _lines(row)]
    width = len(_COLUMNS) - (not any(line[-1] for line in body))  # few rows measure the disk
    lines = [_COLUMNS, ("---",) * width, *body]
    return "\n".join(f"| {' | '.join(line[:width])} |" for line in lines)


def _lines(row: Row) -> Iterator[tuple[str, ...]]:
    work, time, memory = row.work, _time(row.ours), f"{_mib(row.ours):.0f}"
    if not row.others:
        yield work, time, "no peer ran", "", "", "", memory, "", "", _disk(row.ours)
    for rank, (name, other) in enumerate(sorted(row.others.items(), key=lambda o: _ms(o[1]))):
        # Noise can take a difference of two times to zero or below.
        sound = min(_ms(row.ours), _ms(other)) > 0
        ratio, size = _ms(row.ours) / _ms(other) if sound else 0, _mib(row.ours) / _mib(other)
        most = row.time.get(name) if isinstance(row.time, Mapping) else row.time
        targets = [
            f"{what}{limit:g}x {'met' if value <= limit else '**missed**'}"
            for what, value, limit in (("", ratio, most), ("memory ", size, row.memory))
            if limit and most and sound
        ]
        if row.added_ms:
            added = median(a.ms - b.ms for a, b in zip(row.ours, other, strict=True))
            verdict = "met" if added <= row.added_ms else "**missed**"
            targets.append(
                f"adds {added:{',.0f' if added >= 10 else '.2f'}} ms: {row.added_ms:g} ms {verdict}"
            )
        if row.most_ms:
            verdict = "met" if _ms(row.ours) <= row.most_ms else "**missed**"
            targets.append(f"{row.most_ms:g} ms {verdict}")
        yield (
            *(work, time, name, _time(other), f"{ratio:.2f}x" if sound else "lost in noise"),
            *(", ".join(targets), memory, f"{_mib(other):.0f}", f"{size:.2f}x"),
            "" if rank else " against ".join(filter(None, (_disk(row.ours), _disk(other)))),
        )
        work = time = memory = ""


def _ms(samples: Sequence[Sample]) -> float:
    return median(sample.ms for sample in samples)


def _mib(samples: Sequence[Sample]) -> float:
    return median(sample.mib for sample in samples)


def _time(samples: Sequence[Sample]) -> str:
    times, style = [sample.ms for sample in samples], ",.0f" if _ms(samples) >= 20 else ".3g"
    spread = f" ({min(times):{style}} to {max(times):{style}})" if len(times) > 1 else ""
    return f"{_ms(samples):{style}}{spread}"


def _disk(samples: Sequence[Sample]) -> str:
    sizes = [sample.disk_kib for sample in samples if sample.disk_kib is not None]
    return f"{median(sizes):,.0f}" if sizes else ""
