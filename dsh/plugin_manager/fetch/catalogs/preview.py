"""Learn what dsh would leave out of each entry of a catalog. Its first search does this.

An entry that lies in the catalog's own repository is read as `plugin add` would read it. Of any
other, only the fields that the catalog gives are known.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.terminal import progress, progress_line
from dsh.plugin_manager.fetch.catalogs.stored import Catalog, Entry, Preview
from dsh.plugin_manager.fetch.checkout import Checkout
from dsh.plugin_manager.fetch.conversion import read_entry
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.formats.layouts import CLAUDE_CODE
from dsh.plugin_manager.fetch.formats.plugin import check_usable, read_plugin
from dsh.plugin_manager.fetch.git import kept_commit, parse_address
from dsh.plugin_manager.request import Spec

_MOST_READ = 1000  # entries, at some 10 ms each
_MOST_KEPT = 20  # omissions of one entry


def previews_of(catalog: Catalog, cache: Path) -> dict[str, Preview]:
    """By the entries' names. `cache` may hold the catalog's commit."""
    previews, read = {}, 0
    with tempfile.TemporaryDirectory() as directory, progress_line():
        scratch, checkout = Path(directory).resolve(), None
        progress(f"Reading the plugins of the catalog {catalog.name}")
        (empty := scratch / "empty").mkdir()
        if catalog.commit:
            address = parse_address(catalog.source)._replace(ref=catalog.commit)
            commit = kept_commit(cache, address, scratch / "git")
            checkout = commit and Checkout(commit, scratch / "files", offline=True)
        top = checkout.top if checkout else Path(catalog.directory).resolve()
        for entry in catalog.entries:
            if read < _MOST_READ and (root := _root(entry, checkout)):
                previews[entry.name] = _by_its_files(entry, catalog, root, top, scratch)
                read += 1
            else:
                previews[entry.name] = _by_its_fields(entry, empty)
    return {name: preview for name, preview in previews.items() if any(preview)}


def _root(entry: Entry, checkout: Checkout | None) -> Path | None:
    """Return the directory with all of an entry's files, if that takes no further download."""
    if entry.location.startswith("/"):
        return Path(entry.location)
    if not (checkout and entry.location.startswith("git+")):
        return None
    address = parse_address(entry.location)
    if address.ref != checkout.commit.id:
        return None
    with suppress(DshError):  # the catalog is over the size limit, which this entry may not be
        root = checkout.find(address.subdirectory) or checkout.top / address.subdirectory
        checkout.write(root)
        gaps = (
            checkout.top / x for x in (*checkout.submodules, *(x.what for x in checkout.left_out))
        )
        if not any(gap.is_relative_to(root) or root.is_relative_to(gap) for gap in gaps):
            return root
    return None


def _by_its_files(entry: Entry, catalog: Catalog, root: Path, top: Path, scratch: Path) -> Preview:
    listing = f"{entry.name}@{catalog.name}"
    spec = Spec("path", location=listing, catalog=listing, listed=entry.listed, agent=entry.agent)
    if not root.is_dir():
        return Preview([("all of it", "its directory is missing")])
    try:
        plugin = read_entry(spec, catalog, root, top, scratch)
    except (DshError, OSError) as error:
        cause = error.__cause__ or error  # without the words that name the entry
        why = cause.message if isinstance(cause, DshError) else str(cause)
        return Preview([("all of it", one_line(why, 300))])
    left_out = [(x.what, x.why) for x in plugin.account(entry.name).left_out[:_MOST_KEPT]]
    try:
        check_usable(plugin)
    except DshError:
        left_out.insert(0, ("all of it", "it has no part that dsh can use"))
    return Preview(left_out, plugin.description.summary)


def _by_its_fields(entry: Entry, empty: Path) -> Preview:
    if entry.listed.keys() <= {"name", "version"}:
        return Preview()
    with suppress(DshError):
        left_out = read_plugin(empty, CLAUDE_CODE, entry.listed).account(entry.name).left_out
        # With no files to read, every path that the entry gives looks like a fault.
        return Preview([(x.what, x.why) for x in left_out if not x.is_fault])
    return Preview()
