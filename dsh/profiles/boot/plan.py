"""Plan a boot: find each row's plugin and config, or its fault, without running plugin code."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.sides import ProjectFacts, Side
from dsh.core.keys import KeyStore
from dsh.profiles.boot.confinement import grantee_of, isolation_of
from dsh.profiles.boot.faults import Fault, Kind, layer_fault
from dsh.profiles.boot.step import MountStep
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import settings_file
from dsh.profiles.host import SOURCE, Host
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import HOST_NAME, Package, is_converted, short_name
from dsh.profiles.patches.compose import Composition, Layer, Row, compose
from dsh.profiles.patches.layers import (
    Overrides,
    all_layers,
    own_target,
    why_unusable,
)
from dsh.profiles.patches.parse import is_file_name, plugin_name, top_module
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.patches.values import key_names, unset_variables, value_at, with_stored_keys
from dsh.profiles.patches.yaml_reader import Withheld, resolve_env

if TYPE_CHECKING:
    from dsh.profiles.boot.failure import Failure
    from dsh.profiles.patches.overlay import Overlay


# Read on import, since entering a profile changes these.
_HOST_PYTHON = [sys.executable, sys.argv[0], os.path.dirname(os.__file__)]
if sys.prefix != sys.base_prefix:  # a system prefix such as /usr may hold the user's projects
    _HOST_PYTHON.append(sys.prefix)


class Plan(NamedTuple):
    """All that is known of a boot before any plugin is imported."""

    snapshot: Snapshot
    """In a project, the project's. The user's is then `snapshot.beside`."""
    composition: Composition
    steps: dict[str, MountStep]
    """The rows to mount, by id."""
    faults: list[Fault]
    warnings: list[DshError]
    patch_files: Sequence[Path]
    bundles: dict[str, list[Path]]
    """For each package in use, the directories of its bundles."""
    skipped: dict[str, MountStep]
    """The optional rows that lack a variable in this shell, and may mount in another."""
    overlay: Overlay | None = None

    @property
    def rows(self) -> dict[str, Row]:
        return self.composition.rows

    @property
    def disabled(self) -> frozenset[str]:
        """The added packages of the shared environment that are turned off."""
        added = [x for side in self.snapshot.sides for x in side.manifest.requirements.values()]
        off = {x.name for x in added} - {x.name for x in added if x.enabled}
        return frozenset(off | self.overlay.packages.unfit if self.overlay else off)

    def project(self) -> ProjectFacts:
        layers, profile = self.overlay.layers if self.overlay else (), self.snapshot.profile
        packages = frozenset(x.package for x in layers if x.of_project and x.package)
        return ProjectFacts(packages, profile.data, profile.command)

    def packages(self) -> list[Package]:
        return [package for each in self.snapshot.sides for package in each.packages()]

    def may_skip(self, row: str, lacks_service: bool) -> bool:
        """Whether the boot goes on if the row fails. A clash with a project must not stop it."""
        step = self.steps[row]
        # What takes the place of one of dsh's rows may be the sandbox, and is never skipped.
        if self.rows[row].optional or not self.overlay or _is_in_box(self.rows[row]):
            return self.rows[row].optional
        is_thinned = any(x.disabled and _is_in_box(x) for x in self.rows.values())
        if step.side == "project":
            return lacks_service and is_thinned
        if lacks_service and (is_thinned or self.overlay.clashes):
            return True
        return not step.isolation and step.package in self.overlay.packages.untested

    def is_usual(self, service: str) -> bool:
        """Whether every profile has this service. Each is named like the row of dsh that has it."""
        return service in self.rows and _is_in_box(self.rows[service])

    def notices(self, claimed: Sequence[str] = ()) -> Iterator[str]:
        """Say where a project and the user differ. `claimed` are the clashes found in mounting."""
        if self.overlay and (clashes := dict.fromkeys([*self.overlay.clashes, *claimed])):
            yield f"the project wins over your profile here: {'; '.join(clashes)}"
        if self.overlay and self.overlay.held:
            held = ", ".join(dict.fromkeys(self.overlay.held))
            yield f"your own setting holds, and the project's does not apply: {held}"

    def model(self) -> tuple[str, str] | None:
        """Return the chosen route and model. None unless both are text; the mount reports that."""
        config = self.steps[MODEL_ROW].config if MODEL_ROW in self.steps else {}
        route, model = (value_at(config, (key,)) for key in ("provider", "model"))
        return (route, model) if isinstance(route, str) and isinstance(model, str) else None

    def commands(self) -> Iterator[tuple[AddedPackage, str]]:
        """Yield each command that a converted plugin's rows run, with that plugin."""
        for row in (self.rows[step.id] for step in self.steps.values() if step.grantee):
            layer = row.touches[0].layer
            if added := _author(self.snapshot, layer).manifest.added.get(layer.package or ""):
                yield from ((added, command) for command in _commands_in(row.config))

    def unconfined(self) -> set[str]:
        """Return the converted packages that 0.2.0 added, and whose rows run a command."""
        return {added.name for added, _ in self.commands() if not added.confined}

    def trusted_paths(self) -> tuple[Path, ...]:
        """Return every path whose content dsh runs unconfined on a later start."""
        snapshot = self.snapshot
        host, profile = snapshot.host, snapshot.users.profile
        paths: list[Any] = [*_HOST_PYTHON, SOURCE, *host.dsh.paths]
        paths += {os.path.dirname(target) for name, target in host.links.items() if name != "dsh"}
        for side in snapshot.sides:
            paths += side.editable_paths()
            paths += [x.location for x in side.manifest.added.values() if x.kind == "editable"]
        files = [step.target for step in self.steps.values() if is_file_name(step.target)]
        paths += [file.removesuffix("/__init__.py") for file in files]
        # A stored patch, or a whole profile, may be a link into a repository of settings.
        stored = (profile.patch_file, profile.home / "patch.yml", settings_file(profile.home))
        paths += [*self.patch_files, *stored, profile.directory]
        return tuple(sorted({Path(os.path.abspath(p)) for p in paths if os.path.exists(p)}))


