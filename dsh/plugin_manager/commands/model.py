"""`dsh model`: save a default model, and find the model that is in use."""

from collections.abc import Sequence
from pathlib import Path

from dsh.core.errors import DshError, did_you_mean
from dsh.core.terminal import warn
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.profiles.boot.plan import boot_error, make_plan
from dsh.profiles.home import Profile
from dsh.profiles.patches.layers import Overrides
from dsh.profiles.patches.settings import MODEL_ROW, save_model


def choose_model(
    profile: Profile, choice: tuple[str, str] | None, patches: Sequence[str]
) -> tuple[tuple[str, str], str]:
    """Save `choice`, if there is one. Returns the model in use, and the layer that chose it."""
    live = open_profile(profile)
    if choice:
        save_model(live.profile.home, *choice)
    plan = make_plan(live, Overrides([Path(each) for each in patches]))
    if plan.composition.problems:
        raise boot_error(live, plan.faults[0])
    step, current = plan.steps.get(MODEL_ROW), plan.model()
    if step is None or current is None or not all(current):
        message = f"{step.layer if step else 'the profile'} gives the row {MODEL_ROW} no model"
        hint = "it needs both `provider` and `model`, as text; see `dsh --dump-config`"
        raise DshError(message, hint)
    if choice and choice != current:
        fix = plan.rows[MODEL_ROW].setter("config").layer.fix or "change the model there"
        warn(f"the choice is saved, but {step.layer} overrides it", fix)
    elif choice:
        routes = run_trial(plan, TrialOptions(libraries=False)).facts.served_routes
        if choice[0] not in routes:
            nearest = did_you_mean(choice[0], routes)
            warn(f"no adapter in this profile serves the route {choice[0]!r}{nearest}")
    return current, step.layer
