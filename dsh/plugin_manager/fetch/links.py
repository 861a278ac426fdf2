"""Replace a plugin's links to elsewhere in its catalog or repository with copies."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.files import LITTER, gather, is_inside


def outward_links(root: Path) -> Iterator[str]:
    """Yield the links under a directory that lead out of it."""
    for directory, folders, files in os.walk(root):
        folders[:] = [each for each in folders if each not in LITTER | {"node_modules"}]
        for path in (Path(directory, name) for name in (*folders, *files)):
            if path.is_symlink() and not is_inside(root, name := str(path.relative_to(root))):
                yield name


def copy_with_links(
    root: Path, top: Path, copy: Path, private: Mapping[Path, str]
) -> list[Omission]:
    """Copy a plugin, with the content of each link that stays under `top`.

    That content is held to the same rules as the plugin's own files, so no secret comes with it.
    """

    def unwanted(directory: str, names: list[str]) -> list[str]:
        paths = (Path(directory, name) for name in names)
        special = (x.name for x in paths if not (x.is_symlink() or x.is_dir() or x.is_file()))
        return [*LITTER, *special]

    shutil.copytree(root, copy, symlinks=True, ignore=unwanted)
    targets = {name: Path(os.path.realpath(root / name)) for name in outward_links(copy)}
    links = [name for name, x in targets.items() if top in x.parents and x not in root.parents]
    prefix = f"{root.relative_to(top)}/"
    tree = gather(top, [prefix + name for name in links], private, node_modules=False)
    for name in links:
        (copy / name).unlink()
    for name, file in tree.files.items():
        (target := copy / name.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    return [each._replace(what=each.what.removeprefix(prefix)) for each in tree.left_out]