def make_plan(snapshot: Snapshot, overrides: Overrides | None = None) -> Plan:
    joined = None
    if snapshot.profile.is_project:
        from dsh.profiles.patches.overlay import overlay  # a boot elsewhere does not pay for it

        joined = overlay(snapshot, overrides or Overrides())
    layers = joined.layers if joined else all_layers(snapshot, overrides)
    composition = compose(layers, snapshot.users.row_suppliers)
    faults, warnings = list(map(layer_fault, composition.problems)), list(composition.warnings)
    mine = _Resolver(snapshot.users)
    theirs = _Resolver(snapshot) if joined else mine
    steps: dict[str, MountStep] = {}
    left_out: dict[str, MountStep] = {}
    # A project's rows mount last, so that the user's policies see each call first.
    for row in sorted(composition.rows.values(), key=lambda row: row.of_project):
        if row.disabled:
            continue
        # A patch may also name a plugin that only the project has.
        is_theirs = row.of_project or (theirs.has(row.name) and not mine.has(row.name))
        step, found = (theirs if is_theirs else mine).resolve(row)
        if joined and step:
            step = step._replace(side=_side(row, step))
            if not is_theirs and step.package in joined.packages.unfit:
                continue
        if found and row.optional:
            warnings.append(skipped(found[0], row))
            if step:
                left_out[row.id] = step
            continue
        if step:
            steps[row.id] = step
        faults += found
    patch_files = overrides.patches if overrides else ()
    bundles = _bundles(layers)
    return Plan(
        snapshot, composition, steps, faults, warnings, patch_files, bundles, left_out, joined
    )


def _is_in_box(row: Row) -> bool:
    return row.touches[0].layer.package == HOST_NAME


