"""Warn when a package is older than its index allows, and say what holds it back.

uv falls back to an older release without a word, so it is asked again with the pins lifted.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import Version

from dsh.core.errors import DshError, indent
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.conflicts import host_pin_hint, plain
from dsh.plugin_manager.resolve.indexes import Provenance, recorded_origins
from dsh.plugin_manager.resolve.per_index import Step
from dsh.plugin_manager.resolve.solver import Problem, solve
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.metadata import parse

# uv's words for a requirement: "a==1 depends on b[x]{marker}>=2,<3", or on "one of:" some ranges.
_NAMED = r"([\w.-]+)(?:\[[\w,-]*\])?(?:\{.*?\})?((?>(?:,? ?[<>=!~]=?[\w.*+!]*[\w*])*))"
_DEPENDS = (
    rf"(?<![\w.=<>,-])(?=([\w-]+)\S* depends? on (one of:\s+)?{_NAMED}"
    rf"(?: and {_NAMED}(?=[,.]?\s)(?! (?:depends?|is|are|has|have)\b))?)"
)


class Blocker(NamedTuple):
    """A pinned package whose version does not meet the requirement of a newer release."""

    name: str
    version: str
    holder: str
    """Whose pin it is: "host" or "profile"."""
    required_by: str
    specifier: str
    """Empty if uv gives several ranges."""

    def unmet_need(self, versions: Mapping[str, str]) -> str:
        """Say "a 2.0 needs b>=2". `versions` has the newer releases."""
        who = f"{self.required_by} {versions.get(self.required_by, '')}".strip()
        need = self.name + self.specifier if self.specifier else f"another {self.name}"
        return f"{who} needs {need}"


def held_back(step: Step, live: Snapshot, wanted: Wanted) -> list[DshError]:
    """Return warnings about the packages that a step did not take at their newest release."""
    warnings: list[DshError] = []
    with suppress(DshError):  # advice must not stop a change
        behind = _newer(step.chosen, _solve_without_pins(step)) if step.chosen else {}
        if behind and (blockers := why_not(step, live, behind)[1]):
            warnings.append(_by_pins(step, live, wanted, behind, blockers))
        else:
            behind = {}
        # A dependency that only its plugin's range holds back is news only if the user named it.
        asked = {*wanted.named, *wanted.asked} - behind.keys()
        allowed = _newest(step, step.uv, wanted, [name for name in step.chosen if name in asked])
        for name, version in _newer(step.chosen, allowed).items():
            warnings += _by_a_range(step, live, wanted, name, version)
        if step.uv.cutoff:
            warnings += _by_the_cutoff(step, wanted, allowed)
    return warnings


def why_not(step: Step, live: Snapshot, versions: Mapping[str, str]) -> tuple[str, list[Blocker]]:
    """Return uv's objection to these versions, which may be empty, and the pins in their way.

    uv names one conflict at a time, so it is asked again with each pin that it names lifted.
    """
    blockers: dict[str, Blocker] = {}
    first = text = _objection(step, versions)
    while more := {
        each.name: each
        for each in _blockers_in(text, live)
        if each.name in step.problem.files and each.name not in blockers
    }:
        blockers |= more
        text = _objection(step, versions, lifted=blockers)
    return first, list(blockers.values())


def _blockers_in(text: str, live: Snapshot) -> Iterator[Blocker]:
    for who, is_split, *named in re.findall(_DEPENDS, text):
        for name, specifier in (named[:2], named[2:]):
            package, demand = live.package(name), parse(name + specifier)
            if package and demand and not demand.specifier.contains(package.version, True):
                holder = "host" if name in live.host.packages else "profile"
                yield Blocker(name, package.version, holder, who, "" if is_split else specifier)


def _follow_up(step: Step, lifted: Collection[str] = ()) -> Problem:
    """Return the step's problem with each package tied to its origin, and `lifted` pins waived."""
    problem = step.problem
    return problem._replace(
        origins={**recorded_origins(step.chosen), **problem.origins},
        waived={**{name: problem.files[name] for name in lifted}, **problem.waived},
        flags=(),
    )


