"""Fetch a source that is named by URL. Each returns its path, and the commit if it has one."""

import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from dsh.core.errors import DshError
from dsh.core.secrets import without_passwords
from dsh.plugin_manager.indexes import public
from dsh.plugin_manager.uv import indent
from dsh.plugin_manager.wheels import sha256

_ACCESS = "check the URL; dsh stores no password, so give it again or use a credential helper"


def check_out(location: str, scratch: Path, offline: bool) -> tuple[Path, str]:
    url = urlsplit(location.removeprefix("git+"))
    path, _, ref = url.path.rpartition("@") if "@" in url.path else (url.path, "", "HEAD")
    ref, tree = unquote(ref), scratch / "repository"
    if offline and url.scheme != "file":
        raise _needs_network(location)
    if ref.startswith("-") or not ref:
        raise DshError(f"{ref!r} is not a git ref", "write git+URL@BRANCH, @TAG or @COMMIT")
    # Inside a git hook these name the user's own repository, which must not be touched.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    environment = {name: value for name, value in os.environ.items() if name not in local}

    def git(*words: str) -> str:
        done = subprocess.run(
            ["git", *words], cwd=tree, env=environment, capture_output=True, errors="replace"
        )
        if done.returncode:
            output = indent(without_passwords(done.stderr))
            raise DshError(f"cannot fetch {public(location)}:\n{output}", _ACCESS)
        return done.stdout.strip()

    tree.mkdir()
    git("clone", "--quiet", "--no-checkout", "--", f"{url.scheme}://{url.netloc}{path}", ".")
    try:
        commit = git("rev-parse", "--verify", f"{ref}^{{commit}}")
    except DshError:  # a branch, or a ref that a clone leaves behind
        git("fetch", "--quiet", "origin", ref)
        commit = git("rev-parse", "FETCH_HEAD^{commit}")
    git("checkout", "--quiet", "--detach", commit)
    if (tree / ".gitmodules").exists():
        git("submodule", "update", "--quiet", "--init", "--recursive")
    subdirectory = parse_qs(url.fragment).get("subdirectory", ["."])[0]
    project = (tree / subdirectory).resolve()
    if not project.is_relative_to(tree.resolve()) or not project.is_dir():
        message = f"the repository has no directory {subdirectory!r} at {ref}"
        raise DshError(message, "check the #subdirectory= part of the URL")
    return project, commit


def download(location: str, scratch: Path, offline: bool) -> tuple[Path, str]:
    import httpx

    if offline:
        raise _needs_network(location)
    url = urlsplit(location)
    path = scratch / Path(unquote(url.path)).name
    try:
        with httpx.stream("GET", location, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise DshError(f"{public(location)} answered {response.status_code}", _ACCESS)
            with open(path, "wb") as file:
                file.writelines(response.iter_bytes())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DshError(f"cannot fetch {public(location)}: {error}", _ACCESS) from None
    if any(digest != sha256(path) for digest in parse_qs(url.fragment).get("sha256", [])):
        raise DshError(f"{public(location)} does not match its hash", "check where it came from")
    return path, ""


def _needs_network(location: str) -> DshError:
    return DshError(f"{public(location)} cannot be fetched offline", "leave out --offline")
