"""Read the files that a stranger wrote: only from inside their root, and only so much."""

import json
import os
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.terminal import printable

MAX_MANIFEST_BYTES = 256 * 1024

LEAVES = "it leads out of the plugin"


def is_inside(root: Path, relative: str) -> bool:
    """Whether the path, with every link followed, stays under `root`. It need not exist."""
    if not relative.isprintable():
        return False
    return Path(os.path.realpath(root / relative)).is_relative_to(os.path.realpath(root))


def read_object(root: Path, relative: str, limit: int = MAX_MANIFEST_BYTES) -> dict[str, Any]:
    path = root / relative
    if not is_inside(root, relative):
        raise DshError(f"{relative} leads out of its directory", "put the file itself there")
    if not os.path.isfile(path):
        problem = "is not a file" if os.path.lexists(path) else "is missing"
        raise DshError(f"{relative} {problem}", "put a JSON file there")
    with open(path, "rb") as file:
        return parse_object(file.read(limit + 1), relative, limit)


def parse_object(data: bytes, name: str, limit: int) -> dict[str, Any]:
    if len(data) > limit:
        raise DshError(f"{name} is larger than {limit // 1024:,} KiB", "its author must shorten it")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DshError(f"{name} is not valid JSON: {error}", "correct the file") from error
    if not isinstance(document, dict):
        raise DshError(f"{name} is not a JSON object", "put its fields between { and }")
    return document


def one_line(text: object, limit: int = 1000) -> str:
    """A stranger's text, which can neither forge a line nor command a terminal."""
    line = " ".join(text.split())[:limit] if isinstance(text, str) else ""
    return line if line.isprintable() else printable(line)
