"""Get the wheel of a URL or a repository. uv fetches, logs in, checks hashes and builds."""

from __future__ import annotations

import hashlib
import json
import string
import sys
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from dsh.core.errors import DshError
from dsh.plugin_manager.install.indexes import public
from dsh.plugin_manager.install.uv import Uv, UvError
from dsh.plugin_manager.install.uv_settings import user_settings
from dsh.plugin_manager.install.wheels import wheel_name, write_wheel

_UV_CHECKS = ("md5", "sha256", "sha384", "sha512", "blake2b")
_ACCESS = (
    "check the URL, and that the project builds. dsh stores no password: give it again, or put it "
    "in ~/.netrc or a git credential helper"
)


def download(location: str, scratch: Path, uv: Uv) -> tuple[Path, str]:
    """The wheel and, for a repository, the commit that it was built from."""
    url = urlsplit(location.removeprefix("git+"))
    if uv.is_offline and url.scheme != "file":
        hint = "leave out --offline, and uv's `offline` setting"
        raise DshError(f"{public(location)} cannot be fetched offline", hint)
    # uv has no command to download a wheel. But it installs one as links into its cache, where the
    # wheel lies unpacked and unchanged.
    links = scratch / "links"
    for option in _hash_options(location) or [""]:  # given together, any one would do for uv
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


def stated_hashes(url: str) -> list[tuple[str, str]]:
    """Each algorithm and digest in a URL's fragment."""
    pairs = parse_qsl(urlsplit(url).fragment.lower(), keep_blank_values=True)
    return [(name, digest) for name, digest in pairs if name in hashlib.algorithms_guaranteed]


def _hash_options(location: str) -> list[str]:
    """uv passes over some hashes in a fragment, but never one that is given as an option."""
    hashes = stated_hashes(location)
    for name, _ in hashes:
        if name not in _UV_CHECKS:
            message = f"the {name} hash of {public(location)} cannot be checked"
            raise DshError(message, "give its #sha256= or #sha512= instead")
    return [f"--hash={name}:{quote(digest)}" for name, digest in hashes]


def _install_as_links(location: str, option: str, target: Path, uv: Uv) -> None:
    # In a file, which keeps a password out of the process list. There, a space would end the URL
    # and ${NAME} would be expanded.
    line = quote(location, safe=string.punctuation.replace("{", "").replace("}", ""))
    wanted = target.with_name("wanted.txt")
    wanted.write_text(f"{line} {option}\n", "utf-8")
    words = ["--no-deps", "--no-sources", "--reinstall", "--link-mode=symlink"]
    words += [] if uv.is_offline else ["--refresh"]
    variables = {"UV_NO_INSTALLER_METADATA": "0"}
    if user_settings().is_on("no-cache"):
        variables |= {"UV_NO_CACHE": "0", "UV_CACHE_DIR": str(target.with_name("cache"))}
    try:
        uv._replace(variables=variables).run(
            f"cannot fetch {public(location)}",
            *("pip", "install", "--requirements", wanted, "--target", target),
            *("--python", sys.executable, *words),
        )
    except UvError as error:
        if "Hash mismatch" in error.output:
            raise wrong_hash(location) from error
        error.hint = _ACCESS
        raise


def wrong_hash(location: str) -> DshError:
    return DshError(f"{public(location)} does not match its hash", "check where it came from")
