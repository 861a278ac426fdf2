"""Keep secrets and absolute paths out of an export: its patch, its set values and its wheels."""

from __future__ import annotations

import os
import re
import shlex
import tarfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from yaml.reader import Reader

from dsh.core.errors import DshError
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.secret_files import has_key_header
from dsh.core.secrets import (
    config_values,
    in_any_text,
    in_config,
    in_setting,
    in_settings,
    is_distinctive,
)
from dsh.plugin_manager.fetch.formats.files import holds_secrets
from dsh.plugin_manager.resolve.wheels import artifacts, is_kept, kept_file
from dsh.profiles.generation import Pins
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Setting
from dsh.profiles.packages import is_converted, short_name
from dsh.profiles.patches.parse import read_patch
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import as_written, dotted

SECRET, ABSOLUTE = "looks like a secret", "holds an absolute path"

_KEY_LENGTH = 20
# In code, a name such as fileKey or cacheKey mostly holds an id.
_ID_NAME = r"(?!(?i:.*(api|access|secret|private|auth|token|pass|sign|crypt|master)))[a-z]+Key"

_PATH = r"(?:^|=|file://)(/[^/\s]+)"


def check_patch(profile: Profile, files: list[str]) -> list[DshError]:
    """Refuse a patch that leaks. Returns a warning for each named file that stays behind."""
    if not files:
        return []
    warnings = []
    for operation in read_patch(profile.patch_file):
        for keys, value in config_values(as_written(operation.fields.get("config", {}))):
            subject = f"{operation.where}: `{'.'.join(keys)}` of the row {operation.id!r}"
            if problem := problem_in_value(keys, value):
                hint = "an export holds no such thing: write `!env NAME` there, and set NAME"
                raise DshError(f"{subject} {problem}", hint)
            if os.path.isfile(profile.directory / value) and os.path.normpath(value) not in files:
                message = f"{subject} names {value}, which may be private, and is not exported"
                warnings.append(DshError(message, "share it yourself, for the profile's directory"))
    if leak := next(_leaking_lines(profile, files), None):
        raise DshError(leak, "an export holds no such thing: take it out")
    return warnings


def check_set_values(profile: Profile, settings: Iterable[Setting]) -> None:
    REDACTOR.learn(KeyStore(profile.home).secrets())
    for each in settings:
        for keys, value in config_values(as_written(value_of(each)), each.key):
            problem = problem_in_value(keys, value)
            if problem or REDACTOR.redact(value) != value:
                fix = shlex.join(["config", "set", each.row, f"{dotted(each.key)}=!env NAME"])
                raise DshError(
                    f"the set value `{'.'.join(keys)}` of the row {each.row!r} {problem or SECRET}",
                    f"an export holds no such thing: set NAME, and run {profile.command(fix)}",
                )


def _leaking_lines(profile: Profile, files: list[str]) -> Iterator[str]:
    patch = profile.patch_file
    REDACTOR.learn(KeyStore(profile.home).secrets())
    for path in (profile.directory / file for file in files):
        data = path.read_bytes()
        # YAML's reader also decodes a patch that was saved as UTF-16.
        text = Reader(data).buffer if path == patch else data.decode(errors="replace")
        clean = REDACTOR.redact(text).split("\n")
        for number, (line, redacted) in enumerate(zip(text.split("\n"), clean, strict=False), 1):
            comment = re.search(r"(?:^\ufeff?|\s)#([^\0]*)", line) if path == patch else None
            if comment and (problem := _problem_in_text(comment[1])):
                yield f"{path}:{number}: this comment {problem}"
            elif line != redacted:
                yield f"{path}:{number}: this line holds a secret"


def check_archives(profile: Profile, pins: Pins, own: Collection[str]) -> list[DshError]:
    """Refuse a wheel or sdist that holds a secret. Returns warnings about possible secrets.

    Every archive is searched for the user's keys. Only the `own` packages, added from this machine,
    are searched for other secrets too, since published packages hold keys for their tests.
    """
    secrets = [*KeyStore(profile.home).secrets()]
    secrets += [each for variable in os.environ.items() for each in in_setting(*variable)]
    keys = {os.fsencode(value): name for name, value in secrets if is_distinctive(value)}
    warnings = []
    for name, pin in pins.items():
        package, suspects = f"the package {short_name(name)}", []
        archives = [kept_file(profile, x) for x in artifacts(pin) if is_kept(x) and "url" not in x]
        for path, content in (each for archive in archives for each in _members(archive)):
            # Without the package and the folder that dsh puts a converted plugin in.
            inside = path.split("/", 2)[-1] if is_converted(name) else path
            problems = [f"holds the secret {keys[key]}" for key in keys if key in content]
            if name in own:
                text = content.decode(errors="replace")
                if holds_secrets(inside, has_key_header(inside, text)):
                    problems.append("is a file of secrets")
                for line, is_sure in _suspects(text):
                    if is_sure:
                        problems.append(f"holds a secret in line {line}")
                    suspects.append(f"{inside}:{line}")
            if problems:
                update = profile.command(f"plugin update {short_name(name)}")
                raise DshError(
                    f"{package} cannot be exported: its {inside} {problems[0]}",
                    f"an export holds no secret: take that out of the source, and run {update}",
                )
        if suspects:
            message = (
                f"{package} may hold a password in {', '.join([*dict.fromkeys(suspects)][:20])}"
            )
            warnings.append(DshError(message, "look there before you commit the export"))
    return warnings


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


def _suspects(text: str) -> Iterator[tuple[int, bool]]:
    """Yield the line of each value that looks like a secret, and whether it surely is a key.

    Only sure ones refuse an export: in a whole package, some word always looks like a password.
    """
    if "\0" in text:  # a binary file
        return
    for name, value in dict.fromkeys(in_any_text(text)):
        is_token = any(in_any_text(value))  # by its shape alone
        is_random = len(value) >= _KEY_LENGTH and re.search(r"\d", value) is not None
        is_sure = is_token or (is_random and not re.fullmatch(_ID_NAME, name))
        yield text.count("\n", 0, max(text.find(value), 0)) + 1, is_sure


def problem_in_value(keys: list[str], value: str) -> str | None:
    if any(in_config(value, tuple(keys))):
        return SECRET
    if any(os.path.isdir(top) for top in re.findall(_PATH, value)):  # but not /v1/chat
        return ABSOLUTE
    return _problem_in_text(value)


def _problem_in_text(text: str) -> str | None:
    if any(in_settings(text)):
        return SECRET
    return ABSOLUTE if re.search(rf"(?<![\w/:.]){re.escape(str(Path.home()))}/\w", text) else None
