"""Import a plugin by its module's name or its file's path, and choose where bytecode is cached."""

import importlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable
from functools import partial, reduce
from importlib import machinery
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any


def never_cache(directories: Iterable[str]) -> None:
    """Compile code that is being edited from its source each time.

    Bytecode is matched to its source by size and whole seconds, so it can miss a quick edit.
    """
    _use_loader(_FreshLoader, directories, unless="site-packages")


class _FreshLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def cache_in(cache: Path, directories: Iterable[str]) -> None:
    """Write no bytecode into these directories, and keep what they lack in `cache/__pycache__`.

    `sys.pycache_prefix` would ignore all bytecode beside a source, the standard library's too.
    """
    _use_loader(partial(_CachingLoader, cache), directories)


def cached_bytecode(cache: Path, module: str) -> str:
    """Return the file in which `cache_in` keeps a module's bytecode."""
    return cache_from_source(f"{cache}/{module}.py")


def is_compiled(source: str | Path, bytecode: str) -> bool:
    """Whether the bytecode is worth loading. Python checks that it really matches."""
    return os.path.exists(bytecode) and os.path.getmtime(bytecode) >= os.path.getmtime(source)


class _CachingLoader(SourceFileLoader):
    def __init__(self, cache: Path, fullname: str, path: str) -> None:
        super().__init__(fullname, path)
        self._cached = cached_bytecode(cache, fullname)

    def get_data(self, path: str) -> bytes:
        is_lacking = path == cache_from_source(self.path) and not is_compiled(self.path, path)
        return super().get_data(self._cached if is_lacking else path)

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        super().set_data(self._cached, data, _mode=_mode)


def _use_loader(loader: Callable[..., Any], directories: Iterable[str], unless: str = "") -> None:
    """Load the sources under `directories` with `loader`, unless their path holds `unless`."""
    roots = tuple(os.path.join(directory, "") for directory in directories)
    loaders: list[Any] = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (loader, machinery.SOURCE_SUFFIXES),
    ]

    def hook(path: str) -> machinery.FileFinder:
        is_inside = os.path.join(path, "").startswith(roots) and os.path.isdir(path)
        if not is_inside or (unless and unless in path):
            raise ImportError
        return machinery.FileFinder(path, *loaders)

    if roots:
        sys.path_hooks.insert(0, hook)
        sys.path_importer_cache.clear()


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
