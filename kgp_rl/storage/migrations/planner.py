"""Planners from formats 2 to 4."""

from typing import Any

from kgp_rl.control.model import Model, Scales
from kgp_rl.storage.migrations import plant
from kgp_rl.storage.schemas import RECORDS, unpack

SCALES = "spread bounds best_reward usual_reward reward_spread samples least_known"


def _unpacked(parts: dict[str, Any]) -> dict[str, Any]:
    return {key: unpack(part) for key, part in parts.items()}


def _model_with_a_twin(cautious: Any, **stored: Any) -> Model:
    rest = _unpacked(stored)
    scales = Scales(*map(rest.pop, SCALES.split()))
    model = RECORDS["fitted_model"].build(rest | {"scales": scales, "trust": None})
    model.twin = unpack(cautious)
    return model


def _model_of_format_4(chart: Any, dynamics: Any, cautious: Any, **rest: Any) -> Model:
    own = plant.plant_of_format_4(dynamics, chart)
    twin = plant.plant_of_format_4(cautious, chart) if cautious else None
    return _model_with_a_twin(dynamics=own, cautious=twin, **rest)


UPGRADES = {
    "course": lambda **parts: RECORDS["controller_state"].build(_unpacked(parts)),
    "model": _model_of_format_4,
    "planning_model": _model_with_a_twin,
    "plans": lambda **parts: RECORDS["warm_start"].build(_unpacked(parts)),
}
"""By an earlier `type`. Each function takes that record's parts as they were stored."""
