"""An objective that is data: keep sensors at their set-points."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kgp_rl.errors import InputError
from kgp_rl.utils.options import check, numbers_of

NORMS = ("square", "absolute")


@dataclass
class Tracking:
    """Pays -sum(weights x norm(next_states[sensors] - states[setpoints])).

    It can be called like any objective. Unlike a function, it is saved with an agent or a policy.

    Args:
        sensors: the columns of the flattened observation that are controlled.
        setpoints: for each of them, the column that holds its set-point.
        weights: one for each sensor. They are 1 unless given.
        norm: "square" or "absolute".
        targets: constant set-points, in place of `setpoints`.
    """

    sensors: Any
    setpoints: Any = None
    weights: Any = None
    norm: str = "square"
    _: KW_ONLY
    targets: Any = None

    def __post_init__(self) -> None:
        if (self.setpoints is None) == (self.targets is None):
            raise InputError("Tracking needs either setpoints (columns) or targets (constants).")
        self.norm = str(check("Tracking's norm", self.norm, str, choices=NORMS))
        self.sensors = numbers_of("Tracking's sensors", self.sensors, int, least=0)
        self.weights = [1.0] * len(self.sensors) if self.weights is None else self.weights
        for name, kind, least in (
            ("setpoints", int, 0),
            ("weights", float, 0),
            ("targets", float, None),
        ):
            if (given := getattr(self, name)) is not None:
                setattr(
                    self, name, own := numbers_of(f"Tracking's {name}", given, kind, least=least)
                )
                if len(own) != len(self.sensors):
                    count = len(self.sensors)
                    raise InputError(f"Tracking has {count} sensors, but {len(own)} {name}.")
        if not any(self.weights):
            raise InputError("Tracking needs a sensor whose weight is above 0.")
        if both := set(self.sensors) & set(self.setpoints or ()):
            raise InputError(f"Tracking has column {min(both)} as a sensor and as a set-point.")

    def __call__(self, states: Any, actions: Any, next_states: Any) -> Any:
        """For arrays or tensors whose last dimension is the observation."""
        like = getattr(next_states, "new_tensor", np.asarray)
        wanted = like(self.targets) if self.setpoints is None else states[..., self.setpoints]
        errors = abs(next_states[..., self.sensors] - wanted)
        return -(like(self.weights) * (errors**2 if self.norm == "square" else errors)).sum(-1)
