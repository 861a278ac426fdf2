"""`hooks`: run other agents' hooks at the matching points of dsh's loop."""

from dsh import Context
from dsh_hooks.calls import CallHooks
from dsh_hooks.config import Config
from dsh_hooks.runner import Runner
from dsh_hooks.turns import TurnHooks

__all__ = ["Config", "apply", "inject", "wants"]

inject = ["agents", "credentials", "permissions", "tools"]
wants = ["sandbox"]


def apply(ctx: Context, config: Config) -> None:
    if config.hooks and not ctx.trial:
        runner = Runner(ctx, config)
        TurnHooks(ctx, runner, config.max_continuations).listen()
        if any(hook.is_about_calls for hook in config.hooks.values()):
            CallHooks(ctx, runner).listen()
