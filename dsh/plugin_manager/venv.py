"""Make, clone and fill a generation's virtual environment."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from dsh.plugin_manager.lockfile import Pins, artifacts, lock_text
from dsh.plugin_manager.uv import Uv, UvError
from dsh.profiles.environment import Environment
from dsh.profiles.fallback import link_to
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import Requirement
from dsh.profiles.package import Package, metadata_directories

_SHEBANG = rb"#!(?:/bin/sh\n'''exec' .*\n' '''|.*)\n"
# Read by sh, this hands the file to Python; read by Python, it is a string.
_RELOCATABLE_SHEBANG = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""


def create(environment: Environment, profile: Profile, host: Host, uv: Uv) -> None:
    words = ["venv", "--relocatable", "--no-project", "--python", sys.executable]
    uv.run("cannot make an environment", *words, environment.root, lock=True)
    link_to(environment, profile.home, host)


def uninstall(environment: Environment, names: Collection[str], uv: Uv) -> None:
    if names:
        words = ["pip", "uninstall", *_into(environment), *sorted(names)]
        uv.run(f"cannot uninstall {', '.join(names)}", *words, lock=True)


def install(environment: Environment, pins: Pins, uv: Uv) -> None:
    """Install exactly these, checking their hashes."""
    if not pins:
        return
    lock = environment.root.parents[1] / "pylock.new.toml"  # where its relative paths start
    lock.write_text(lock_text(pins), "utf-8")
    scripts = environment.python.parent
    before = set(scripts.iterdir())
    try:
        uv.run(
            f"cannot install {', '.join(pins)}",
            *("pip", "install", *_into(environment), "--requirements", str(lock)),
            # A copy, so that nothing done to uv's cache can reach a profile, or the reverse.
            *("--no-deps", "--link-mode=copy", "--preview-features=pylock"),
            *["--no-build"] * uv.no_build,
            watch=any("url" in table for pin in pins.values() for table in artifacts(pin)),
            lock=True,
        )
    except UvError as error:
        error.hint = (
            "check the package's files, the network and the free disk space; then try again"
        )
        raise
    finally:
        lock.unlink()
    for script in set(scripts.iterdir()) - before:
        _point_at_own_python(script)


def _point_at_own_python(script: Path) -> None:
    """uv wrote the script for the host's interpreter; it must run on the one beside it."""
    if script.is_file():
        with open(script, "r+b") as file:
            head = re.match(_SHEBANG, file.read(8192))
            if head and b"python" in head[0]:
                file.seek(head.end())
                body = file.read()
                file.seek(0)
                file.write(_RELOCATABLE_SHEBANG + body)
                file.truncate()


def _into(environment: Environment) -> tuple[str, ...]:
    """uv has the host's interpreter cached; a new environment's it would start, to ask about it."""
    return "--python", sys.executable, "--prefix", str(environment.root)


def scan_installed(
    environment: Environment, names: Collection[str], requirements: Mapping[str, Requirement]
) -> dict[str, Package]:
    if not names:
        return {}
    from importlib_metadata import PathDistribution

    from dsh.profiles.scan import scan

    found = {}
    for name, info in metadata_directories(environment.site_packages).items():
        if name in names:
            found[name] = scan(PathDistribution(info))
            if name in requirements and requirements[name].kind == "editable":
                found[name] = _with_source(found[name], Path(requirements[name].location))
    return found


def _with_source(package: Package, project: Path) -> Package:
    """An editable wheel lists no modules, so look for them where they lie."""
    targets = [*package.plugins.values(), *package.bundles.values(), package.name.replace("-", "_")]
    tops = {target.replace(":", ".").partition(".")[0] for target in targets}
    # An install through an import hook names no directory.
    roots = [Path(path) for path in package.paths] or [
        each.parent for top in tops for each in (*project.glob(top), *project.glob(f"*/{top}"))
    ]
    modules = {
        entry.stem
        for root in filter(Path.is_dir, roots)
        for entry in root.iterdir()
        # In the project's own directory lie tests and scripts too, which it does not ship.
        if (root != project or entry.stem in tops)
        and (entry.suffix == ".py" or entry.name in tops or (entry / "__init__.py").exists())
    }
    paths = [str(root) for root in dict.fromkeys(roots)] or [str(project)]
    return package._replace(imports=sorted(modules), paths=paths)
