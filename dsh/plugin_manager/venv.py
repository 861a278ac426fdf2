"""Make, clone and fill a generation's virtual environment."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from dsh.core.storage import fsync_path
from dsh.plugin_manager.lockfile import Pins, artifacts, lock_text
from dsh.plugin_manager.uv import Uv, UvError
from dsh.profiles.environment import Environment
from dsh.profiles.fallback import fallback_directory
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import Requirement
from dsh.profiles.package import Package, metadata_directories

# Sorts first, so that the fallback comes before any editable package's source.
FALLBACK_PTH = "00-dsh-fallback.pth"


def create(environment: Environment, profile: Profile, host: Host, uv: Uv) -> None:
    words = ("venv", "--relocatable", "--no-project", "--python", sys.executable, environment.root)
    uv.run("cannot make an environment", *words, lock=True)
    site = environment.site_packages
    fallback = os.path.relpath(fallback_directory(profile.home, host), site.resolve())
    (site / FALLBACK_PTH).write_text(f"{fallback}\n", "utf-8")


def clone(source: str | Path, target: str | Path) -> None:
    """Hard-link a tree, bytecode and all, around whatever `target` has already."""
    os.makedirs(target, exist_ok=True)
    present = set(os.listdir(target))
    with os.scandir(source) as entries:
        for entry in entries:
            to = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                clone(entry.path, to)
            elif entry.name in present or entry.name == ".lock":
                continue
            elif entry.is_symlink():
                os.symlink(os.readlink(entry), to)
            else:
                try:
                    os.link(entry, to)
                except FileNotFoundError:
                    continue  # a running dsh's half-written bytecode
                except OSError:  # a file system with no hard links
                    shutil.copy2(entry, to)


def uninstall(environment: Environment, names: Collection[str], uv: Uv) -> None:
    if names:
        words = ("pip", "uninstall", "--python", str(environment.python), *sorted(names))
        uv.run(f"cannot uninstall {', '.join(names)}", *words, lock=True)


def install(environment: Environment, pins: Pins, uv: Uv) -> None:
    """Install exactly these, checking their hashes."""
    if not pins:
        return
    lock = environment.root.parents[1] / "pylock.new.toml"  # where its relative paths start
    lock.write_text(lock_text(pins), "utf-8")
    try:
        uv.run(
            f"cannot install {', '.join(pins)}",
            *("pip", "install", "--python", environment.python, "--requirements", lock),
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


def sync_tree(directory: str | Path) -> None:
    """Make a new generation durable. A file with other links was, when its own was made."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                sync_tree(entry.path)
            elif not entry.is_symlink() and entry.stat().st_nlink == 1:
                fsync_path(entry.path)
    fsync_path(directory)
