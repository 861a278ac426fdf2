"""`dsh model` and `dsh doctor`."""

from pathlib import Path

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.run_options import parse_model
from dsh.core.errors import DshError, did_you_mean
from dsh.core.terminal import show, warn
from dsh.plugin_manager.change.opening import open_profile
from dsh.plugin_manager.commands.doctor import examine
from dsh.plugin_manager.trial.run import Extent, run_trial
from dsh.profiles.boot.plan import boot_error, make_plan
from dsh.profiles.patches.layers import Overlays
from dsh.profiles.patches.settings import MODEL_ROW, save_model


@click.command(cls=Command)
@click.argument("choice", metavar="[PROVIDER/MODEL]", required=False, callback=parse_model)
@common.patch_option
@common.json_option
def model(choice: tuple[str, str] | None, patches: tuple[str, ...], as_json: bool) -> None:
    """Show the model in use, or save one as the default."""
    live = open_profile(common.profile())
    if choice:
        save_model(live.profile.home, *choice)
    plan = make_plan(live, Overlays([Path(each) for each in patches]))
    if plan.composition.problems:
        raise boot_error(live, plan.faults[0])
    step = plan.steps.get(MODEL_ROW)
    if step is None or not (step.config.get("provider") and step.config.get("model")):
        message = f"{step.layer if step else 'the profile'} gives the row {MODEL_ROW} no model"
        raise DshError(message, "it needs both `provider` and `model`; see `dsh --dump-config`")
    current = (step.config["provider"], step.config["model"])
    if choice and choice != current:
        warn(f"the choice is saved, but {step.layer} overrides it", "change the model there")
    elif choice:
        routes = run_trial(plan, Extent(libraries=False)).facts.get("route", {})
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
    report = examine(common.profile())
    return common.findings(report, report.notes, as_json)
