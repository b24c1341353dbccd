"""An objective that is data: keep sensors at their set-points."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kgp_rl.errors import InputError
from kgp_rl.utils.options import check, numbers_of

NORMS = ("square", "absolute")


@dataclass
class Tracking:
    """Pays -sum(weights x norm(next_states[sensors] - states[setpoints])) - sum(prices x actions).

    It can be called like any objective. Unlike a function, it is saved with an agent or a policy.

    Args:
        sensors: the columns of the flattened observation that are controlled.
        setpoints: for each of them, the column that holds its set-point.
        weights: one for each sensor. They are 1 unless given.
        norm: "square" or "absolute".
        targets: constant set-points, in place of `setpoints`.
        prices: one for each action: what a unit of it costs in a step. A negative one is a gain.
    """

    sensors: Any
    setpoints: Any = None
    weights: Any = None
    norm: str = "square"
    _: KW_ONLY
    targets: Any = None
    prices: Any = None

    def __post_init__(self) -> None:
        if (self.setpoints is None) == (self.targets is None):
            raise InputError("Tracking needs either setpoints (columns) or targets (constants).")
        self.norm = str(check("Tracking's norm", self.norm, str, choices=NORMS))
        self.sensors = numbers_of("Tracking's sensors", self.sensors, int, least=0)
        if self.weights is None:
            self.weights = [1.0] * len(self.sensors)
        self.setpoints = self._for_each_sensor("setpoints", int, least=0)
        self.weights = self._for_each_sensor("weights", float, least=0)
        self.targets = self._for_each_sensor("targets", float)
        if self.prices is not None:
            self.prices = numbers_of("Tracking's prices", self.prices, float)
        if not any(self.weights):
            raise InputError("Tracking needs a sensor whose weight is above 0.")
        both = set(self.sensors) & set(self.setpoints or ())
        if both:
            raise InputError(f"Tracking has column {min(both)} as a sensor and as a set-point.")

    def _for_each_sensor(self, name: str, kind: type, least: int | None = None) -> list[Any] | None:
        """That field as a checked list, if it is given."""
        given = getattr(self, name)
        if given is None:
            return None
        values = numbers_of(f"Tracking's {name}", given, kind, least=least)
        if len(values) != len(self.sensors):
            raise InputError(f"Tracking has {len(self.sensors)} sensors, but {len(values)} {name}.")
        return values

    def __call__(self, states: Any, actions: Any, next_states: Any) -> Any:
        """For arrays or tensors whose last dimension is the observation."""
        like = getattr(next_states, "new_tensor", np.asarray)
        wanted = like(self.targets) if self.setpoints is None else states[..., self.setpoints]
        errors = abs(next_states[..., self.sensors] - wanted)
        costs = (like(self.weights) * (errors**2 if self.norm == "square" else errors)).sum(-1)
        if self.prices:
            costs = costs + (like(self.prices) * actions).sum(-1)
        return -costs
