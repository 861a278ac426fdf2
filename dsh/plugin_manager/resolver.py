"""Resolve a profile's requirements together, against the host, keeping the pins it has."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager import indexes
from dsh.plugin_manager.fitness import Graph, graph_of
from dsh.plugin_manager.lockfile import Pins, artifacts, lock_text, read_lock
from dsh.plugin_manager.sources import first_party_wheel
from dsh.plugin_manager.specs import UNRELATED, unrelated
from dsh.plugin_manager.uv import Uv, UvError, indent
from dsh.plugin_manager.wheels import keep, kept_file, pin_wheel, stub
from dsh.profiles.environment import LockEntry
from dsh.profiles.manifest import Requirement
from dsh.profiles.package import Package
from dsh.profiles.snapshot import Snapshot

_UNREACHABLE = r"not found in the|Failed to fetch|could not be queried|no versions of|were needed"
_INDEX_HINT = (
    "check the name and the index. dsh follows uv's index settings, not pip's: for a mirror or a "
    "private index pass --default-index URL or --index URL, or set UV_DEFAULT_INDEX. Passwords are "
    "never stored, so give the URL with its password again"
)


class Wanted(NamedTuple):
    requirements: Mapping[str, Requirement]
    built: Pins = {}
    """The wheels that this change brings."""
    named: Collection[str] = ()
    """The index requirements that this change is about."""
    upgrade: Collection[str] = ()
    """The packages whose pins are given up."""
    repair: bool = False
    """Fetch what the installed packages require and lack, instead of overlooking it."""


def resolve(base: Snapshot, wanted: Wanted, uv: Uv) -> Pins:
    """First with everything else held still, which asks no index about it; then more freely."""
    pins = base.inventory.pins
    graph = graph_of(base.manifest.requirements.values(), base.host, base.inventory.packages)
    indirect = pins.keys() - wanted.requirements.keys()
    free = {*wanted.upgrade, *(graph.below(wanted.upgrade) & indirect)}
    try:
        return _attempt(base, graph, wanted, free, uv)
    except UvError as error:
        failure = error
    everything = {*free, *wanted.named, *indirect} & pins.keys()
    if not everything <= free and (wanted.named or wanted.built):
        try:
            return _attempt(base, graph, wanted, everything, uv)
        except UvError as error:  # a clash is told best where the fewest pins were held
            failure = failure if re.search(_UNREACHABLE, error.output) and not free else error
    raise _explain(failure, base) from failure


def _attempt(base: Snapshot, graph: Graph, wanted: Wanted, free: set[str], uv: Uv) -> Pins:
    profile, host, inventory = base.profile, base.host, base.inventory
    stubs = uv.directory / "stubs"
    # A change is refused only for the faults that it brings, so present ones are hidden from uv.
    overlooked = defaultdict(set)
    for edge in graph.unmet():
        if not (
            wanted.repair and edge.name not in graph.packages and edge.name not in inventory.pins
        ):
            overlooked[edge.parent].add(edge.line)

    held = {name: pin for name, pin in inventory.pins.items() if name not in free}
    for name in wanted.named:  # it stays as it is, unless the user now asks for another source
        before = base.manifest.requirements.get(name)
        if before and before.kind != "index":
            held.pop(name, None)
    files = {name: stub(stubs, _bare(name, "0")) for name in UNRELATED}
    files |= {n: first_party_wheel(n, profile.home, host, uv) for n in host.first_party}
    for name, pin in held.items():
        package = inventory.packages.get(name) or _bare(name, pin.get("version", "0"))
        files[name] = stub(stubs, package, overlooked[name])
    files |= {name: kept_file(profile, pin["wheels"][0]) for name, pin in wanted.built.items()}
    for name, package in host.packages.items():  # only its extras can still need anything
        always = [line for line in package.requires if "extra" not in line.partition(";")[2]]
        files[name] = stub(stubs, package, always)

    lines = [
        each.name if each.line in overlooked[None] and name not in wanted.named else each.line
        for name, each in wanted.requirements.items()
    ]
    concerned = graph.above(free) | {*wanted.named, *wanted.built}
    remembered = [each.indexes for name, each in wanted.requirements.items() if name in concerned]
    uv = uv._replace(indexes=indexes.combine(uv.indexes, remembered))
    preferred = {
        n: pin for n, pin in inventory.pins.items() if n in free and n not in wanted.upgrade
    }
    refresh = (
        [] if uv.offline else [f"--refresh-package={n}" for n in {*wanted.named, *wanted.upgrade}]
    )
    found = compile_pins(uv, lines, files, preferred, *refresh)

    pins: Pins = {}
    for name, entry in found.items():
        if name in UNRELATED and name not in {*wanted.built, *held}:
            raise unrelated(name, " or ".join([*wanted.named, *wanted.built]) or "a dependency")
        if name in host.packages:
            continue
        if name in wanted.built or name in held:
            pins[name] = wanted.built.get(name) or held[name]
        elif name in host.first_party:
            pins[name] = pin_wheel(profile, files[name])
        elif name in preferred and preferred[name].get("version") == entry.get("version"):
            pins[name] = preferred[name]
        else:
            pins[name] = storable(entry, base, uv)
    return pins


def compile_pins(
    uv: Uv, lines: Iterable[str], files: Mapping[str, Path], preferred: Pins, *flags: str
) -> Pins:
    """Run the resolver. `files` answer for their names; `preferred` stay where they can."""
    work = uv.directory
    work.mkdir(parents=True, exist_ok=True)
    (work / "requirements.in").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    constraints = "".join(f"{name} @ {path.as_uri()}\n" for name, path in files.items())
    (work / "constraints.in").write_text(constraints, "utf-8")
    (work / "pylock.toml").write_text(lock_text(preferred), "utf-8")
    uv.run(
        "cannot resolve the requirements",
        *("pip", "compile", "requirements.in", "--constraints=constraints.in", "--quiet"),
        *("--output-file=pylock.toml", "--no-sources", "--python", sys.executable),
        *["--no-build"] * uv.no_build,
        *flags,
    )
    return read_lock(work / "pylock.toml")


def storable(entry: LockEntry, base: Snapshot, uv: Uv) -> LockEntry:
    """uv's entry with no credentials in it, and with local files copied into the profile."""
    entry.pop("index", None)
    entry.pop("marker", None)
    for table in artifacts(entry):
        table.pop("upload-time", None)
        path = uv.directory / table["path"] if "path" in table else indexes.local_path(table["url"])
        if path and path.is_file():
            table.pop("url", None)
            table.update(keep(base.profile, path))
        elif "url" in table:
            table["url"] = indexes.public(table["url"])
        else:
            table["path"] = os.path.abspath(uv.directory / table["path"])
    return entry


