"""How a planner is stored. Released types and keys never change: add new types."""

from dataclasses import fields
from typing import Any

from kgp_rl.control.clone import Clone
from kgp_rl.control.costs.endings import Endings
from kgp_rl.control.costs.reward import LearnedReward
from kgp_rl.control.costs.trend import Terms, Trend
from kgp_rl.control.model import Model, Scales
from kgp_rl.control.record import Record
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.solvers.sqp import Trajectory
from kgp_rl.control.state import ControllerState
from kgp_rl.control.trust import Trust
from kgp_rl.control.watch import Readings
from kgp_rl.core.schema import Schema
from kgp_rl.model import stored
from kgp_rl.model.estimator import Belief

SCALES = "spread bounds best_reward usual_reward reward_spread samples least_known"


def _model_with_a_twin(cautious: Any, **rest: Any) -> Model:
    scales = Scales(*map(rest.pop, SCALES.split()))
    return Model(scales=scales, trust=None, twin=cautious, **rest)


def _model_of_format_4(
    chart: Any, dynamics: Any, cautious: Any, sensor_filter: Any, **rest: Any
) -> Model:
    plant, twin = (
        gp and stored.plant_of_format_4(gp, chart, sensor_filter) for gp in (dynamics, cautious)
    )
    return _model_with_a_twin(dynamics=plant, cautious=twin, **rest)


def _plans_of_format_4(**parts: Any) -> Plans:
    """The estimator starts anew in the place of what they also held."""
    return Plans(*(parts[field.name] for field in fields(Plans)))


SCHEMA = stored.SCHEMA | Schema(
    {
        "belief": (Belief, "observation load variance bias miss guessed gaps"),
        "clone": (Clone, "centre scale gains decays starts rest"),
        "controller_state": (
            ControllerState,
            "plans belief std sent clone_memory reference share rest retreat readings anew "
            "waiting offset",
        ),
        "endings": (Endings, "centre reach base_risk sensors onsets margins rivals rewards rest"),
        "fitted_model": (
            Model,
            "seen dynamics reward saturating endings repeat depth scales clone trust visited "
            "sparse stops",
        ),
        "readings": (Readings, "last change repeats owed actions extremes jumped wild stuck"),
        "record": (Record, "rows seen tuned endings"),
        "reward": (LearnedReward, "trend rest logarithmic top planned forgone fence"),
        "scales": (Scales, SCALES),
        "terms": (Terms, "kinds first second offsets lags"),
        "trajectory": (Trajectory, "path codes"),
        "trend": (Trend, "terms weights level cost score"),
        "trust": (Trust, "error doubts enough tried dead_times"),
        "warm_start": (
            Plans,
            "path codes gains metrics later damping barriers ages best settled wait interval "
            "restarts",
        ),
    },
    {
        "course": ControllerState,
        "model": _model_of_format_4,
        "planning_model": _model_with_a_twin,
        "plans": _plans_of_format_4,
    },
)
