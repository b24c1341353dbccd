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
from kgp_rl.value.scales import Kernels, Placement
from kgp_rl.value.surrogates.base import Regression
from kgp_rl.value.value_steps import StageInfo

log = logging.getLogger("kgp_rl")

CHECKED_NODES = 10
"""A changed reward function shows at nearly any state, so a few of each stage are enough."""


def save_scales(planner: Planner) -> dict[str, Any]:
    return {
        "scales": vars(planner.scales).copy(),
        "stage_check": {"due": planner.pooling_check_due},
        "relabel": planner.relabel,
        "placements": [tuple(placement) for placement in planner.kernels.placements],
    }


def save_planner(planner: Planner, plan: Plan) -> dict[str, Any]:
    return save_scales(planner) | {
        "regressions": planner.regressions.checkpoint(),
        "stages": [_save_stage(stage) for stage in plan.stages],
        "refresh": plan.refresh,
    }


@torch.inference_mode(False)  # the fit of the hyperparameters differentiates through these
def load_scales(planner: Planner, saved: dict[str, Any], data: Batch) -> dict[str, Any]:
    """The inverse of `save_scales`. It returns `saved` on the planner's device."""
    setup = planner.setup
    saved = tree_map_only(torch.Tensor, lambda x: x.to(setup.grid.device), saved)
    planner.kernels = Kernels(setup, [Placement(*pair) for pair in saved["placements"]])
    vars(planner.scales).update(saved["scales"])
    planner.pooling_check_due = saved["stage_check"]["due"]
    planner.data = data
    planner.relabel = saved["relabel"]
    planner.estimate_bounds()
    return saved


@torch.inference_mode()
def load_planner(planner: Planner, saved: dict[str, Any], data: Batch) -> Plan | None:
    """Bring a new `planner` to the saved state, in which it had planned on `data`.

    The plan is None if the user's reward function has changed since.
    """
    setup = planner.setup
    saved = load_scales(planner, saved, data)
    regressions = planner.regressions.restore(
        saved["regressions"], data, planner.kernels, planner.scales.ridge
    )
    stages = list(map(_load_stage, saved["stages"], regressions))
    for stage, reward in zip(stages, planner.known_rewards, strict=False):
        stage.reward = reward
    planner.add_masks_and_paths(stages, data)
    planner.latest = Plan(stages, setup.value_step, planner.decisions, saved["refresh"])
    if planner.known_rewards and not _is_consistent(planner.latest):
        log.info("reward_fn is not the one it was saved with, so the agent plans anew.")
        planner.relabel = True
        planner.latest = None
    return planner.latest


def _is_consistent(plan: Plan) -> bool:
    """Whether the saved values follow from the saved weights and today's reward function."""
    for h, stage in enumerate(plan.stages):
        rows = thin(torch.arange(len(stage.nodes.states)), CHECKED_NODES)
        states = stage.nodes.states[rows]
        q, _, _ = plan.predict(states, h)
        saved = stage.optimistic_values[rows]
        if not torch.allclose(stage.best(states, q), saved, rtol=1e-5, atol=1e-6):
            return False
    return True


def _save_stage(stage: Stage) -> dict[str, Any]:
    info = stage.info
    saved: dict[str, Any] = {
        "numbers": [stage.prior, stage.beta, stage.step_penalty],
        "levels": [info.floor, info.ceiling, info.base, info.radius],
        "solution": [stage.weights, stage.optimistic_values, *stage.value],
        "function": None,
        "band": None,
    }
    if function := stage.function:
        saved["function"] = [function.coefficients, function.values, function.rkhs_norm]
    if isinstance(stage.reward, RewardBand):
        saved["band"] = [stage.reward.beta, stage.reward.weights]
    return saved


def _load_stage(saved: dict[str, Any], regression: Regression) -> Stage:
    prior, beta, step_penalty = saved["numbers"]
    floor, ceiling, base, radius = saved["levels"]
    weights, optimistic_values, offset, coefficients = saved["solution"]
    nodes = regression.nodes
    span = nodes.span
    stage = Stage(
        regression.surrogate,
        nodes,
        query=None,
        prior=prior,
        beta=beta,
        info=StageInfo(floor, ceiling, base, radius, span, nodes.weights),
        step_penalty=step_penalty,
        weights=weights,
        optimistic_values=optimistic_values,
        value=Value(offset, coefficients),
    )
    if span and saved["function"]:
        stage.function = RKHSFunction(span.covariance, span.anchors, *saved["function"])
    if regression.reward_surrogate:
        stage.reward = RewardBand(regression.reward_surrogate, *saved["band"])
    return stage