def _solve_without_pins(step: Step) -> Pins:
    return solve(step.uv, _follow_up(step, lifted=step.problem.files)).pins


def _objection(step: Step, versions: Mapping[str, str], lifted: Collection[str] = ()) -> str:
    problem = _follow_up(step, lifted)
    demands = [f"{name}=={version}" for name, version in versions.items()]
    try:
        solve(step.uv, problem._replace(constraints=[*problem.constraints, *demands]))
    except UvError as error:
        return plain(error)
    return ""


def _newest(step: Step, uv: Uv, wanted: Wanted, names: Collection[str]) -> Pins:
    """Return the newest releases, whatever they require. Only listings are read: no code runs.

    An update looks past the range that a package was added with. An add keeps to its new range.
    """
    lines = {n: n if n in wanted.upgrade else wanted.requirements[n].line for n in names}
    origins = {name: origin for name, origin in _follow_up(step).origins.items() if name in lines}
    constraints = step.problem.constraints
    problem = Problem(lines, origins=origins, constraints=constraints, flags=["--no-deps"])
    return solve(uv, problem).pins if lines else {}


def _newer(old: Pins, new: Pins) -> dict[str, str]:
    """Return the versions in `new` that are later than the same package's in `old`."""
    versions = {name: pin["version"] for name, pin in new.items() if name in old}
    return {n: v for n, v in versions.items() if Version(v) > Version(old[n]["version"])}


def _by_pins(
    step: Step,
    live: Snapshot,
    wanted: Wanted,
    behind: Mapping[str, str],
    blockers: Sequence[Blocker],
) -> DshError:
    objectors = {each.required_by for each in blockers}
    names = sorted(behind, key=lambda name: name not in objectors)
    lines = [f"{name} {step.chosen[name]['version']}, not {behind[name]}" for name in names]
    lines += [
        f"{each.unmet_need(behind)}, and {each.name}=={each.version} is the {each.holder}'s pin"
        for each in blockers
    ]
    if of_host := [each for each in blockers if each.holder == "host"]:
        hint = host_pin_hint([each.name + each.specifier for each in of_host if each.specifier])
        hint += _isolation_hint(live, wanted, objectors)
    else:
        together = " ".join([*(each.name for each in blockers), *names])
        hint = f"let them move together: {live.profile.command(f'plugin update {together}')}"
    details = indent("\n".join(lines))
    return DshError(f"newer releases are held back:\n{details}", hint)


def _isolation_hint(live: Snapshot, wanted: Wanted, objectors: Collection[str]) -> str:
    subjects = [wanted.requirements[name] for name in (*wanted.named, *wanted.built)]
    plugins = [each for each in subjects if each.kind != "host" and not each.format]
    above = Provenance(live).graph.above(objectors)
    blamed = [each for each in plugins if each.name in above] or plugins
    if live.generation.isolated or not blamed:
        return ""
    words = ["plugin", "add", "--isolated", *(word for each in blamed for word in each.spec)]
    return f". Or give it an environment of its own: {live.profile.command(shlex.join(words))}"


def _by_a_range(
    step: Step, live: Snapshot, wanted: Wanted, name: str, version: str
) -> Iterator[DshError]:
    news = f"{name} {version} is out, but"
    requirement = wanted.requirements.get(name)
    own = parse(requirement.line) if requirement else None
    if requirement and own and not own.specifier.contains(version, True):
        wider = requirement._replace(specifier=f">={version}").line
        hint = f"""to take it: {live.profile.command(f"plugin add '{wider}'")}"""
        yield DshError(f"{news} it was added as {requirement.line}", hint)
    elif text := _objection(step, {name: version}):
        hint = "update or remove what is in its way, or give it a profile of its own"
        yield DshError(f"{news} does not fit:\n{indent(text)}", hint)


def _by_the_cutoff(step: Step, wanted: Wanted, allowed: Pins) -> Iterator[DshError]:
    newest = _newest(step, step.uv.without_cutoff(), wanted, allowed)
    for name, version in _newer(allowed, newest).items():
        yield DshError(
            f"{name} {version} is out, but is too new for --exclude-newer {step.uv.cutoff!r}",
            "to take it now, repeat the command with --exclude-newer false",
        )
