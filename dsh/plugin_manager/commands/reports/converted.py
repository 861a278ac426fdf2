"""What `plugin update` would do to plugins that came from a catalog, or were converted."""

import re
from contextlib import suppress

from dsh.core.errors import DshError
from dsh.plugin_manager.commands.reports.git_refs import MovedRef, git_source, moved
from dsh.plugin_manager.fetch.conversion import convert
from dsh.plugin_manager.fetch.specs import spec_of
from dsh.plugin_manager.resolve.uv import Uv
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage


def with_listed_ranges(live: Snapshot) -> Snapshot:
    """Give each Python package from a catalog the version range that the catalog now lists."""
    requirements = dict(live.manifest.requirements)
    for name, each in requirements.items():
        if each.catalog and each.kind == "index":
            with suppress(DshError):
                specifier = spec_of(each, live.profile.home, live.host).specifier
                requirements[name] = each._replace(specifier=specifier)
    return live._replace(manifest=live.manifest._replace(requirements=requirements))


def newer_commit(added: AddedPackage, live: Snapshot, uv: Uv) -> MovedRef | None:
    """Return a newer commit only if it changes the plugin, whose repository may hold hundreds."""
    spec = spec_of(added, live.profile.home, live.host)
    if spec.kind != "git":
        return None
    source = git_source(spec.location, added.commit)
    is_pinned = added.catalog and re.fullmatch(r"[0-9a-f]{7,}", source.ref)
    if is_pinned and not added.commit.startswith(source.ref):
        news: MovedRef | None = MovedRef(added.catalog, False, added.commit, source.ref)
    else:
        news = moved(source, offline=uv.is_offline)
    # Converting runs nothing. It keeps its wheel in a profile, so use a scratch home.
    converted = news and convert(spec, live.profile._replace(home=uv.directory / "home"), uv)
    return news if converted and converted.pin != live.inventory.pins.get(added.name) else None