def _bare(name: str, version: str) -> Package:
    return Package(name, version, [], "", [], {}, {}, [], [])


def _explain(error: UvError, base: Snapshot) -> DshError:
    text = re.sub(r" \(from file://\S+\)| @ file://\S+", "", error.output)
    named = set(re.findall(r"[a-z0-9][a-z0-9-]*", text))
    for name in UNRELATED:
        if match := re.search(rf"(\S+) depends on {name}(?![\w-])", text):
            return unrelated(name, match[1])
    notes = [
        f"{name}=={package.version} is the host's pin"
        for name, package in base.host.packages.items()
        if name in named and re.search(rf"(?<![\w-]){name}[<>=!~\[]", text)
    ]
    if "Python" in text and "depends on Python" in text:
        notes.append(f"Python {sys.version.split()[0]} is the host's")
    if notes:
        hint = "plugins share the host's copy; use a version of the plugin that accepts it"
    elif re.search(_UNREACHABLE, text):
        hint = _INDEX_HINT
    elif "No solution" in text:
        hint = "choose other versions, or give it a profile of its own with --profile NAME"
    else:
        hint = "check that the file is a whole, valid package"
    return DshError(
        f"cannot resolve the requirements:\n{indent(chr(10).join([text.strip(), *notes]))}", hint
    )
