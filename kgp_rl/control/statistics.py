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
    """Counts of the decisions of an episode. The fields' names are keys in stored agents."""

    plans: int = 0
    """The decisions that iLQR planned far from the episode's end."""
    unsettled: int = 0
    """Those of them whose best plan did not end where the reward is best."""
    guarded: int = 0
    """The decisions at which a fallback controller had an action."""
    handbacks: int = 0
    """Those of them at which it acted alone."""
    shares: float = 0.0
    """The sum of their plan shares."""

    def add(self, memory: ControllerState, far_from_the_end: bool) -> None:
        """Count the decision that has just been made."""
        if isinstance(memory.plans, Plans) and far_from_the_end:
            self.plans += 1
            if not memory.plans.settled:
                self.unsettled += 1
        if memory.fallback is not None:
            self.guarded += 1
            self.shares += memory.share
            if memory.share == 0:
                self.handbacks += 1

    def statistics(self) -> dict[str, float | None]:
        if not self.guarded:
            return {"handbacks": None, "plan_share": None}
        return {"handbacks": self.handbacks, "plan_share": self.shares / self.guarded}


def influence(plant: Plant, normaliser: ActionNormaliser) -> Array:
    """(sensors, observations + actions): each input's share in what moves each sensor's change.

    An input's effect is the mean size of the model's slope in it, times its std in the data.
    """
    _, slopes = plant.predict_with_slopes(plant.sample)
    effects = (np.abs(slopes).mean(0) * plant.sample.std(0))[plant.window.encoding.owners]
    of_observations, of_controls = np.split(effects, [-normaliser.size], 1)
    # A discrete action has a control for each of its values, whose effects are summed.
    of_actions = of_controls @ np.eye(normaliser.actions)[normaliser.owners]
    effects = np.hstack([of_observations, of_actions])
    return effects / np.maximum(effects.sum(1, keepdims=True), 1e-300)
