"""Run the machine's npm, with the user's own settings and none of a plugin's.

npm only ever runs in a directory that dsh has filled, so it reads no plugin's .npmrc or scripts.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError, indent
from dsh.core.proxies import proxy_variables
from dsh.core.redaction import redact
from dsh.core.secrets import public, without_secrets
from dsh.core.terminal import printable
from dsh.plugin_manager.resolve.conflicts import NeedsBuild
from dsh.plugin_manager.resolve.runtimes import (
    NPM,
    Lock,
    Need,
    check_entry,
    check_requirement,
    repository_of,
)
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import is_kept, keep, kept_file
from dsh.profiles.generation import LockEntry, Pins
from dsh.profiles.home import Profile

PUBLIC_REGISTRY = "https://registry.npmjs.org"

# These override the user's settings, which would change where or what npm installs.
_ALWAYS = (
    *("--global=false", "--location=project", "--workspaces=false", "--dry-run=false"),
    *("--package-lock", "--lockfile-version=3", "--save", "--save-prod", "--bin-links"),
    *("--include=optional", "--include=peer", "--install-strategy=hoisted"),
    *("--omit-lockfile-registry-resolved", "--no-audit", "--no-fund", "--no-update-notifier"),
    *("--color=false", "--loglevel=error", "--progress=false", "--json=false"),
    "--fetch-retry-mintimeout=250",  # by default, a registry that is down takes over a minute
    "--fetch-retry-maxtimeout=2000",
)

# npm builds a package from git even with --ignore-scripts, so it gets no git and no shell either.
_NO_SCRIPTS = ("--ignore-scripts", "--allow-git=none", "--git=false", "--script-shell=false")

_NOT_LOCKED = ("license", "funding", "deprecated", "dev", "devOptional")

_REGISTRY = r"(@[\w.~-]+:)?registry"

_HOURS = {"h": 1, "d": 24, "w": 168}

_HINT = (
    "check the name and the network. dsh follows your npm settings: for a mirror or a private "
    "registry, set `registry` and its token in ~/.npmrc"
)


def lock_npm(need: Need, uv: Uv, earlier: Lock | None) -> Lock:
    """Resolve a need. Nothing is installed. A package stays with its `earlier` registry."""
    for line in need.requires:
        check_requirement(NPM, line)
    with uv.scratch() as scratch:
        _write_project(scratch, need.manifest, need.locked)
        recorded, theirs = earlier.registries if earlier else {}, _users_registries(scratch, uv)
        words = ["install", "--package-lock-only", "--ignore-scripts", "--save-exact"]
        words += [*_before(uv.cutoff), *([] if uv.is_offline else ["--prefer-online"])]
        words += [*_reminders(recorded, theirs), "--", *([] if need.directory else need.requires)]
        _run(scratch, uv, *words)
        manifest = json.loads((scratch / "package.json").read_bytes())
        listed = json.loads((scratch / "package-lock.json").read_bytes())["packages"]
    packages = {path: _storable(path, entry) for path, entry in listed.items() if path}
    scopes = {"registry", *(f"{x['name'].partition('/')[0]}:registry" for x in packages.values())}
    used = {
        setting: public(url) for setting, url in {**recorded, **theirs}.items() if setting in scopes
    }
    direct = [*manifest.get("dependencies", {}), *manifest.get("optionalDependencies", {})]
    # npm sorts the table, and a launcher runs the program of the package that it names first.
    direct.sort(key=lambda name: not need.requires[0].startswith(f"{name}@"))
    return Lock(NPM, need.digest, packages, direct, manifest, used)


def install_npm(lock: Lock, directory: Path, profile: Profile, uv: Uv) -> None:
    """Install exactly the lock's packages into `directory`/node_modules, checking their hashes."""
    packages = {}
    for path, entry in lock.packages.items():
        packages[path] = {key: each for key, each in entry.items() if key != "archive"}
        if is_kept(archive := entry.get("archive", {})):
            packages[path]["resolved"] = f"file:{kept_file(profile, archive)}"
        if repository_of(entry) and not uv.may_build:
            raise NeedsBuild(f"{entry['name']} comes from git, so npm would build it")
    _write_project(directory, lock.manifest, packages)
    scripts = lock.scripts and uv.may_build
    reminders = _reminders(lock.registries, _users_registries(directory, uv))
    words = ["--prefer-offline", f"--ignore-scripts={str(not scripts).lower()}"]
    _run(directory, uv, "ci", *words, *reminders)
    (directory / "node_modules").mkdir(exist_ok=True)


def with_tarballs(lock: Lock, paths: Collection[str], profile: Profile, uv: Uv) -> Pins:
    """Keep the tarballs of the packages at `paths`. Returns all packages, with their `archive`."""
    wanted = {
        path: entry
        for path, entry in lock.packages.items()
        if path in paths and "archive" not in entry and not entry.get("inBundle")
        if not repository_of(entry)
    }
    specs = {x.get("resolved") or f"{x['name']}@{x['version']}" for x in wanted.values()}
    packages, uv = dict(lock.packages), uv._replace(no_scripts=True)
    with uv.scratch() as scratch:
        _write_project(scratch, {}, {})
        if specs:
            reminders = _reminders(lock.registries, _users_registries(scratch, uv))
            _run(scratch, uv, "pack", "--prefer-offline", *reminders, "--", *sorted(specs))
        files = {digest: file for file in scratch.glob("*.tgz") for digest in _integrities(file)}
        for path, entry in wanted.items():
            if not (file := next(filter(None, map(files.get, entry["integrity"].split())), None)):
                message = f"the registry's {entry['name']} does not match its hash in the lock"
                raise DshError(message, "check the registry")
            packages[path] = entry | {"archive": keep(profile, file)}
    return packages


