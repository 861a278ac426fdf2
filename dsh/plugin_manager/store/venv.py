"""Make a generation's virtual environment, and install packages into it."""

from __future__ import annotations

import copy
import os
import platform
import py_compile
import re
import stat
import subprocess
import sys
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from importlib_metadata import PathDistribution

from dsh.core.errors import DshError
from dsh.core.kernel.importing import cached_bytecode, is_compiled
from dsh.core.terminal import progress
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import artifacts, is_kept, kept_file, lock_text, sha256
from dsh.plugin_manager.store import shared_files
from dsh.plugin_manager.trees import delete
from dsh.profiles.generation import (
    FALLBACK_PTH,
    Environment,
    LockEntry,
    Pins,
    link_to,
)
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.metadata import scan, with_source
from dsh.profiles.packages import Package, is_converted, metadata_directories, short_name

_ENVIRONMENTS_OWN = re.compile(rf"pyvenv\.cfg|bin/python[\d.]*|.*/{re.escape(FALLBACK_PTH)}")

_LOADED_IN_SANDBOX = (
    *("dsh/core", "dsh/isolated"),
    *("pydantic", "pydantic_core", "annotated_types", "typing_inspection"),  # for a plugin's Config
)

_TESTS = "/site-packages/.+/tests/"

_SHEBANG = rb"#!(?:/bin/sh\n'''exec' .*\n' '''|.*)\n"

# sh runs this and hands the file to Python, for which it is only a string.
_RELOCATABLE_SHEBANG = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""


def create(environment: Environment, profile: Profile, host: Host) -> None:
    create_bare(environment)
    link_to(environment, profile.home, host)


def create_bare(environment: Environment) -> None:
    """Make an environment that does not see the host's packages, or mend its links to Python.

    `uv venv` would first start Python to query it, and the module `venv` writes the environment's
    own path into it. PEP 405 asks only for these files, and they can be moved.
    """
    python, root = Path(vars(sys)["_base_executable"]).resolve(), environment.root
    major, minor, _ = version = platform.python_version_tuple()
    for directory in (environment.site_packages, environment.python.parent):
        directory.mkdir(parents=True, exist_ok=True)
    links = {"lib64": "lib", "bin/python": str(python)}
    links |= {f"bin/python{major}": "python", f"bin/python{major}.{minor}": "python"}
    for name, target in links.items():
        delete(root / name)
        (root / name).symlink_to(target)
    settings = f"home = {python.parent}\nversion = {'.'.join(version)}\n"
    settings += "include-system-site-packages = false\nrelocatable = true\n"
    (root / "pyvenv.cfg").write_bytes(os.fsencode(settings))


def uninstall(environment: Environment, names: Collection[str], uv: Uv) -> None:
    if names:
        words = ["pip", "uninstall", *_into(environment), *sorted(names)]
        uv.run(f"cannot uninstall {', '.join(names)}", *words, lock=True)
        shared_files.settle(environment, departed=names)
        for name in filter(is_converted, names):  # dsh may have linked a node_modules in there
            delete(environment.site_packages / name.replace("-", "_"))


def install(environment: Environment, pins: Pins, profile: Profile, host: Host, uv: Uv) -> None:
    """Install exactly these pins, checking their hashes. dsh's own wheels are just unzipped."""
    others = {}
    for name, pin in pins.items():
        is_own = is_converted(name) or name in host.first_party
        if is_own and _needs_no_installer(pin, environment, profile):
            _unzip(kept_file(profile, pin["wheels"][0]), environment.site_packages)
        else:
            others[name] = pin
    _install_with_uv(environment, others, profile, uv)


def _install_with_uv(environment: Environment, pins: Pins, profile: Profile, uv: Uv) -> None:
    """uv would write over another package's file, which is a hard link into the live generation.

    So uv installs into an empty directory, and the files are moved from there.
    """
    if not pins:
        return
    incoming = Environment(environment.root.with_name("incoming"))
    try:
        _unpack(incoming, pins, profile, uv)
        arrivals = shared_files.owners_in(incoming)
        if not (disputed := shared_files.in_dispute(arrivals)):
            _adopt(environment, incoming, arrivals)
    finally:
        delete(incoming.root)
    if disputed:  # these packages wrote over each other's files, so install them one by one
        for names in (pins.keys() - disputed, *({name} for name in sorted(disputed))):
            _install_with_uv(environment, {name: pins[name] for name in names}, profile, uv)


def _needs_no_installer(pin: LockEntry, environment: Environment, profile: Profile) -> bool:
    """Whether it is an intact wheel with no scripts, and no file outside two folders of its own."""
    table = pin.get("wheels", [{}])[0]
    if not (is_kept(table) and (file := kept_file(profile, table)).is_file()):
        return False
    if sha256(file) != table["hashes"]["sha256"] or not zipfile.is_zipfile(file):
        return False  # uv says what is wrong with it
    module = pin["name"].replace("-", "_")
    own = {module, info := f"{module}-{pin['version']}.dist-info"}
    if any(os.path.lexists(environment.site_packages / folder) for folder in own):
        return False
    with zipfile.ZipFile(file) as wheel:
        names, points = wheel.namelist(), f"{info}/entry_points.txt"
        if points in names and b"_scripts" in wheel.read(points):
            return False
    return all(x.split("/")[0] in own and ".." not in x.split("/") for x in names)


