"""What consent needs to know of each row, as plain data. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from dsh.core.kernel.marks import Marks
from dsh.profiles.boot.plan import Plan
from dsh.profiles.metadata.package import HOST_NAME


class RowFacts(NamedTuple):
    """An enabled row whose plugin is installed, whether or not it mounts in this shell."""

    name: str
    target: str
    package: str | None
    pin: Any
    config: Mapping[str, Any]
    optional: bool
    yields: bool
    own_config: Mapping[str, Any] | None
    """As the plugin's own bundle gives it. None if another layer supplies the row."""
    config_from: str | None
    """The package whose bundle gives the config, if a bundle does."""
    predates_marks: bool
    """Its package is one of dsh's own, in a copy from before they marked their fields."""
    marks: Marks | None = None
    """None if the plugin has not been imported."""
    routes: tuple[str, ...] | None = None
    """None if it may serve any."""

    @property
    def in_box(self) -> bool:
        return self.package == HOST_NAME

    @property
    def may_be_adapter(self) -> bool:
        """dsh's own plugins send no conversation anywhere."""
        return self.routes != () and not self.in_box

    def same_plugin(self, other: RowFacts) -> bool:
        is_alike = self.name == other.name or self.target == other.target
        return is_alike and self.package == other.package

    def same_code(self, other: RowFacts) -> bool:
        return self.same_plugin(other) and self.pin == other.pin

    def same_settings(self, other: RowFacts | None) -> bool:
        if other is None or not self.same_plugin(other):
            return False
        flags = (self.optional, self.yields) == (other.optional, other.yields)
        return flags and self.config == other.config

    def unchanged(self, other: RowFacts | None) -> bool:
        return other is not None and self.same_settings(other) and self.pin == other.pin


Rows = dict[str, RowFacts]


def rows_of(plan: Plan) -> Rows:
    """With no marks or routes yet."""
    rows = {}
    for step in (plan.steps | plan.skipped).values():
        row, package = plan.rows[step.id], step.package
        own = [x.operation.fields for x in row.touches if package and x.layer.package == package]
        configs = [fields["config"] for fields in own if "config" in fields]
        rows[row.id] = RowFacts(
            row.name,
            step.target,
            package,
            pin_of(plan, package or ""),
            row.config,
            row.optional,
            row.yields,
            configs[-1] if configs else {} if own else None,
            row.setter("config", merged=False).layer.package,
            _predates_marks(plan, package or ""),
        )
    return rows


def pin_of(plan: Plan, package: str) -> Any:
    return plan.snapshot.holder(package).inventory.pins.get(package)


def _predates_marks(plan: Plan, name: str) -> bool:
    """A package that was added from a path or a URL does not follow an upgrade of dsh."""
    if not (name.startswith("dsh-") and name in plan.snapshot.host.first_party):
        return False
    package = plan.snapshot.holder(name).package(name)
    return package is not None and package.version == "0.1.0"  # also in dsh 0.2.0
