"""Telling the user when a frozen policy cannot use its model, and what would help."""

import logging
import warnings

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.safety import constants
from kgp_rl.core.task import Task
from kgp_rl.errors import LogWarning

log = logging.getLogger("kgp_rl")

HELD_BACK = 0.5
"""A policy that goes less than this share of the way to its plans gets a warning."""


def advise(task: Task, model: Model, share: float, only_logged: bool) -> None:
    assert model.trust
    fallback = (
        "its baseline"
        if task.baseline
        else "the logged controller"
        if model.logged_controller
        else ""
    )
    if fallback:
        effect = f"The policy goes {share:.0%} of the way from {fallback} to its own plans."
        log.info("%s", effect)
    elif task.actions.discrete or (np.abs(model.trust.control_range(constants.REACH)) == 1).all():
        return
    else:
        effect = "The policy keeps near the actions that have been tried."
    if share >= HELD_BACK:
        return
    cause = "The log cannot" if only_logged else "The data cannot yet"
    fix = (
        f"log a few episodes with {_excitation(task, model)}"
        if only_logged
        else "play more episodes"
    )
    warnings.warn(
        f"{cause} identify the plant: there are too few steps, they are too noisy, or the actions "
        f"follow from the readings. {effect} To improve on it, {fix}.",
        LogWarning,
        2,
    )


def _excitation(task: Task, model: Model) -> str:
    actions = task.actions
    if actions.discrete:
        return "one action in ten at random"
    sizes = constants.SMALL_MOVE * (actions.high - actions.low) / 2
    steps = [
        f"+-{size:.3g} added to action_{name}"
        for name, size in zip(actions.names, sizes, strict=True)
    ]
    return (
        f"random steps of {' and '.join(steps)}, each held for about {2 * constants.REACTION} steps"
    )