def _unzip(file: Path, site_packages: Path) -> None:
    with zipfile.ZipFile(file) as wheel:
        for member in wheel.infolist():
            path = wheel.extract(member, site_packages)
            if member.external_attr >> 16 & stat.S_IXUSR:
                os.chmod(path, 0o755)


def _unpack(incoming: Environment, pins: Pins, profile: Profile, uv: Uv) -> None:
    pins = copy.deepcopy(pins)
    tables = [(name, table) for name, pin in pins.items() for table in artifacts(pin)]
    kept = {name for name, table in tables if is_kept(table) and "wheels" in pins[name]}
    progress(f"Installing {', '.join(short_name(name, pins) for name in pins)}")
    for _, table in tables:
        if is_kept(table):
            table["path"] = str(kept_file(profile, table))
    (incoming.root / "lib").mkdir(parents=True)
    (incoming.root / "lib64").symlink_to("lib")  # as in a virtual environment
    try:
        with uv.scratch() as scratch:
            (scratch / "pylock.toml").write_text(lock_text(pins), "utf-8")
            uv.run(
                f"cannot install {', '.join(pins)}",
                *("pip", "install", *_into(incoming), f"--requirements={scratch}/pylock.toml"),
                # Copy, so that a change to uv's cache cannot reach a profile, or the reverse.
                *("--no-deps", "--link-mode=copy", "--preview-features=pylock"),
                # Override the user's no-binary setting: a kept wheel has no source to build from.
                *(f"--only-binary={name}" for name in kept if "sdist" not in pins[name]),
                lock=True,
            )
    except UvError as error:
        error.hint = (
            "check the package's files, the network and the free disk space; then try again"
        )
        raise
    for ours in ("lib64", ".lock"):
        (incoming.root / ours).unlink(missing_ok=True)
    for script in incoming.python.parent.glob("*"):
        _point_at_own_python(script)


def _adopt(environment: Environment, incoming: Environment, arrivals: shared_files.Owners) -> None:
    """Move the unpacked files into the environment."""
    taken = [path for path in arrivals if os.path.lexists(f"{environment.root}/{path}")]
    for path in filter(_ENVIRONMENTS_OWN.fullmatch, taken):
        message = f"{', '.join(arrivals[path])} would replace the environment's own {path}"
        raise DshError(message, "its author must leave that file out")
    present = shared_files.owners_in(environment) if taken else {}
    shared_files.set_aside(environment, (environment, present), (incoming, arrivals))
    _move_into(incoming.root, environment.root)
    shared_files.settle(environment)


def _move_into(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        place = target / entry.name
        if entry.is_dir() and place.is_dir():
            _move_into(entry, place)
        elif place.exists() and entry.is_dir() != place.is_dir():
            message = f"{entry.name!r} is a file in one package and a directory in another"
            raise DshError(message, "keep them in separate profiles")
        else:
            entry.replace(place)


def _point_at_own_python(script: Path) -> None:
    """Make a script run on the Python beside it, in place of the host's.

    uv does this itself in a virtual environment. But wheels are not unpacked into one, since a
    wheel could write through its link to the host's Python.
    """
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
    """Return uv's options for a target. Naming the host's Python saves uv a query of a new one."""
    return "--python", sys.executable, "--prefix", str(environment.root)


def scan_installed(
    environment: Environment, names: Collection[str], requirements: Mapping[str, AddedPackage]
) -> dict[str, Package]:
    if not names:
        return {}
    found = {}
    for name, info in sorted(metadata_directories(environment.site_packages).items()):
        if name in names:
            found[name] = scan(PathDistribution(info))
            if name in requirements and requirements[name].kind == "editable":
                found[name] = with_source(found[name], Path(requirements[name].location))
    return found


def compiling(environment: Environment, is_large: bool) -> subprocess.Popen[bytes]:
    """Start to compile an environment. None of its code runs, and a failure costs only time."""
    words = ["-ISm", "compileall", "-qq", "-j", "0" if is_large else "1", "-x", _TESTS]
    command = [os.path.realpath(sys.executable), *words, str(environment.site_packages)]
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)


def compile_for_sandbox(environment: Environment, fallback: Path, is_large: bool) -> None:
    """Compile an isolated plugin's environment, and the parts of the host that its process loads.

    The process can write no bytecode, and would compile all that it imports at each start.
    """
    with compiling(environment, is_large):
        sources = [x for name in _LOADED_IN_SANDBOX for x in (fallback / name).rglob("*.py")]
        for source in (*sources, *fallback.glob("*.py")):
            module = ".".join(source.relative_to(fallback).with_suffix("").parts)
            cached = cached_bytecode(fallback, module.removesuffix(".__init__"))
            if not (is_compiled(source, cache_from_source(source)) or is_compiled(source, cached)):
                with suppress(OSError):
                    py_compile.compile(str(source), cached, quiet=2)
