"""Find what must not leave this machine in an export: secrets, and absolute paths."""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.keys import KeyStore
from dsh.core.redaction import redact
from dsh.core.secrets import in_config, in_setting, in_settings, is_distinctive
from dsh.plugin_manager.formats.tree import is_secret_part
from dsh.plugin_manager.install.lockfile import Pins, artifacts
from dsh.plugin_manager.install.wheels import is_kept, kept_file
from dsh.profiles.home import Profile
from dsh.profiles.metadata.converted import is_converted, short_name

SECRET, ABSOLUTE = "looks like a secret", "holds an absolute path"
_PATH = r"(?:^|=|file://)(/[^/\s]+)"


def problem_in_value(keys: list[str], value: str) -> str | None:
    if any(in_config(value, tuple(keys))):
        return SECRET
    if any(os.path.isdir(top) for top in re.findall(_PATH, value)):  # /v1/chat is no path
        return ABSOLUTE
    return problem_in_text(value)


def problem_in_text(text: str) -> str | None:
    if any(in_settings(text)):
        return SECRET
    return ABSOLUTE if re.search(rf"(?<![\w/:.]){re.escape(str(Path.home()))}/\w", text) else None


def check_archives(profile: Profile, pins: Pins, own: Collection[str]) -> None:
    """Refuse a wheel or sdist that would carry a secret away. Its hash rules out mending it here.

    Any may hold one of the user's keys. Only the `own` packages, which were added from this
    machine, are also searched for other secrets: published ones hold keys for their tests.
    """
    secrets = [*KeyStore(profile.home).secrets()]
    secrets += [each for variable in os.environ.items() for each in in_setting(*variable)]
    keys = {os.fsencode(value): name for name, value in secrets if is_distinctive(value)}
    for name, pin in pins.items():
        archives = [kept_file(profile, x) for x in artifacts(pin) if is_kept(x) and "url" not in x]
        for path, content in (each for archive in archives for each in _members(archive)):
            # Without the package and the folder that dsh puts a converted plugin in.
            inside = path.split("/", 2)[-1] if is_converted(name) else path
            problem = _key_in(content, keys) or (name in own and _secret_in(inside, content))
            if problem:
                update = profile.command(f"plugin update {short_name(name)}")
                raise DshError(
                    f"the package {short_name(name)} cannot be exported: its {inside} {problem}",
                    f"an export holds no secret: take that out of the source, and run {update}",
                )


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as wheel:
                yield from ((x.filename, wheel.read(x)) for x in wheel.infolist() if not x.is_dir())
            return
        with tarfile.open(archive) as sdist:
            for member in sdist:
                if member.isfile() and (file := sdist.extractfile(member)):
                    yield member.name, file.read()
    except (zipfile.BadZipFile, tarfile.TarError) as error:
        raise DshError(f"{archive} is damaged", "add its package again") from error


def _key_in(content: bytes, keys: Mapping[bytes, str]) -> str | None:
    return next((f"holds the secret {name}" for key, name in keys.items() if key in content), None)


def _secret_in(path: str, content: bytes) -> str | None:
    with tempfile.NamedTemporaryFile(suffix=Path(path).suffix[:20]) as copy:
        copy.write(content)
        copy.flush()
        if is_secret_part(path, Path(copy.name)):
            return "is a file of secrets"
    text = "" if b"\0" in content else content.decode(errors="replace")
    lines = zip(text.split("\n"), redact(text).split("\n"), strict=False)
    number = next((n for n, (line, shown) in enumerate(lines, 1) if line != shown), None)
    return f"holds a secret in line {number}" if number else None
