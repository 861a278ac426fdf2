"""Import a plugin by its module's name or its file's path."""

import importlib
import os
import sys
import zlib
from collections.abc import Iterable
from functools import reduce
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType


def never_cache(directories: Iterable[str]) -> None:
    """Compile code that is being edited from its source each time.

    Bytecode is matched to its source by size and whole seconds, so it can miss a quick edit.
    """
    roots = tuple(os.path.join(directory, "") for directory in directories)

    def hook(path: str) -> importlib.machinery.FileFinder:
        inside = os.path.join(path, "").startswith(roots) and "site-packages" not in path
        if not inside or not os.path.isdir(path):
            raise ImportError
        machinery = importlib.machinery
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, machinery.SOURCE_SUFFIXES),
        )

    if roots:
        sys.path_hooks.insert(0, hook)
        sys.path_importer_cache.clear()


class _FreshLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def load_target(target: str) -> object:
    """Import `target`: a module's name or a file's path, optionally followed by `:object`."""
    place, colon, attributes = target.rpartition(":")
    if (target.endswith(".py") and os.path.isabs(target)) or not colon:
        place, attributes = target, ""
    module = _load_file(place) if os.path.isabs(place) else importlib.import_module(place)
    return reduce(getattr, filter(None, attributes.split(".")), module)


def _load_file(target: str) -> object:
    name = f"dsh_file_{Path(target).stem}_{zlib.crc32(os.fsencode(target)):08x}".replace(".", "_")
    if name not in sys.modules:
        loader = _FreshLoader(name, target)
        is_package = os.path.basename(target) == "__init__.py"
        inside = [os.path.dirname(target)] if is_package else None
        never_cache(inside or [])
        spec = spec_from_file_location(
            name, target, loader=loader, submodule_search_locations=inside
        )
        assert spec is not None
        sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
