"""Gather a profile's layers: the bundles, the stored patches, set values, and the command line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.grants import allows
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import SAFE_PROFILE, settings_file
from dsh.profiles.host import SOURCE
from dsh.profiles.packages import HOST_NAME, Package, normalized, short_name
from dsh.profiles.patches.compose import Layer, Operation, compose
from dsh.profiles.patches.parse import is_file_name, read_patch, top_module
from dsh.profiles.patches.set_values import set_layers
from dsh.profiles.patches.settings import MODEL_ROW, read_settings
from dsh.profiles.patches.yaml_reader import Env


class Overrides(NamedTuple):
    """What one command line changes: `--patch`, `--model`, `--permission`, and `dsh chat`."""

    patches: Sequence[Path] = ()
    model: tuple[str, str] | None = None
    permission: str | None = None
    chat: bool = False


def all_layers(snapshot: Snapshot, overrides: Overrides | None = None) -> list[Layer]:
    """Return every layer, in the order in which they apply."""
    overrides = overrides or Overrides()
    layers = bundle_layers(snapshot)
    if overrides.chat:  # before the user's layers, so that they can configure the chat app
        layers.append(_flag("dsh chat", "app", name="app-chat"))
    if snapshot.profile.name != SAFE_PROFILE:
        layers += _stored_layers(snapshot)
    if snapshot.manifest.config:
        # Values set on the row `app` were validated for the headless app, so chat skips them.
        layers += set_layers(snapshot, compose(layers, {}).rows, ["app"] if overrides.chat else [])
    return with_options(layers, overrides)


def with_options(beneath: Sequence[Layer], overrides: Overrides) -> list[Layer]:
    """Add the layers of `--patch`, `--model` and `--permission`."""
    layers = [*beneath, *(_file(f"--patch {x}", x, read_patch) for x in overrides.patches)]
    if overrides.model:
        provider, model = overrides.model
        layers.append(_flag("--model", MODEL_ROW, config={"provider": provider, "model": model}))
    if overrides.permission:
        # A config is replaced whole, and the flag must not drop the paths that the user hides.
        row = compose(layers, {}).rows.get("permissions")
        config = {**(row.config if row else {}), "mode": overrides.permission}
        layers.append(_flag("--permission", "permissions", config=config, disabled=False))
    return layers


def _stored_layers(snapshot: Snapshot) -> list[Layer]:
    profile = snapshot.profile
    stored = (
        ("home patch", profile.home / "patch.yml", read_patch),
        ("settings", settings_file(profile.home), read_settings),
    )
    layers = [
        _file(f"{name} {path}", path, read)._replace(shared=True)
        for name, path, read in stored
        if os.path.lexists(path)  # a dangling link must fail: it may have held the user's policy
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


def bundle_layers(snapshot: Snapshot) -> list[Layer]:
    """Return dsh's own bundles, then the enabled ones.

    The list is derived from what is installed and is never stored, so the two cannot disagree.
    """
    layers = [
        bundle_layer(f"bundle {name}", HOST_NAME, module, [str(SOURCE.parent)])
        for name, module in sorted(snapshot.host.dsh.bundles.items())
    ]
    enabled = (name for name, each in snapshot.manifest.added.items() if each.enabled)
    return layers + layers_of(snapshot, *enabled)


def layers_of(snapshot: Snapshot, *names: str) -> list[Layer]:
    """Return the bundles of these packages, each once and after the bundles that it includes."""
    layers: list[Layer] = []
    taken: set[str] = set()

    def take(name: str, root: str) -> None:
        if name in taken:
            return
        taken.add(name)
        for layer in _own_layers(snapshot.holder(name), name):
            rows, error = [each for each in layer.operations if not each.include], layer.error
            for include in (each for each in layer.operations if each.include):
                error = error or _not_includable(snapshot, name, include)
                if not error:
                    take(include.id, root)
            layers.append(layer._replace(operations=rows, error=error, root=root))

    for name in names:
        take(name, name)
    return layers


def _own_layers(snapshot: Snapshot, name: str) -> list[Layer]:
    """Return one package's bundles, without those that they include."""
    shown = short_name(name, snapshot.manifest.added)
    package, label = snapshot.inventory.packages.get(name), f"bundle {shown}"
    if (package is None or package.bundles) and (problem := why_unusable(snapshot, name)):
        error = DshError(f"the package {shown} cannot be used: {problem}")
        return [Layer(label, [], package=name, error=error)]
    if package is None:
        return []
    roots = [str(snapshot.environment.site_packages), *linked_paths(snapshot, name)]
    layers = [bundle_layer(label, name, module, roots) for module in package.bundles.values()]
    if snapshot.generation.isolated:
        return [_confined(x, package, snapshot.manifest.requirements[name].grants) for x in layers]
    return layers


