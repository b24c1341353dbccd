"""The numbers about a plan that a run logs for each episode. docs/files.md defines them."""

import torch

from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner

STATISTICS = (
    "beta",
    "information_gain",
    "value_norm",
    "projection_residual",
    "radius",
    "ball_binds",
    "ridge",
    "lengthscale",
)


def statistics(planner: Planner, plan: Plan) -> dict[str, float | None]:
    """Those of the STATISTICS that this agent has."""
    surrogates = dict.fromkeys(stage.surrogate for stage in plan.stages)
    numbers = {
        "beta": float(plan.stages[0].beta),
        "information_gain": sum(float(one.information_gain()) for one in surrogates),
        "ridge": planner.scales.ridge,
        "lengthscale": _lengthscale(planner),
    }
    fitted = [stage for stage in plan.stages if stage.function]
    if not fitted:
        return numbers
    numbers["value_norm"] = max(stage.norm for stage in fitted)
    numbers["projection_residual"] = torch.cat([s.residual() for s in fitted]).abs().max().item()
    if planner.setup.projects:
        numbers["radius"] = max(float(stage.info.radius) for stage in fitted)
        numbers["ball_binds"] = sum(stage.ball_binds for stage in fitted) / len(fitted)
    return numbers


def _lengthscale(planner: Planner) -> float | None:
    """The geometric mean over the dimensions that have one. A user's own kernel has its own."""
    setup = planner.setup
    if setup.categorical_states or not isinstance(setup.kernel, KernelConfig):
        return None
    is_set = setup.kernel.lengthscale is not None
    read = ~setup.tensor(setup.categorical) if is_set else planner.scales.varying(setup)
    return planner.kernels.lengths[read].log().mean().exp().item() if read.any() else None
