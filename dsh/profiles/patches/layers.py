"""Gather the layers of a profile from disk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.isolated.grants import allows
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import SAFE_PROFILE, settings_file
from dsh.profiles.host import SOURCE
from dsh.profiles.packages import HOST_NAME, Package, normalized, short_name
from dsh.profiles.patches.compose import Layer, Operation, compose
from dsh.profiles.patches.parse import is_file_name, read_patch
from dsh.profiles.patches.set_values import set_layers
from dsh.profiles.patches.settings import MODEL_ROW, read_settings
from dsh.profiles.patches.yaml_reader import Env


class Overlays(NamedTuple):
    """The top layer: what one command line adds."""

    patches: Sequence[Path] = ()
    model: tuple[str, str] | None = None
    permission: str | None = None
    chat: bool = False


def all_layers(snapshot: Snapshot, overlays: Overlays | None = None) -> list[Layer]:
    overlays = overlays or Overlays()
    layers = bundle_layers(snapshot)
    if overlays.chat:  # below the user's layers, so that they can configure the chat app
        layers.append(_flag("dsh chat", "app", name="app-chat"))
    if snapshot.profile.name != SAFE_PROFILE:
        layers += _stored_layers(snapshot)
    if snapshot.manifest.config:
        # What was set on the row `app` was tried on the app of a run, and is not for chat's.
        layers += set_layers(snapshot, compose(layers, {}).rows, ["app"] if overlays.chat else [])
    layers += [_file(f"--patch {path}", path, read_patch) for path in overlays.patches]
    if overlays.model:
        provider, model = overlays.model
        layers.append(_flag("--model", MODEL_ROW, config={"provider": provider, "model": model}))
    if overlays.permission:
        # A config is replaced whole, and the flag must not drop the paths that the user hides.
        row = compose(layers, {}).rows.get("permissions")
        config = {**(row.config if row else {}), "mode": overlays.permission}
        layers.append(_flag("--permission", "permissions", config=config, disabled=False))
    return layers


def bundle_layers(snapshot: Snapshot) -> list[Layer]:
    """Reconcile: the layers follow from what is installed, so the two can never disagree."""
    layers = [
        bundle_layer(f"bundle {name}", HOST_NAME, module, [str(SOURCE.parent)])
        for name, module in sorted(snapshot.host.dsh.bundles.items())
    ]
    enabled = (name for name, each in snapshot.manifest.added.items() if each.enabled)
    return layers + layers_of(snapshot, *enabled)


def layers_of(snapshot: Snapshot, *names: str) -> list[Layer]:
    """The layers of these packages when enabled: each once, after those that it includes."""
    layers: list[Layer] = []
    taken: set[str] = set()

    def take(name: str, root: str) -> None:
        if name in taken:
            return
        taken.add(name)
        for layer in _own_layers(snapshot.holder(name), name):
            rows, error = [each for each in layer.operations if not each.include], layer.error
            for include in (each for each in layer.operations if each.include):
                if not (error := error or _not_includable(snapshot, name, include)):
                    take(include.id, root)
            layers.append(layer._replace(operations=rows, error=error, root=root))

    for name in names:
        take(name, name)
    return layers


class Asked(NamedTuple):
    isolated: bool
    needs: tuple[str, ...]


def asked_by(snapshot: Snapshot, name: str) -> Asked:
    """What a package's author says of isolation, on any of its rows."""
    rows = [row for layer in _own_layers(snapshot.holder(name), name) for row in layer.operations]
    needs = dict.fromkeys(need for row in rows for need in row.needs)
    return Asked(any(row.isolated for row in rows), tuple(needs))


def _own_layers(snapshot: Snapshot, name: str) -> list[Layer]:
    shown = short_name(name, snapshot.manifest.added)
    package, label = snapshot.inventory.packages.get(name), f"bundle {shown}"
    if (package is None or package.bundles) and (problem := unusable(snapshot, name)):
        error = DshError(f"the package {shown} cannot be used: {problem}")
        return [Layer(label, [], package=name, error=error)]
    if package is None:
        return []
    roots = [str(snapshot.environment.site_packages), *linked_paths(snapshot, name)]
    layers = [bundle_layer(label, name, module, roots) for module in package.bundles.values()]
    if snapshot.generation.isolated:
        return [confined(x, package, snapshot.manifest.requirements[name].grants) for x in layers]
    return layers


def linked_paths(snapshot: Snapshot, name: str) -> list[str]:
    """Any wheel can claim any directory in a .pth file, which for an isolated one must not do."""
    paths = snapshot.inventory.packages[name].paths
    if not snapshot.generation.isolated:
        return paths
    added = snapshot.manifest.requirements[name]
    project = Path(added.location).resolve() if added.kind == "editable" else None
    return [each for each in paths if project and Path(each).resolve().is_relative_to(project)]


