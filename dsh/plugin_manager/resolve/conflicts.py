"""Say why uv found no solution, in the terms of a profile and its host."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Sequence

from dsh.core.errors import DshError, indent
from dsh.plugin_manager.resolve.solver import PROJECT
from dsh.plugin_manager.resolve.uv import UvError
from dsh.profiles.host import Host
from dsh.profiles.packages import PREFIX, Package

_UNREACHABLE = r"not found in the|Failed to fetch|could not be queried|no versions of|were needed"

_INDEX_HINT = (
    "check the name and the index. dsh follows uv's index settings, not pip's: for a mirror or a "
    "private index pass --default-index URL or --index URL, or set UV_DEFAULT_INDEX. Passwords are "
    "never stored, so give the URL with its password again. A package that the profile has stays "
    "with its source until one of those options names another"
)

# Names on the public index that look like ours and are not.
UNRELATED = {"dsh": "dsh-harness", "llm-deepseek": "dsh-llm-deepseek"}


class Conflict(DshError):
    """Packages that cannot share an environment, with each other or with the host."""


def host_pin_hint(demands: Collection[str] = ()) -> str:
    """Return the hint for a package that conflicts with the host's pins."""
    options = " ".join(f"--with '{each}'" for each in demands or ["NAME<VERSION"])
    return (
        "plugins share the host's copy. Use a version that accepts it or, if dsh accepts the one "
        f"that is needed, install dsh again with it: uv tool install ... {options}"
    )


def is_unreachable(error: UvError) -> bool:
    return re.search(_UNREACHABLE, error.output) is not None


def not_found(error: UvError) -> set[str]:
    """Return the packages that no index could supply."""
    patterns = (r"([\w-]+) (?:was|were) not found", r"/([\w-]+)/[`)]", r"no versions of ([\w-]+)")
    names = {name for pattern in patterns for name in re.findall(pattern, error.output)}
    return names if is_unreachable(error) else set()


def needs_older_python(releases: Sequence[Package]) -> DshError:
    """Return an error that names each package's first release that rules out this Python."""
    first = {each.name: each for each in reversed(releases)}.values()
    needs = sorted(f"{x.name} {x.version} requires Python {x.requires_python}" for x in first)
    message = f"{', '.join(needs)}, but {platform.python_version()} is the host's"
    return DshError(message, "use a version that fits, or install dsh on another Python")


def plain(error: UvError) -> str:
    """Return uv's message without the paths of stubs, and without lines that would mislead."""
    text = re.sub(r" \(from file://\S+\)| @ file://\S+", "", error.output)
    text = re.sub(rf"{PROJECT} depends on", "you require", text)
    # One line for each file of an index with no dates, and advice on an option that dsh lacks.
    text = re.sub(r"(?m)^warning: .* is missing an upload date.*\n", "", text)
    text = re.sub(r" Consider using `exclude-newer-package`.*", "", text)
    return re.sub(r"(?m)^(Using|warning: Requirements file) .*\n", "", text).strip()


def yanked_in(messages: str) -> dict[str, str]:
    """Return the yanked packages that uv took, each with the reason, which may be empty."""
    warning = r"""(?m)^warning: `([\w-]+)==\S*` is yanked(?: \(reason: "((?s:.*?))"\)$)?"""
    return dict(re.findall(warning, messages))


def explain(error: UvError, host: Host) -> DshError:
    """Return uv's failure with a hint, and a note on each of the host's pins that it mentions."""
    text = plain(error)
    named = set(re.findall(r"[a-z0-9][a-z0-9-]*", text))
    for name in UNRELATED:
        if match := re.search(rf"(\S+) depends on {name}(?![\w-])", text):
            return unrelated(name, match[1])
    notes = [
        f"{name}=={package.version} is the host's pin"
        for name, package in host.packages.items()
        if name in named and re.search(rf"(?<![\w-]){name}[<>=!~\[]", text)
    ]
    if "depends on Python" in text:
        notes.append(f"Python {platform.python_version()} is the host's")
    kind = DshError
    if cutoff := _cutoff_hint(error):
        hint = cutoff
    elif notes:
        kind, hint = Conflict, host_pin_hint()
    elif "building from source is disabled" in text:
        hint = "use a version that has a wheel, or leave out --no-build and uv's no-build settings"
    elif is_unreachable(error):
        hint = _INDEX_HINT
    elif "No solution" in text:
        kind = Conflict
        hint = "choose other versions, or give it a profile of its own with --profile NAME"
    else:
        hint = "check that the file is a whole, valid package"
    lines = "\n".join([text, *notes])
    return kind(f"cannot resolve the requirements:\n{indent(lines)}", hint)


def past_cutoff(error: UvError) -> set[str]:
    """Return the packages whose only fitting releases are past the cutoff, or have no date."""
    return set(re.findall(r"`([\w-]+)` was filtered by `exclude-newer", error.output))


def _cutoff_hint(error: UvError) -> str:
    """Return a hint if the cutoff is why uv found no solution, or else an empty string."""
    if not (names := sorted(past_cutoff(error))):
        return ""
    if "is missing an upload date" not in error.output:
        return "wait, give a later --exclude-newer, or lift it with --exclude-newer false"
    exempt = ", ".join(f"{name} = false" for name in names)
    return (
        "an index that gives no upload times has nothing that passes --exclude-newer. Lift it with "
        f"--exclude-newer false, or exempt that index's packages in your uv.toml: "
        f"exclude-newer-package = {{ {exempt} }}"
    )


def unrelated(name: str, required_by: str | None = None) -> DshError:
    subject = f"{required_by} requires {name!r}, which" if required_by else repr(name)
    verb = "its author should require" if required_by else "you may want"
    return DshError(f"{subject} is an unrelated project's name", f"{verb} {UNRELATED[name]}")


def reserved(name: str) -> DshError:
    return DshError(
        f"{name} cannot be a Python package: {PREFIX}* are plugins that dsh has converted",
        "add such a plugin by its directory, its repository or its catalog",
    )


class NeedsBuild(DshError):
    """An isolated plugin needs a build, and lacks the grant for it."""

    def __init__(self, message: str) -> None:
        hint = "a build runs with all your rights; add a wheel, or add it with --allow build"
        super().__init__(message, hint)
