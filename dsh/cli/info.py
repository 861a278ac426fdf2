"""`dsh model`, `dsh doctor` and `dsh completion`."""

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.run import parse_model


@click.command(cls=Command)
@click.argument("choice", metavar="[PROVIDER/MODEL]", required=False, callback=parse_model)
@common.patch_option
@common.json_option
def model(choice: tuple[str, str] | None, patches: tuple[str, ...], as_json: bool) -> None:
    """Show the model in use, or save one as the default."""
    from pathlib import Path

    from dsh.core.errors import DshError, did_you_mean
    from dsh.core.terminal import show, warn
    from dsh.plugin_manager.opening import open_profile
    from dsh.profiles.layers import Overlays
    from dsh.profiles.plan import boot_error, make_plan
    from dsh.profiles.settings import MODEL_ROW, save_model

    live = open_profile(common.profile())
    if choice:
        save_model(live.profile.home, *choice)
    plan = make_plan(live, Overlays([Path(each) for each in patches]))
    if plan.composition.faults:
        raise boot_error(live, plan.composition.faults[0])
    step = plan.steps.get(MODEL_ROW)
    if step is None or not (step.config.get("provider") and step.config.get("model")):
        message = f"{step.layer if step else 'the profile'} gives the row {MODEL_ROW} no model"
        raise DshError(message, "it needs both `provider` and `model`; see `dsh --dump-config`")
    current = (step.config["provider"], step.config["model"])
    if choice and choice != current:
        warn(f"the choice is saved, but {step.layer} overrides it", "change the model there")
    elif choice:
        from dsh.plugin_manager.trial import Scope, run_trial

        routes = run_trial(plan, Scope(libraries=False)).facts.get("route", {})
        if choice[0] not in routes:
            nearest = did_you_mean(choice[0], routes)
            warn(f"no adapter in this profile serves the route {choice[0]!r}{nearest}")
    if as_json:
        common.out_json({"provider": current[0], "model": current[1], "layer": step.layer})
    else:
        common.out("{}/{}".format(*current))
        show(f"chosen by {step.layer}")


@click.command(cls=Command)
@common.json_option
def doctor(as_json: bool) -> int:
    """Check the profile, and give the fix for each finding."""
    from dsh.plugin_manager.doctor import examine

    report = examine(common.profile())
    return common.findings(report, report.notes, as_json)


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's script for tab completion.

    In ~/.bashrc: eval "$(dsh completion bash)"
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind is not None
    common.out(
        kind(click.get_current_context().find_root().command, {}, "dsh", "_DSH_COMPLETE").source()
    )
