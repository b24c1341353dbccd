"""A planner's state as tensors and plain data, so that loading plans nothing again."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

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

PLAIN_PARTS = ("scales", "bounds", "probe", "stage_check")
"""The planner's attributes whose own attributes are all tensors and numbers."""


def save_planner(planner: Planner, plan: Plan) -> dict[str, Any]:
    parts = {name: vars(getattr(planner, name)).copy() for name in PLAIN_PARTS}
    del parts["bounds"]["declared"]
    return {
        **parts,
        "placements": planner.kernels.placements,
        "regressions": planner.regressions.checkpoint(),
        "stages": [_save_stage(stage) for stage in plan.stages],
        "refresh": plan.refresh,
    }


@torch.inference_mode()
def load_planner(planner: Planner, saved: dict[str, Any], data: Batch) -> Plan:
    """Bring a new `planner` to the saved state, in which it had planned on `data`."""
    setup = planner.setup
    with torch.inference_mode(False):  # the fit of the hyperparameters differentiates through these
        saved = tree_map_only(torch.Tensor, lambda x: x.to(setup.grid.device), saved)
        planner.kernels = Kernels(setup, saved["placements"])
    for name in PLAIN_PARTS:
        vars(getattr(planner, name)).update(saved[name])
    ridge, planner.data = planner.scales.ridge, data
    fitted = planner.regressions.restore(saved["regressions"], data, planner.kernels, ridge)
    stages = list(map(_load_stage, saved["stages"], fitted))
    for stage, known in zip(stages, planner.known_rewards, strict=False):
        stage.reward = known
    planner.latest = Plan(stages, setup.value_step, planner.decisions, saved["refresh"])
    return planner.latest


def _save_stage(stage: Stage) -> dict[str, Any]:
    info, function, band = stage.info, stage.function, stage.reward
    return {
        "numbers": [stage.prior, stage.beta, stage.step_penalty],
        "levels": [info.floor, info.ceiling, info.base, info.radius],
        "solution": [stage.weights, stage.optimistic_values, *stage.value],
        "function": function and [function.coefficients, function.values, function.rkhs_norm],
        "band": [band.beta, band.weights] if isinstance(band, RewardBand) else None,
    }


def _load_stage(saved: dict[str, Any], own: Fitted) -> Stage:
    (prior, beta, penalty), span = saved["numbers"], own.nodes.span
    floor, ceiling, base, radius = saved["levels"]
    info = StageInfo(floor, ceiling, base, radius, span, own.nodes.weights)
    stage = Stage(own.surrogate, own.nodes, None, prior, beta, info, step_penalty=penalty)
    stage.weights, stage.optimistic_values, *value = saved["solution"]
    stage.value = Value(*value)
    if span and saved["function"]:
        stage.function = RKHSFunction(span.covariance, span.anchors, *saved["function"])
    if own.reward_surrogate:
        stage.reward = RewardBand(own.reward_surrogate, *saved["band"])
    return stage
