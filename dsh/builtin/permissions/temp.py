"""The private temporary directory of a session."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from dsh import Context


def make_temp(ctx: Context, name: str) -> Path:
    """Named after the session, since the prompt gives its path and a resume must not alter that:
    a provider's cache would miss, and the paths in the conversation would be wrong."""
    import shutil
    import tempfile

    path = Path(tempfile.gettempdir()).resolve() / f"dsh-{name}"
    with suppress(FileExistsError):  # left by a dsh that was killed
        path.mkdir(mode=0o700)
    facts = path.lstat()
    if (facts.st_uid, facts.st_mode & ~stat.S_ISGID) != (os.geteuid(), stat.S_IFDIR | 0o700):
        path = Path(tempfile.mkdtemp(prefix="dsh-", dir=path.parent))  # it is somebody else's
    ctx.on("dispose", lambda: shutil.rmtree(path, ignore_errors=True))
    return path