def tarball_of(spec: str, registry: str) -> bytes:
    """Download one package. npm knows the user's registries and logins, and checks the hash."""
    # The user's registry for a scope would win over --registry.
    scope = f"{spec.partition('/')[0]}:" if spec.startswith("@") else ""
    words = ["--prefer-online", *([f"--{scope}registry={registry}"] if registry else [])]
    with tempfile.TemporaryDirectory() as place:
        _write_project(scratch := Path(place), {}, {})
        _run(scratch, Uv(scratch, no_scripts=True), "pack", *words, "--", spec)
        return next(scratch.glob("*.tgz")).read_bytes()


def registry_of(lock: Lock, name: str) -> str:
    """Return the registry that served a package, or "" for the public one."""
    url = lock.registries.get(f"{name.partition('/')[0]}:registry", lock.registries.get("registry"))
    return "" if url in (None, PUBLIC_REGISTRY) else str(url)


def _integrities(file: Path) -> Iterator[str]:
    data = file.read_bytes()
    for kind in ("sha512", "sha384", "sha256", "sha1"):
        yield f"{kind}-{base64.b64encode(hashlib.new(kind, data).digest()).decode()}"


def _storable(path: str, entry: LockEntry) -> LockEntry:
    name = entry.get("name") or path.rpartition("node_modules/")[2]
    entry = {"name": name} | {key: each for key, each in entry.items() if key not in _NOT_LOCKED}
    if entry.get("resolved", "").startswith(("http", "git+http")):
        entry["resolved"] = public(entry["resolved"])
    check_entry(NPM, path, entry)
    return entry


def _write_project(directory: Path, manifest: Mapping[str, Any], packages: Pins) -> None:
    """Write a project with only the tables that choose packages, so it has no script to run."""
    tables = ("dependencies", "optionalDependencies", "overrides")
    root = {key: manifest[key] for key in tables if manifest.get(key)}
    lock = {"lockfileVersion": 3, "packages": {**packages, "": root}}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "package.json").write_text(json.dumps(root), "utf-8")
    (directory / "package-lock.json").write_text(json.dumps(lock), "utf-8")


def _users_registries(directory: Path, uv: Uv) -> dict[str, str]:
    """Return the registries that the user's settings name, by setting."""
    settings = json.loads(_run(directory, uv, "config", "list", "--json"))
    theirs = {
        setting: url.rstrip("/")
        for setting, url in settings.items()
        if re.fullmatch(_REGISTRY, setting) and isinstance(url, str)
    }
    if theirs.get("registry") == PUBLIC_REGISTRY:
        del theirs["registry"]
    return theirs


def _reminders(recorded: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """Name each recorded registry that the settings lack, or npm would ask the public one.

    npm sends a token only to the host that it was given for.
    """
    lacking = (x for x in recorded if x not in theirs and re.fullmatch(_REGISTRY, x))
    return [f"--{setting}={recorded[setting]}" for setting in lacking]


def _before(cutoff: str) -> list[str]:
    """Turn uv's --exclude-newer, a date or an age, into npm's option."""
    if ages := re.findall(r"(\d+) *([hdw])", cutoff.lower()):
        age = timedelta(hours=sum(int(count) * _HOURS[unit] for count, unit in ages))
        cutoff = (datetime.now(UTC) - age).isoformat()
    return [f"--before={cutoff}"] if cutoff else []


def _run(directory: Path, uv: Uv, verb: str, *words: str) -> str:
    """Run npm with the options that `uv` was given, and return its output."""
    if not ((npm := shutil.which("npm")) and shutil.which("node")):
        message = f"it needs Node.js, and there is no {'node' if npm else 'npm'} on PATH"
        raise DshError(message, "install Node.js with npm")
    flags = [*_ALWAYS, *(() if uv.may_build else _NO_SCRIPTS), *["--offline"] * uv.is_offline]
    # An npm that started this dsh has put its own project's directory here.
    variables = {k: x for k, x in os.environ.items() if k.lower() != "npm_config_local_prefix"}
    done = subprocess.run(
        [os.path.abspath(npm), verb, *flags, *words],
        cwd=directory,
        env=variables | proxy_variables(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        pass_fds=[] if uv.lock is None else [uv.lock],  # npm may outlive a killed dsh
    )
    if done.returncode == 0:
        return done.stdout
    text = re.sub(r"(?m)^npm (error|ERR!) ?", "", printable(redact(without_secrets(done.stderr))))
    if not uv.may_build and re.search(r"EALLOWGIT|command false ", text):
        raise NeedsBuild("a package comes from git, so npm would build it")
    lines = [x for x in text.splitlines() if x.strip() and "A complete log" not in x]
    raise DshError("npm failed:\n" + indent("\n".join(lines[:8])), _HINT)
