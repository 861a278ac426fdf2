"""Import a step's plugin, and hand steps to the kernel."""

from __future__ import annotations

import importlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable
from functools import partial, reduce
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType

from dsh.core.context import Context
from dsh.core.kernel.mounting import Kernel
from dsh.core.kernel.state import Entry
from dsh.core.redaction import reserve_key
from dsh.profiles.boot.step import Step


async def mount(
    kernel: Kernel[Context],
    steps: Iterable[Step],
    failed: Callable[[str, BaseException], None],
    loaded: Callable[[str, object], None] = lambda row, plugin: None,
) -> None:
    def load(step: Step) -> object:
        plugin = load_target(step.target)
        loaded(step.id, plugin)
        return plugin

    entries = []
    for s in steps:
        for name in s.keys:
            reserve_key(name)
        entries.append(
            Entry(s.id, s.owner, partial(load, s), s.config, s.layer, s.directory, s.yields)
        )
    await kernel.mount(entries, lambda entry, error: failed(entry.id, error))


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
    if not os.path.isabs(target):
        module, _, attributes = target.partition(":")
        return reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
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
