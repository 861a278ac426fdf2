"""This dsh and its first-party packages as wheels, for a project to develop against."""

import shutil
from pathlib import Path

from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import INSTALLER_FILES, sha256, wheel_name, write_wheel
from dsh.profiles.host import SOURCE, Host
from dsh.profiles.packages import HOST_NAME


def host_wheels(host: Host, home: Path, scratch: Path) -> dict[str, Path]:
    """Each package's wheel, written into `scratch`. It needs no network."""
    uv = Uv(scratch / "uv")
    wheels = {name: first_party_wheel(name, home, host, uv) for name in host.first_party}
    wheels = {HOST_NAME: _pack_dsh(host, list(wheels.values()), scratch), **wheels}
    return {name: shutil.copyfile(x, scratch / _by_content(x)) for name, x in wheels.items()}


def _pack_dsh(host: Host, first_party: list[Path], scratch: Path) -> Path:
    """An installation keeps no wheel of itself, but it has every file of one. So has a checkout."""
    stem = HOST_NAME.replace("-", "_")
    info = next(Path(path) for entry, path in host.links.items() if entry.startswith(f"{stem}-"))
    files = {f"dsh/wheels/{wheel.name}": wheel for wheel in first_party}
    for top, root in (("dsh", SOURCE), (info.name, info)):
        for file in filter(Path.is_file, root.rglob("*")):
            inner = file.relative_to(root)
            is_stray = any(part == "__pycache__" or part.startswith(".") for part in inner.parts)
            if not (is_stray or (root == info and str(inner) in INSTALLER_FILES)):
                files[f"{top}/{inner}"] = file
    wheel = scratch / wheel_name(info)
    write_wheel(wheel, info.name, files)
    return wheel


def _by_content(wheel: Path) -> str:
    """With a digest as its build tag, so that uv sees another build of the same version as new."""
    name, version, *tags = wheel.name.split("-")
    return "-".join([name, version, f"0{sha256(wheel)[:8]}", *tags[-3:]])
