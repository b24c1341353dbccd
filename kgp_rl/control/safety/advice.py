"""Telling the user when a frozen policy cannot use its model, and what would help."""

import logging
import warnings

from kgp_rl.control.model import Model
from kgp_rl.control.safety import constants
from kgp_rl.core.spaces import Actions
from kgp_rl.core.task import Task
from kgp_rl.errors import LogWarning
from kgp_rl.model.normaliser import ActionNormaliser

log = logging.getLogger("kgp_rl")

LOW_SHARE = 0.5
"""Under this plan share a policy is mostly its fallback controller, so the user gets a warning."""


def advise(task: Task, model: Model, share: float, only_logged: bool) -> None:
    """Warn if the plan `share` is low. `only_logged` is whether all the data came from a log."""
    assert model.trust
    full_range = ActionNormaliser(task.actions).full_range
    allowed = model.trust.control_range(model.trust.reach(constants.REACH), full_range)
    if model.design.fallback:
        fallback = "its baseline" if task.baseline else "the logged controller"
        effect = f"The policy's action goes {share:.0%} of the way from {fallback}'s to its plan's."
        log.info("%s", effect)
    elif task.actions.discrete or (allowed == full_range).all():
        return  # every action is allowed, so nothing restricts the plans
    else:
        effect = "The policy stays near the actions that have been tried."
    if share >= LOW_SHARE:
        return
    if model.trust.enough and not model.trust.knows_reward:
        message = (
            "The data cannot tell the reward from the habits of the controller that made them. "
            f"{effect} It needs the objective: pass objective=, or let the agent play episodes."
        )
        warnings.warn(message, LogWarning, stacklevel=2)
        return
    if only_logged:
        cause = "The log cannot identify the plant"
        remedy = f"log a few episodes with {_excitation(task.actions)}"
    else:
        cause = "The data cannot yet identify the plant"
        remedy = "play more episodes"
    warnings.warn(
        f"{cause}: there are too few steps, they are too noisy, or feedback alone determined the "
        f"actions. {effect} To improve the model, {remedy}.",
        LogWarning,
        stacklevel=2,
    )


def _excitation(actions: Actions) -> str:
    """A test signal that would show each action's effect, in words."""
    if actions.discrete:
        return "one action in ten chosen at random"
    sizes = constants.SMALL_MOVE * (actions.high - actions.low) / 2
    steps = " and ".join(
        f"+-{size:.3g} added to action_{name}"
        for name, size in zip(actions.names, sizes, strict=True)
        if size
    )
    return f"random steps of {steps}, each held for about {2 * constants.REACTION} steps"
