"""Switch this process to a profile's environment, without starting another interpreter."""

import os
import site
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from dsh.core.relaunching import host_path
from dsh.profiles.generation import USER_PACKAGES, Environment


def enter(environments: Sequence[Environment], host_entries: Iterable[str]) -> None:
    """Leave only the standard library, the environments and the fallback importable.

    Starting the environment's interpreter would do the same, but pay for Python's start twice.
    Modules of the host's dependencies stay loaded: the fallback links to the same files.
    There are two environments in a project. The first comes first, and gives `sys.executable`.
    """
    allowed = {"__main__", *sys.stdlib_module_names, *(n.partition(".")[0] for n in host_entries)}

    def is_allowed(module: str) -> bool:
        return module.partition(".")[0] in allowed

    host_path()  # it keeps its first answer
    for name in [name for name in sys.modules if not is_allowed(name)]:
        del sys.modules[name]
    # Editable installs beside the host hook into importing from their .pth files.
    sys.meta_path[:] = [each for each in sys.meta_path if is_allowed(each.__module__)]
    sys.path_hooks[:] = [each for each in sys.path_hooks if is_allowed(each.__module__)]
    sys.path[:] = filter(_is_standard_library, sys.path)
    sys.path_importer_cache.clear()
    sys.executable = str(environments[0].python)
    sys.prefix = sys.exec_prefix = str(environments[0].root)
    os.environ.pop(USER_PACKAGES, None)
    for environment in environments:
        site.addsitedir(str(environment.site_packages))
    for users in environments[1:]:
        os.environ[USER_PACKAGES] = str(users.site_packages)
    for environment in reversed(environments):
        _offer_scripts(environment)


def _offer_scripts(environment: Environment) -> None:
    """Put the packages' programs first on PATH, without `python`, which stays the user's."""
    own = ("python", "activate", "deactivate", "pydoc")
    names = [name for name in os.listdir(environment.python.parent) if not name.startswith(own)]
    for name in names:
        with suppress(OSError):  # it is there from an earlier start
            environment.scripts.mkdir(exist_ok=True)
            (environment.scripts / name).symlink_to(f"../bin/{name}")
    if names:
        os.environ["PATH"] = (
            f"{environment.scripts}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        )


def _is_standard_library(path: str) -> bool:
    library = os.path.dirname(os.__file__)
    archive = f"python{sys.version_info.major}{sys.version_info.minor}.zip"
    return path == library or os.path.basename(path) in ("lib-dynload", archive)