def _side(row: Row, step: MountStep) -> Side:
    is_of_dsh = _is_in_box(row) and step.package == HOST_NAME
    return "project" if row.of_project else "" if is_of_dsh else "user"


def _author(snapshot: Snapshot, layer: Layer | None) -> Snapshot:
    """Return the profile that a layer belongs to."""
    return snapshot if layer and layer.of_project else snapshot.users


def _commands_in(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _commands_in(value)
        elif key == "command":
            yield str(value)


def _bundles(layers: Sequence[Layer]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for layer in layers:
        if layer.package and layer.package != HOST_NAME and layer.directory:
            directories = found.setdefault(layer.package, [])
            if layer.directory not in directories:  # a project's bundle may be several layers
                directories.append(layer.directory)
    return found


class _Resolver:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._host = snapshot, snapshot.host
        self._keys, packages = KeyStore(snapshot.profile.home), snapshot.packages()
        self._plugins = {n: (p.name, target) for p in packages for n, target in p.plugins.items()}
        self._imports = {name.partition(".")[0]: p.name for p in packages for name in p.imports}

    def has(self, plugin: str) -> bool:
        return plugin in self._plugins

    def resolve(self, row: Row) -> tuple[MountStep | None, list[Fault]]:
        """Find the row's plugin and read its config. Return None for a row that cannot mount."""
        package, step, faults = None, None, []
        keys = tuple(key_names(row.config))
        config = with_stored_keys(row.config, dict(self._keys.secrets())) if keys else row.config
        try:
            if _is_npm_name(row.name):
                raise _not_python(row.name, self._host, self._plugins)
            isolated = self._find_isolated(row)
            package, target = isolated or self._find(plugin_name(row))
            part = self._snapshot.part(isolated[0]) if isolated else self._snapshot
            if why := part.inventory.unfit.get(package or ""):
                raise DshError(f"{package} does not fit this dsh: {why}")
            # A row has the grants of the plugin that inserted it, whatever changed it since.
            layer, owner = row.setter("config").layer, row.touches[0].layer.package or ""
            step = MountStep(
                row.id,
                target,
                package,
                owner=f"row {row.id!r} ({package or target})",
                config={},
                layer=layer.name,
                directory=layer.directory,
                keys=keys,
                yields=row.yields,
                isolation=isolation_of(self._snapshot, isolated[0]) if isolated else None,
                grantee=grantee_of(self._snapshot, owner) if is_converted(owner) else None,
            )
        except DshError as error:
            fault = _row_fault("plugin", row, package, error.message, error.hint)
            faults.append(fault._replace(causes=(row.name,)))
        try:
            config = resolve_env(config)
            return step and step._replace(config=config), faults
        except Withheld as error:
            isolation = step.isolation if step else None
            hint = f"to allow that: {isolation.to_allow(error.grant)}" if isolation else None
            return None, [*faults, _row_fault("mount", row, package, error.message, hint)]
        except DshError as error:
            # The row may boot in another shell, so keep it: a trial can find its other faults.
            unset = tuple(unset_variables(config))
            fault = _row_fault("variable", row, package, error.message, error.hint, missing=())
            return step and step._replace(unset=unset), [*faults, fault._replace(causes=unset)]

    def _find_isolated(self, row: Row) -> tuple[str, str] | None:
        """Return the package and the import target, if the row names an isolated plugin.

        A name in an isolated plugin's patch always means that package's own plugin. In any other
        patch, the shared environment's plugins come first.
        """
        inventories, author = self._snapshot.isolated, row.setter("name").layer.package
        if author and author in inventories:
            candidates = [author]
        elif row.name in self._plugins or top_module(row.name) in self._imports:
            return None
        else:
            candidates = list(inventories)
        for name in candidates:
            package = inventories[name].packages.get(name)
            if package and (target := own_target(package, row.name)):
                return name, target
        return None

    def _find(self, name: str) -> tuple[str | None, str]:
        """Return the package, if any, and the import target, from the shared environment."""
        if is_file_name(name):
            if not (name.endswith(".py") and os.path.isfile(name)):
                hint = "name a .py file, by a path relative to the patch that names it"
                raise DshError(f"there is no Python file {name}", hint)
            return None, name
        if name in self._plugins:
            return self._plugins[name]
        if (top := top_module(name)) in self._imports:
            return self._imports[top], name
        raise DshError(
            f"no installed package has a plugin or module named {name!r}"
            + did_you_mean(name, self._plugins),
            "add its package with `dsh plugin add`; after changing an editable package's entry "
            "points, run `dsh plugin update`",
        )


def _is_npm_name(name: str) -> bool:
    return re.fullmatch(r"@[\w.-]+/[\w./-]+", name) is not None and not name.endswith(".py")


def _not_python(name: str, host: Host, plugins: Collection[str]) -> DshError:
    """Return the error for a row that names an npm package. It offers our own plugin, if any."""
    package = name.split("/")[1]
    plugin = package.removeprefix("dsh-")
    hint = "look for a Python port of it, or write one: dsh plugin new NAME"
    if plugin in plugins:
        hint = f"this dsh has its own: write `name: {plugin}`"
    elif package in host.first_party:
        hint = f"this dsh has its own: run `dsh plugin add {package}`, and write `name: {plugin}`"
    return DshError(f"{name} is a TypeScript plugin from npm, and this dsh runs Python ones", hint)


def failed_row(plan: Plan, row_id: str, failure: Failure) -> Fault:
    row, package = plan.rows[row_id], plan.steps[row_id].package
    cause = failure.describe(plan.packages())
    fault = _row_fault("mount", row, package, cause, failure.hint, failure.missing)
    return fault._replace(traceback=failure.traceback)


def _row_fault(
    kind: Kind,
    row: Row,
    package: str | None,
    cause: str,
    hint: str | None = None,
    missing: tuple[str, ...] | None = None,
) -> Fault:
    """Blame the layer that named the plugin or, if `missing` is given, the one that set config."""
    layer, operation = row.setter("name" if missing is None else "config")
    of = f" of {package}" if package else ""
    fix = layer.fix or f"correct or delete the row at {operation.where}"
    return Fault(
        kind,
        row.id,
        (cause,),
        f"the row {row.id!r} (plugin {row.name}{of}; {layer.name}, at {operation.where})"
        f" cannot mount: {cause}",
        hint or (None if layer.package else fix),
        layer,
        package,
        missing or (),
    )


def no_app() -> DshError:
    return DshError(
        "no row provides the `app` service, so there is nothing to run",
        "enable the row `app`, or give it a plugin that provides one",
    )


def skipped(fault: Fault, row: Row) -> DshError:
    """Return the warning for a row that cannot mount, and that dsh goes on without."""
    why = "it is optional" if row.optional else "your profile and this project do not go together"
    return fault.error(f"{fault.message}; {why}, so dsh goes on without it", None)


def boot_error(snapshot: Snapshot, fault: Fault) -> DshError:
    """Return the fault as an error, whose hint has the command that gets dsh to boot again."""
    way_out = "to boot without your plugins and stored patches: dsh --safe TASK"
    snapshot = _author(snapshot, fault.layer)
    if fault.layer and fault.layer.name.startswith("--"):
        way_out = ""  # the layer is an option of this command
    elif (added := fault.layer and fault.layer.root) in snapshot.temporary:
        way_out = "the profile is unchanged; run again without --with"
    elif added:
        verb = "remove" if why_unusable(snapshot, added) else "disable"
        name = short_name(added, snapshot.manifest.added)
        way_out = f"to go on without it: {snapshot.profile.command(f'plugin {verb} {name}')}"
    return fault.error(fault.message, "; ".join(filter(None, [fault.hint, way_out])))
