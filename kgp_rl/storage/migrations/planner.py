"""Planners from formats 2 to 4."""

from typing import Any

from kgp_rl.control.model import Model, Scales
from kgp_rl.storage.migrations import plant
from kgp_rl.storage.schemas import RECORDS

SCALES = "spread bounds best_reward usual_reward reward_spread samples least_known"


def _model_with_a_twin(cautious: Any, **rest: Any) -> Model:
    scales = Scales(*map(rest.pop, SCALES.split()))
    model = RECORDS["fitted_model"].build(rest | {"scales": scales, "trust": None})
    model.twin = cautious
    return model


def _model_of_format_4(
    chart: Any, dynamics: Any, cautious: Any, sensor_filter: Any, **rest: Any
) -> Model:
    own, twin = (
        gp and plant.plant_of_format_4(gp, chart, sensor_filter) for gp in (dynamics, cautious)
    )
    return _model_with_a_twin(dynamics=own, cautious=twin, **rest)


UPGRADES = plant.UPGRADES | {
    "course": lambda **parts: RECORDS["controller_state"].build(parts),
    "model": _model_of_format_4,
    "planning_model": _model_with_a_twin,
    "plans": lambda **parts: RECORDS["warm_start"].build(parts),
}
