"""Wrap a plugin to run as `dsh plugin add --isolated` would, on the test's own packages."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import dsh
from dsh.core.errors import DshError
from dsh.isolated.grants import checked
from dsh.isolated.host.row import IsolatedRow
from dsh.isolated.setting import Isolation


def isolated_row(name: str, plugin: Any, allow: Sequence[str], trial: bool) -> IsolatedRow:
    module = plugin if isinstance(plugin, ModuleType) else sys.modules.get(plugin.__module__)
    found = (key for key, each in vars(module or object).items() if each is plugin)
    attribute = "" if module is plugin else next(found, None)
    if module is None or attribute is None or not (file := getattr(module, "__file__", None)):
        message = "another process must import an isolated plugin, and cannot find this one"
        raise DshError(message, "mount a module, or an object at the top level of one")
    path = [os.path.abspath(each) for each in sys.path]
    top = Path(file).parents[module.__name__.count(".") + file.endswith("__init__.py")]
    # pytest may import a test's file under a name that another process cannot import.
    target = f"{module.__name__ if str(top) in path else file}:{attribute}"
    code = [*map(Path, path), Path(sys.prefix), Path(dsh.__file__).parent, Path(file).parent]
    grants = [checked(each, Path.cwd()) for each in allow]
    isolation = Isolation(
        name.rpartition(".")[2],
        Path(sys.executable),
        grants,
        [each for each in code if not Path.home().is_relative_to(each)],
        path=path,
        allow=f"dsh plugin allow {name.rpartition('.')[2]}",
        trial=trial,
    )
    return IsolatedRow(name, target, isolation)
