"""What is wrong with a staged generation, as far as its metadata shows. No plugin code runs."""

from collections.abc import Iterator, Sequence

from dsh.core.errors import DshError
from dsh.plugin_manager.request import Fetched
from dsh.plugin_manager.resolve.conflicts import Conflict
from dsh.plugin_manager.resolve.indexes import Provenance, recorded_origin
from dsh.plugin_manager.resolve.requirements import clashes, runs_here
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import Package
from dsh.profiles.patches.layers import asked_by, bundle_layers, layers_of


def capped_releases(staged: Snapshot, live: Snapshot) -> list[Package]:
    """The new releases from an index whose Requires-Python rules out this Python.

    uv heeds only the lower bound, so an upper bound shows only once a release is installed.
    """
    return [
        package
        for part in staged.parts()
        for name in live.part(part.generation.isolated).differences(part.inventory.pins)
        if (package := part.inventory.packages.get(name))
        and not runs_here(package.requires_python)
        and recorded_origin(part.inventory.pins[name])
    ]


def refuse(staged: Snapshot, problems: Sequence[DshError]) -> None:
    if problems:
        message = staged.profile.refused(*(each.message for each in problems))
        raise (Conflict if isinstance(problems[0], Conflict) else DshError)(
            message, problems[0].hint
        )


def problems_of(
    staged: Snapshot, live: Snapshot | None, fetched: Sequence[Fetched] = ()
) -> list[DshError]:
    """The problems that `staged` has and `live` does not."""
    old = dict(_problems(live)) if live else {}
    new = [error for key, error in _problems(staged) if key not in old]
    # The fetch stage reads the newest wheel, and the resolver may choose an sdist or an older one.
    for name in (each.added.name for each in fetched if each.is_left_to_author):
        if asked_by(staged, name).isolated:
            hint = "to run it with all your rights, add it with --no-isolated"
            new.append(Conflict(f"the version of {name} that fits asks to be isolated", hint))
    return list({error.message: error for error in new}.values())


def _problems(snapshot: Snapshot) -> Iterator[tuple[object, DshError]]:
    """Each with a key by which it is known in another generation."""
    for part in snapshot.parts():
        name, inventory = part.generation.isolated, part.inventory
        host = snapshot.host.lending(()) if name else snapshot.host
        kind = DshError if name else Conflict  # isolation can end only a shared conflict
        for claim, error in clashes(host, inventory.packages).items():
            is_about_files = claim[0] in ("import package", "file")
            yield (name, claim), kind(error.message, error.hint) if is_about_files else error
        for package, why in sorted(inventory.unfit.items(), key=lambda each: each[1]):
            yield (name, package), kind(why, "use a version that fits")
    for error in _of_isolation(snapshot):
        yield error.message, error


def _of_isolation(snapshot: Snapshot) -> Iterator[DshError]:
    """An isolated plugin must take nobody's place, and must be installed nowhere else."""
    if not snapshot.isolated:
        return
    taken = {name: each.name for each in snapshot.packages() for name in each.plugins}
    in_box = bundle_layers(snapshot.without_plugins())
    rows = {operation.id for layer in in_box for operation in layer.operations}
    for name, inventory in snapshot.isolated.items():
        if name in snapshot.inventory.pins:
            users = ", ".join(each.name for each in Provenance(snapshot).owners(name))
            message = f"{name} is isolated, and would run outside its sandbox for {users}"
            yield DshError(message, f"isolate {users} too, or add {name} with --no-isolated")
        package = inventory.packages.get(name)
        if package and package.is_only_for_llm:
            message = f"{name} is a plugin for llm, and works only in the bridge's environment"
            yield DshError(message, "if you trust it, add it without --isolated")
        for plugin in package.plugins if package else ():
            if (owner := taken.setdefault(plugin, name)) != name:
                message = f"the entry-point name {plugin!r} is claimed by both {owner} and {name}"
                yield DshError(message, "one of them must rename it")
        for each in (x for layer in layers_of(snapshot, name) for x in layer.operations):
            if each.id in rows:
                message = f"{name} is isolated, and cannot take the place of dsh's row {each.id!r}"
                yield DshError(message, "its author must choose another id")
