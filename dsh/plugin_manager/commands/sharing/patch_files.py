"""The user's patch as a part of an export: which files travel with it, and whether they may."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from yaml.reader import Reader

from dsh.core.errors import DshError
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.secrets import config_values
from dsh.plugin_manager.commands.sharing.leaks import SECRET, problem_in_text, problem_in_value
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.parse import is_file_name, read_patch
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import as_written, dotted


def patch_files(patch: Path, missing_ok: bool = False) -> list[str]:
    """The patch and the plugin files that it names, relative to its directory."""
    if not patch.exists():
        return []
    files = [patch.name]
    for operation in read_patch(patch):
        name = operation.fields.get("name", "")
        if not is_file_name(name):
            continue
        path = Path(os.path.normpath(patch.parent / name))
        if (
            name.startswith(("/", "~"))
            or not path.is_relative_to(patch.parent)
            or not (missing_ok or path.is_file())
        ):
            raise DshError(
                f"{operation.where}: the plugin file {name} is not in {patch.parent}",
                "move it there and name it as ./FILE.py, or make it a package",
            )
        is_package = path.name == "__init__.py" and path.parent != patch.parent
        found = path.parent.rglob("*.py") if is_package else [path]
        files += [each.relative_to(patch.parent).as_posix() for each in found]
    managed = {each.name for each in Profile(Path(), "").managed}
    if taken := {file.partition("/")[0] for file in files} & managed:
        raise DshError(f"{patch} names a file in {min(taken)}/, which is dsh's", "move the file")
    return list(dict.fromkeys(files))


def check_shareable(profile: Profile, files: list[str]) -> list[DshError]:
    """Refuse what is private. Returns a warning for each file that is named and stays behind."""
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
    for where, problem in _private_lines(profile, files):
        raise DshError(f"{where} {problem}", "an export holds no such thing: take it out")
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


def _private_lines(profile: Profile, files: list[str]) -> Iterator[tuple[str, str]]:
    patch = profile.patch_file
    REDACTOR.learn(KeyStore(profile.home).secrets())
    for path in (profile.directory / file for file in files):
        data = path.read_bytes()
        text = Reader(data).buffer if path == patch else data.decode(errors="replace")
        clean = REDACTOR.redact(text).split("\n")
        for number, (line, redacted) in enumerate(zip(text.split("\n"), clean, strict=False), 1):
            comment = re.search(r"(?:^\ufeff?|\s)#([^\0]*)", line) if path == patch else None
            if comment and (problem := problem_in_text(comment[1])):
                yield f"{path}:{number}: this comment", problem
            elif line != redacted:
                yield f"{path}:{number}: this line", "holds a secret"
