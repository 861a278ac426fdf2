"""Have uv build a project, or download a URL or a repository, to get its wheel."""

from __future__ import annotations

import hashlib
import json
import os
import string
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.core.terminal import progress
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import INSTALLER_FILES, wheel_name, write_wheel
from dsh.profiles.host import Host
from dsh.profiles.manifest import AddedPackage

_BUILD_HINT = "mend the project so that `uv build --wheel` succeeds in it"

_UV_CHECKS = ("md5", "sha256", "sha384", "sha512", "blake2b")

_ACCESS = (
    "check the URL, and that the project builds. dsh stores no password: give it again, or put it "
    "in ~/.netrc or a git credential helper"
)


def build_wheel(source: Path, out: Path, uv: Uv, shown: str) -> Path:
    # setuptools would pack whatever an earlier build left in the project's build/.
    out.mkdir(exist_ok=True)
    settings, base = out / "setuptools.cfg", str(out / "build").replace("%", "%%")
    settings.write_text(f"[build]\nbuild_base = {base}\n", "utf-8")
    uv = uv._replace(variables={"DIST_EXTRA_CONFIG": str(settings)})
    # `uv build` always builds anew; a directory named as a requirement would reuse an old build.
    _build(uv, shown, "build", "--wheel", "--out-dir", out, source)
    return next(out.glob("*.whl"))


def build_editable(source: Path, out: Path, uv: Uv, shown: str) -> Path:
    """Build an editable wheel. uv builds one only to install it, so install and zip it again."""
    if "#" in str(source):
        message = f"uv cannot link {source}, since its path holds a '#'"
        raise DshError(message, "rename the directory, or add it without -e")
    words = ("pip", "install", "--no-deps", "--reinstall", "--link-mode=copy", "--target", out)
    _build(uv, shown, *words, "--editable", source.as_uri())
    info = next(out.glob("*.dist-info"))
    files = {
        file.relative_to(out).as_posix(): file
        for file in out.rglob("*")
        if file.is_file()
        and not (file.parent == info and file.name in INSTALLER_FILES)
        and file.relative_to(out).parts[0] not in ("bin", ".lock")  # scripts are made anew
    }
    wheel = out.with_name(wheel_name(info))
    write_wheel(wheel, info.name, files)
    return wheel


def _build(uv: Uv, shown: str, *words: str | Path) -> None:
    try:
        uv.run(f"cannot build {shown}", *words, "--no-sources", "--python", sys.executable)
    except UvError as error:
        error.hint = _BUILD_HINT
        raise


def first_party_wheel(name: str, home: Path, host: Host, uv: Uv) -> Path:
    """Return the wheel that comes with this dsh. A checkout builds it, once after each edit."""
    if name not in host.first_party:
        raise DshError(f"this dsh does not carry {name}", f"dsh plugin remove {name}")
    source = Path(host.first_party[name])
    if source.is_file():
        return source
    built = host.directory(home) / "wheels"
    pattern = f"{name.replace('-', '_')}-*.whl"
    if not any(built.glob(pattern)):
        built.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built) as scratch:
            wheel = build_wheel(source, Path(scratch), uv._replace(offline=True), name)
            os.replace(wheel, built / wheel.name)
    return next(built.glob(pattern))


def download(location: str, scratch: Path, uv: Uv) -> tuple[Path, str]:
    """Fetch a URL or a repository as a wheel. Also returns the repository's commit."""
    url = urlsplit(location.removeprefix("git+"))
    if uv.is_offline and url.scheme != "file":
        hint = "leave out --offline, and uv's `offline` setting"
        raise DshError(f"{public(location)} cannot be fetched offline", hint)
    # uv has no command to download a wheel. But it installs one as links into its cache, where the
    # wheel lies unpacked and unchanged.
    links = scratch / "links"
    for option in _hash_options(location) or [""]:  # given several, uv accepts any one match
        _install_as_links(location, option, links, uv)
    [info] = links.glob("*.dist-info")
    unpacked = (info / "METADATA").resolve().parents[1]
    files = {
        file.relative_to(unpacked).as_posix(): file
        for file in unpacked.rglob("*")
        if file.is_file() and file != unpacked / info.name / "RECORD"
    }
    published = Path(unquote(url.path)).name
    wheel = scratch / (published if published.endswith(".whl") else wheel_name(info))
    write_wheel(wheel, info.name, files)
    record = info / "direct_url.json"
    about = json.loads(record.read_bytes()) if record.exists() else {}
    return wheel, about.get("vcs_info", {}).get("commit_id", "")


def link_from_index(added: AddedPackage, target: Path, uv: Uv) -> None:
    """Fill `target` with links to the files of a package's newest wheel. No sdist is built."""
    progress(f"Fetching {added.name}")
    words = ["--no-deps", "--only-binary=:all:", "--link-mode=symlink", f"--target={target}"]
    words += uv.refresh_flags([added.name])
    _with_cache(uv._replace(indexes=added.indexes), target).run(
        f"cannot fetch {added.name}",
        *("pip", "install", *words, "--python", sys.executable, "--", added.line),
    )


def stated_hashes(url: str) -> list[tuple[str, str]]:
    """Return each algorithm and digest in a URL's fragment."""
    pairs = parse_qsl(urlsplit(url).fragment.lower(), keep_blank_values=True)
    return [(name, digest) for name, digest in pairs if name in hashlib.algorithms_guaranteed]


def _hash_options(location: str) -> list[str]:
    """Turn a URL's hashes into options. uv ignores some hashes in a fragment, but no option."""
    hashes = stated_hashes(location)
    for name, _ in hashes:
        if name not in _UV_CHECKS:
            message = f"the {name} hash of {public(location)} cannot be checked"
            raise DshError(message, "give its #sha256= or #sha512= instead")
    return [f"--hash={name}:{quote(digest)}" for name, digest in hashes]


def _install_as_links(location: str, option: str, target: Path, uv: Uv) -> None:
    # The URL goes in a file, to keep its password out of the process list. It is quoted because
    # there a space would end it, and ${NAME} would be expanded.
    line = quote(location, safe=string.punctuation.replace("{", "").replace("}", ""))
    wanted = target.with_name("wanted.txt")
    wanted.write_text(f"{line} {option}\n", "utf-8")
    words = ["--no-deps", "--no-sources", "--reinstall", "--link-mode=symlink"]
    words += [] if uv.is_offline else ["--refresh"]
    try:
        _with_cache(uv, target).run(
            f"cannot fetch {public(location)}",
            *("pip", "install", "--requirements", wanted, "--target", target),
            *("--python", sys.executable, *words),
        )
    except UvError as error:
        if "Hash mismatch" in error.output:
            raise wrong_hash(location) from error
        error.hint = _ACCESS
        raise


def _with_cache(uv: Uv, target: Path) -> Uv:
    """Give uv a cache even under `no-cache`, since the links in `target` lead into the cache."""
    variables = {"UV_NO_INSTALLER_METADATA": "0"}
    if user_settings().is_on("no-cache"):
        variables |= {"UV_NO_CACHE": "0", "UV_CACHE_DIR": str(target.with_name("cache"))}
    return uv._replace(variables=variables)


def wrong_hash(location: str) -> DshError:
    return DshError(f"{public(location)} does not match its hash", "check where it came from")