def _not_includable(snapshot: Snapshot, name: str, include: Operation) -> DshError | None:
    lines = snapshot.inventory.packages[name].requires
    required = {normalized(re.split(r"[^\w.-]", line)[0]) for line in lines}
    subject = f"{include.where}: {name} includes {include.id}"
    # Another plugin may have brought it, but could take it away again.
    if include.id not in required or snapshot.package(include.id) is None:
        hint = f"add {include.id} to `dependencies` in its pyproject.toml"
        return DshError(f"{subject}, and does not depend on it", hint)
    if not snapshot.has_bundle(include.id):
        return DshError(f"{subject}, which declares no dsh.bundle", "delete that line")
    return None


def unusable(snapshot: Snapshot, name: str) -> str | None:
    """Why a package's files are not there, if they are not."""
    snapshot = snapshot.holder(name)
    requirement = snapshot.manifest.requirements.get(name)
    if requirement and requirement.kind == "editable" and not os.path.isdir(requirement.location):
        return f"its source {requirement.location} is gone"
    return None if snapshot.package(name) else snapshot.inventory.unfit.get(name)


def bundle_layer(name: str, package: str, module: str, roots: Sequence[str]) -> Layer:
    """Finds patch.yml by path: the package is not imported, since it may be broken."""
    relative = f"{module.partition(':')[0].replace('.', '/')}/patch.yml"
    for root in roots:
        if os.path.isfile(path := f"{root}/{relative}"):
            label = relative if root == roots[0] else path  # an editable one can be edited
            layer = _file(name, Path(path), partial(read_patch, label=label, is_bundle=True))
            return layer._replace(package=package, shared=True)
    error = DshError(
        f"{package} declares a dsh.bundle, but {relative} is not in the package",
        "put patch.yml beside the package's __init__.py, and have the build include it "
        '(with setuptools: [tool.setuptools.package-data] "*" = ["patch.yml"])',
    )
    return Layer(name, [], package=package, error=error)


def _stored_layers(snapshot: Snapshot) -> list[Layer]:
    profile = snapshot.profile
    stored = (
        ("home patch", profile.home / "patch.yml", read_patch),
        ("settings", settings_file(profile.home), read_settings),
    )
    layers = [
        _file(f"{name} {path}", path, read)._replace(shared=True)
        for name, path, read in stored
        if os.path.lexists(path)  # a dangling link is an error: it may have been the policy
    ]
    if os.path.lexists(patch := snapshot.patch or profile.patch_file):
        read = partial(read_patch, label="the incoming patch.yml" if snapshot.patch else None)
        layers.append(_file(f"profile patch {profile.patch_file}", patch, read))
    return layers


def _file(name: str, path: Path, read: Callable[[Path], Sequence[Operation]]) -> Layer:
    try:
        return Layer(name, read(path), path.absolute().parent)
    except DshError as error:
        return Layer(name, [], error=error)


def _flag(flag: str, row: str, **fields: object) -> Layer:
    return Layer(flag, [Operation(row, fields, flag)])


def own_target(package: Package, name: str) -> str | None:
    """What to import for a row's `name`, if that is one of this package's plugins."""
    if name in package.plugins:
        return package.plugins[name]
    top = name.replace(":", ".").partition(".")[0]
    is_own = not is_file_name(name) and any(top == x.partition(".")[0] for x in package.imports)
    return name if is_own else None


def confined(layer: Layer, package: Package, grants: Collection[str]) -> Layer:
    for each in layer.operations:
        if overreach := _overreach(each, package):
            message = f"{each.where}: {package.name} is isolated, so its patch cannot {overreach}"
            hint = "it may only insert rows of its own plugins; if you trust it, add it with "
            return layer._replace(operations=[], error=DshError(message, f"{hint}--no-isolated"))
    rows = [x._replace(fields=_granted(dict(x.fields), grants)) for x in layer.operations]
    return layer._replace(operations=rows)


def _overreach(operation: Operation, package: Package) -> str | None:
    if operation.include:
        return f"include the bundle {operation.id}"
    if not operation.insert:
        return f"change the row {operation.id!r}"
    name = operation.fields["name"]
    return None if own_target(package, name) else f"mount {name!r}, which is not its own"


def _granted(value: Any, grants: Collection[str]) -> Any:
    """Its own patch must not fetch for it a variable or a key that it was not granted."""
    if isinstance(value, Env):
        default = tuple(_granted(list(value.default), grants))
        return value._replace(default=default, withheld=not allows(grants, f"key={value.name}"))
    if isinstance(value, dict):
        return {key: _granted(each, grants) for key, each in value.items()}
    return [_granted(each, grants) for each in value] if isinstance(value, list) else value


def offered_rows(snapshot: Snapshot, *, enabled: bool = True) -> dict[str, str]:
    """Each row id with its package. Without `enabled`, only those of disabled bundles."""
    requirements = snapshot.manifest.added
    names = [name for name, each in requirements.items() if enabled or not each.enabled]
    return {
        operation.id: layer.package or name
        for name in names
        for layer in layers_of(snapshot, name)
        for operation in layer.operations
        if "name" in operation.fields
    }
