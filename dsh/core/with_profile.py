"""`@with_profile`: a `dsh.cli` command that needs the profile's rows."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec

from dsh.core.context import Context
from dsh.core.errors import DshError

P = ParamSpec("P")

IN_PROFILE: ContextVar[Callable[[Callable[[Context], Any]], Any]] = ContextVar("IN_PROFILE")
"""Set by the command's runner. It calls a function with a context, and awaits the result."""


def with_profile(function: Callable[Concatenate[Context, P], Any]) -> Callable[P, Any]:
    """Boot the rows, and pass a `Context` first. The function may be async.

    The context's `data` is that of the package's first row.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        if (in_profile := IN_PROFILE.get(None)) is None:
            raise DshError("this command needs a profile", "run it with dsh, or with harness.cli")
        return in_profile(lambda ctx: function(ctx, *args, **kwargs))

    return run
