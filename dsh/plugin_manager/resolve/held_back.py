"""Say when a package is older than its index allows, and what holds it there.

uv goes back to an older release without a word. So it is asked again with the pins lifted.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from packaging.version import Version

from dsh.core.errors import DshError
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.conflicts import host_pin_hint, plain
from dsh.plugin_manager.resolve.indexes import Provenance, recorded_origin
from dsh.plugin_manager.resolve.per_index import Round
from dsh.plugin_manager.resolve.solver import Problem, solve
from dsh.plugin_manager.resolve.uv import UvError, indent
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.metadata import parse

# uv's words for a requirement: "a==1 depends on b[x]{marker}>=2,<3", or on "one of:" some ranges.
_NAMED = r"([\w.-]+)(?:\[[\w,-]*\])?(?:\{.*?\})?((?>(?:,? ?[<>=!~]=?[\w.*+!]*[\w*])*))"
_DEPENDS = (
    rf"(?<![\w.=<>,-])(?=([\w-]+)\S* depends? on (one of:\s+)?{_NAMED}"
    rf"(?: and {_NAMED}(?=[,.]?\s)(?! (?:depends?|is|are|has|have)\b))?)"
)


def held_back(
    step: Round, live: Snapshot, wanted: Wanted, asked: Collection[str]
) -> list[DshError]:
    """`asked` are the packages that the user wants the newest of."""
    warnings: list[DshError] = []
    step = settled(step)
    with suppress(DshError):  # advice must not stop a change
        behind = _newer(step, _without_pins(step)) if step.chosen else {}
        if behind and (causes := list(pins_in_the_way(step, live, behind))):
            warnings.append(_by_pins(step, live, wanted, behind, causes))
        else:
            behind = {}
        names = [name for name in step.chosen if name in asked and name not in behind]
        allowed = _newest(step, wanted, names)
        for name, version in _newer(step, allowed).items():
            warnings += _by_a_range(step, live, wanted, name, version)
        if step.uv.cutoff:
            warnings += _by_the_cutoff(step, wanted, allowed)
    return warnings


def settled(step: Round) -> Round:
    """A round to put further questions to, each package held to where it was found."""
    origins = {
        name: origin for name, pin in step.chosen.items() if (origin := recorded_origin(pin))
    }
    problem = step.problem._replace(origins={**origins, **step.problem.origins}, flags=())
    return step._replace(problem=problem)


def _newer(step: Round, found: Pins) -> dict[str, str]:
    versions = {name: pin["version"] for name, pin in found.items() if name in step.chosen}
    return {n: v for n, v in versions.items() if Version(v) > Version(step.chosen[n]["version"])}


def _without_pins(step: Round) -> Pins:
    problem = step.problem
    return solve(step.uv, problem._replace(waived={**problem.files, **problem.waived})).pins


def _newest(step: Round, wanted: Wanted, names: list[str]) -> Pins:
    """An update looks past the range that a package was added with. An add was just given it."""
    lines = {n: n if n in wanted.upgrade else wanted.requirements[n].line for n in names}
    origins = {name: origin for name, origin in step.problem.origins.items() if name in lines}
    problem = Problem(
        lines, origins=origins, constraints=step.problem.constraints, flags=["--no-deps"]
    )
    return solve(step.uv, problem).pins if lines else {}


def objection(step: Round, versions: Mapping[str, str], lifted: Collection[str] = ()) -> str:
    """Why uv will not take these versions, once the `lifted` pins are out of the way."""
    problem = step.problem
    demands = [f"{name}=={version}" for name, version in versions.items()]
    waived = {**{name: problem.files[name] for name in lifted}, **problem.waived}
    try:
        solve(
            step.uv, problem._replace(waived=waived, constraints=[*problem.constraints, *demands])
        )
    except UvError as error:
        return plain(error)
    return ""


def pins_in_the_way(
    step: Round, live: Snapshot, versions: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Each pinned package, who objects to it, and what they require. uv names one at a time."""
    lifted: set[str] = set()
    while text := objection(step, versions, lifted):
        before = len(lifted)
        for who, is_split, *named in re.findall(_DEPENDS, text):
            for name, versions_wanted in (named[:2], named[2:]):
                package = live.package(name) if name in step.problem.files.keys() - lifted else None
                demand = parse(name + versions_wanted)
                if package and demand and not demand.specifier.contains(package.version, True):
                    lifted.add(name)
                    yield name, who, name if is_split else name + versions_wanted
        if len(lifted) == before:
            return


def _by_pins(
    step: Round,
    live: Snapshot,
    wanted: Wanted,
    behind: Mapping[str, str],
    causes: list[tuple[str, str, str]],
) -> DshError:
    objectors = {who for _, who, _ in causes}
    names = sorted(behind, key=lambda name: name not in objectors)
    lines = [f"{name} {step.chosen[name]['version']}, not {behind[name]}" for name in names]
    for name, who, demand in causes:
        package, holder = live.package(name), "host" if name in live.host.packages else "profile"
        assert package is not None
        objector = f"{who} {behind[who]}" if who in behind else who
        need = f"another {name}" if demand == name else demand
        lines.append(
            f"{objector} needs {need}, and {name}=={package.version} is the {holder}'s pin"
        )
    if of_host := [demand for name, _, demand in causes if name in live.host.packages]:
        hint = host_pin_hint([demand for demand in of_host if demand not in live.host.packages])
        hint += _way_out(live, wanted, objectors)
    else:
        together = " ".join([*(name for name, _, _ in causes), *names])
        hint = f"let them move together: {live.profile.command(f'plugin update {together}')}"
    details = indent("\n".join(lines))
    return DshError(f"newer releases are held back:\n{details}", hint)


def _by_the_cutoff(step: Round, wanted: Wanted, allowed: Pins) -> Iterator[DshError]:
    """With --no-deps uv reads only the index's listing, so nothing of such a release runs."""
    lifted = step._replace(uv=step.uv.without_cutoff(), chosen=allowed)
    for name, version in _newer(lifted, _newest(lifted, wanted, [*allowed])).items():
        yield DshError(
            f"{name} {version} is out, but is too new for --exclude-newer {step.uv.cutoff!r}",
            "to take it now, repeat the command with --exclude-newer false",
        )


def _way_out(live: Snapshot, wanted: Wanted, objectors: Collection[str]) -> str:
    subjects = [wanted.requirements[name] for name in (*wanted.named, *wanted.built)]
    plugins = [each for each in subjects if each.kind != "host" and not each.format]
    above = Provenance(live).graph.above(objectors)
    blamed = [each for each in plugins if each.name in above] or plugins
    if live.generation.isolated or not blamed:
        return ""
    words = ["plugin", "add", "--isolated", *(word for each in blamed for word in each.spec)]
    return f". Or give it an environment of its own: {live.profile.command(shlex.join(words))}"


def _by_a_range(
    step: Round, live: Snapshot, wanted: Wanted, name: str, version: str
) -> Iterator[DshError]:
    news = f"{name} {version} is out, but"
    requirement = wanted.requirements.get(name)
    own = parse(requirement.line) if requirement else None
    if requirement and own and not own.specifier.contains(version, True):
        wider = requirement._replace(specifier=f">={version}").line
        hint = f"""to take it: {live.profile.command(f"plugin add '{wider}'")}"""
        yield DshError(f"{news} it was added as {requirement.line}", hint)
    elif text := objection(step, {name: version}):
        hint = "update or remove what is in its way, or give it a profile of its own"
        yield DshError(f"{news} does not fit:\n{indent(text)}", hint)