def bundle_layer(name: str, package: str, module: str, roots: Sequence[str]) -> Layer:
    """Read a bundle's patch.yml by its path. The package may be broken, so it is not imported."""
    relative = f"{module.partition(':')[0].replace('.', '/')}/patch.yml"
    for root in roots:
        if os.path.isfile(path := f"{root}/{relative}"):
            label = relative if root == roots[0] else path  # a full path, if the user can edit it
            layer = _file(name, Path(path), partial(read_patch, label=label, is_bundle=True))
            return layer._replace(package=package, shared=True)
    error = DshError(
        f"{package} declares a dsh.bundle, but {relative} is not in the package",
        "put patch.yml beside the package's __init__.py, and have the build include it "
        '(with setuptools: [tool.setuptools.package-data] "*" = ["patch.yml"])',
    )
    return Layer(name, [], package=package, error=error)


def _not_includable(snapshot: Snapshot, name: str, include: Operation) -> DshError | None:
    lines = snapshot.inventory.packages[name].requires
    required = {normalized(re.split(r"[^\w.-]", line)[0]) for line in lines}
    subject = f"{include.where}: {name} includes {include.id}"
    # It is not enough that it is installed: the plugin that brought it could be removed.
    if include.id not in required or snapshot.package(include.id) is None:
        hint = f"add {include.id} to `dependencies` in its pyproject.toml"
        return DshError(f"{subject}, and does not depend on it", hint)
    if not snapshot.has_bundle(include.id):
        return DshError(f"{subject}, which declares no dsh.bundle", "delete that line")
    return None


def why_unusable(snapshot: Snapshot, name: str) -> str | None:
    """Return why a package's files are missing, or None if they are there."""
    snapshot = snapshot.holder(name)
    requirement = snapshot.manifest.requirements.get(name)
    if requirement and requirement.kind == "editable" and not os.path.isdir(requirement.location):
        return f"its source {requirement.location} is gone"
    return None if snapshot.package(name) else snapshot.inventory.unfit.get(name)


def offered_rows(snapshot: Snapshot, *, enabled: bool = True) -> dict[str, str]:
    """Map the ids of the added bundles' rows to packages. Without `enabled`, skip enabled ones."""
    requirements = snapshot.manifest.added
    names = [name for name, each in requirements.items() if enabled or not each.enabled]
    return {
        operation.id: layer.package or name
        for name in names
        for layer in layers_of(snapshot, name)
        for operation in layer.operations
        if "name" in operation.fields
    }


class Asked(NamedTuple):
    """What a package's author asks for: isolation, and grants."""

    isolated: bool
    needs: tuple[str, ...]


def asked_by(snapshot: Snapshot, name: str) -> Asked:
    """Collect `isolated` and `needs` from all rows of a package's bundles."""
    rows = [row for layer in _own_layers(snapshot.holder(name), name) for row in layer.operations]
    needs = dict.fromkeys(need for row in rows for need in row.needs)
    return Asked(any(row.isolated for row in rows), tuple(needs))


def linked_paths(snapshot: Snapshot, name: str) -> list[str]:
    """Return the directories that a package's .pth files add.

    A .pth file can name any directory, and the sandbox would show it. So for an isolated package,
    only directories inside its editable project count.
    """
    paths = snapshot.inventory.packages[name].paths
    if not snapshot.generation.isolated:
        return paths
    added = snapshot.manifest.requirements[name]
    project = Path(added.location).resolve() if added.kind == "editable" else None
    return [each for each in paths if project and Path(each).resolve().is_relative_to(project)]


def own_target(package: Package, name: str) -> str | None:
    """Return the import target for a row's `name`, or None if it is not in this package."""
    if name in package.plugins:
        return package.plugins[name]
    is_own = not is_file_name(name) and top_module(name) in map(top_module, package.imports)
    return name if is_own else None


def _confined(layer: Layer, package: Package, grants: Collection[str]) -> Layer:
    """Restrict an isolated package's layer to inserting its own plugins, within its grants."""
    for each in layer.operations:
        if overreach := _overreach(each, package):
            message = f"{each.where}: {package.name} is isolated, so its patch cannot {overreach}"
            hint = (
                "it may only insert rows of its own plugins; "
                "if you trust it, add it with --no-isolated"
            )
            return layer._replace(operations=[], error=DshError(message, hint))
    rows = [x._replace(fields=_granted(dict(x.fields), grants)) for x in layer.operations]
    return layer._replace(operations=rows)


def _overreach(operation: Operation, package: Package) -> str | None:
    """Say what the operation does that an isolated package may not. None if it is allowed."""
    if operation.include:
        return f"include the bundle {operation.id}"
    if not operation.insert:
        return f"change the row {operation.id!r}"
    name = operation.fields["name"]
    return None if own_target(package, name) else f"mount {name!r}, which is not its own"


def _granted(value: Any, grants: Collection[str]) -> Any:
    """Return a copy in which each `!env` and `!key` without a grant is marked as withheld."""
    if isinstance(value, Env):
        default = tuple(_granted(list(value.default), grants))
        return value._replace(default=default, withheld=not allows(grants, f"key={value.name}"))
    if isinstance(value, dict):
        return {key: _granted(each, grants) for key, each in value.items()}
    return [_granted(each, grants) for each in value] if isinstance(value, list) else value
