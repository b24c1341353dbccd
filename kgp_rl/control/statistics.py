"""What a planner counts and shows about itself."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant


@dataclass
class Counts:
    """Over the decisions of an episode."""

    plans: int = 0
    unsettled: int = 0
    guarded: int = 0
    handbacks: int = 0
    shares: float = 0.0

    def add(self, memory: ControllerState, far_from_the_end: bool) -> None:
        if isinstance(memory.plans, Plans) and far_from_the_end:
            self.plans += 1
            self.unsettled += not memory.plans.settled
        if memory.fallback is not None:
            self.guarded += 1
            self.handbacks += not memory.share
            self.shares += memory.share

    def statistics(self) -> dict[str, float | None]:
        if not self.guarded:
            return dict.fromkeys(("handbacks", "plan_share"))
        return {"handbacks": self.handbacks, "plan_share": self.shares / self.guarded}


def influence(plant: Plant, normaliser: ActionNormaliser) -> Array:
    """(sensors, observations + actions): each input's share in what moves each sensor's change."""
    effects = np.abs(plant.predict_with_slopes(plant.sample)[1]).mean(0) * plant.sample.std(0)
    seen, normalised = np.split(effects[plant.window.encoding.owners], [-normaliser.size], 1)
    shares = np.hstack([seen, normalised @ np.eye(normaliser.actions)[normaliser.owners]])
    return shares / np.maximum(shares.sum(1, keepdims=True), 1e-300)
