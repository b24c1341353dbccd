"""How a planner is stored. Released types and keys never change: add new types."""

from typing import Any

from kgp_rl.core.schema import Schema
from kgp_rl.dynamics.clone import Clone
from kgp_rl.dynamics.endings import Endings
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.pilot import Course
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.record import Record
from kgp_rl.dynamics.reward import LearnedReward
from kgp_rl.dynamics.trend import Terms, Trend
from kgp_rl.model import stored
from kgp_rl.model.estimator import Belief


def _model_of_format_4(
    chart: Any, dynamics: Any, cautious: Any, sensor_filter: Any, **rest: Any
) -> Model:
    plant, twin = (
        gp and stored.plant_of_format_4(gp, chart, sensor_filter) for gp in (dynamics, cautious)
    )
    return Model(dynamics=plant, cautious=twin, **rest)


def _plans_of_format_4(expected: Any, origin: Any, latest: Any, load: Any, **rest: Any) -> Plans:
    """The estimator starts anew in the place of those four."""
    return Plans(**rest)


SCHEMA = stored.SCHEMA | Schema(
    {
        "belief": (Belief, "observation load variance bias miss guessed"),
        "clone": (Clone, "centre scale gains decays starts rest"),
        "controller_state": (Course, "plans clone_memory sent reference share belief"),
        "endings": (Endings, "centre reach base_risk sensors onsets margins rivals rewards rest"),
        "planning_model": (
            Model,
            "seen dynamics reward endings repeat depth spread bounds best_reward usual_reward "
            "reward_spread saturating samples least_known clone cautious",
        ),
        "record": (Record, "rows seen tuned endings"),
        "reward": (LearnedReward, "trend rest logarithmic top planned forgone fence"),
        "terms": (Terms, "kinds first second offsets lags"),
        "trend": (Trend, "terms weights level cost score"),
        "warm_start": (
            Plans,
            "path codes gains metrics later damping barriers ages sent failed best settled wait "
            "interval restarts",
        ),
    },
    {"course": Course, "model": _model_of_format_4, "plans": _plans_of_format_4},
)
