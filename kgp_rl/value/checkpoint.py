"""A planner's state as tensors and plain data, so that loading plans nothing again."""

import logging
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.projection.span import RKHSFunction
from kgp_rl.value.backward import Stage
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Value
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.rewards import RewardBand
from kgp_rl.value.scales import Kernels
from kgp_rl.value.stage_data import Fitted
from kgp_rl.value.value_steps import StageInfo

log = logging.getLogger("kgp_rl")

PLAIN_PARTS = ("scales", "stage_check")
"""The planner's attributes whose own attributes are all tensors and numbers."""


def save_planner(planner: Planner, plan: Plan) -> dict[str, Any]:
    parts = {name: vars(getattr(planner, name)).copy() for name in PLAIN_PARTS}
    return {
        **parts,
        "relabel": planner.relabel,
        "placements": planner.kernels.placements,
        "regressions": planner.regressions.checkpoint(),
        "stages": [_save_stage(stage) for stage in plan.stages],
        "refresh": plan.refresh,
    }


@torch.inference_mode()
def load_planner(planner: Planner, saved: dict[str, Any], data: Batch) -> Plan | None:
    """Bring a new `planner` to the saved state, in which it had planned on `data`.

    The plan is None if the user's reward function has changed since.
    """
    setup = planner.setup
    with torch.inference_mode(False):  # the fit of the hyperparameters differentiates through these
        saved = tree_map_only(torch.Tensor, lambda x: x.to(setup.grid.device), saved)
        planner.kernels = Kernels(setup, saved["placements"])
    for name in PLAIN_PARTS:
        vars(getattr(planner, name)).update(saved[name])
    ridge = planner.scales.ridge
    planner.data = data
    planner.relabel = saved.get("relabel", False)  # new in format 4
    planner.estimate_bounds()
    fitted = planner.regressions.restore(saved["regressions"], data, planner.kernels, ridge)
    stages = list(map(_load_stage, saved["stages"], fitted))
    for stage, known in zip(stages, planner.known_rewards, strict=False):
        stage.reward = known
    planner.equip(stages, planner.regressions, data)
    planner.latest = Plan(stages, setup.value_step, planner.decisions, saved["refresh"])
    if planner.known_rewards and not _solves(planner.latest):
        log.info("reward_fn is not the one it was saved with, so the agent plans anew.")
        planner.relabel = True
        planner.latest = None
    return planner.latest


def _solves(plan: Plan) -> bool:
    """Whether the saved values follow from the saved weights, at a few nodes of each stage."""
    for h, stage in enumerate(plan.stages):
        rows = thin(torch.arange(len(stage.nodes.states)), 10)
        values = stage.best(states := stage.nodes.states[rows], plan.predict(states, h)[0])
        if not torch.allclose(values, stage.optimistic_values[rows], 1e-5, 1e-6):
            return False
    return True


def _save_stage(stage: Stage) -> dict[str, Any]:
    info = stage.info
    function = stage.function
    band = stage.reward
    return {
        "numbers": [stage.prior, stage.beta, stage.step_penalty],
        "levels": [info.floor, info.ceiling, info.base, info.radius],
        "solution": [stage.weights, stage.optimistic_values, *stage.value],
        "function": function and [function.coefficients, function.values, function.rkhs_norm],
        "band": [band.beta, band.weights] if isinstance(band, RewardBand) else None,
    }


def _load_stage(saved: dict[str, Any], own: Fitted) -> Stage:
    (prior, beta, penalty) = saved["numbers"]
    span = own.nodes.span
    floor, ceiling, base, radius = saved["levels"]
    info = StageInfo(floor, ceiling, base, radius, span, own.nodes.weights)
    stage = Stage(own.surrogate, own.nodes, None, prior, beta, info, step_penalty=penalty)
    stage.weights, stage.optimistic_values, *value = saved["solution"]
    stage.weights = own.surrogate.restored_weights(stage.weights)
    stage.value = Value(*value)
    if span and saved["function"]:
        stage.function = RKHSFunction(span.covariance, span.anchors, *saved["function"])
    if own.reward_surrogate:
        stage.reward = RewardBand(own.reward_surrogate, *saved["band"])
    return stage
