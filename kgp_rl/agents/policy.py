"""The frozen policy."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from kgp_rl.core import files
from kgp_rl.core.arrays import Array
from kgp_rl.core.clock import Hold, check_within
from kgp_rl.core.learner import Controller
from kgp_rl.core.spaces import describe
from kgp_rl.core.storage import PathLike


class Policy(nn.Module):
    """A controller with its spaces and its action repeat. Call `act` once per raw step."""

    def __init__(self, controller: Controller, repeat: int) -> None:
        super().__init__()
        self.controller, self.repeat, self.task = controller, repeat, controller.task
        self.horizon = self.task.horizon
        self._hold, self._rng = Hold(), np.random.default_rng(self.task.seed)

    def act(self, observation: Any, step: int) -> Any:
        """The action at raw step `step`. Step 0 starts an episode, and the rest come in order."""
        state, actions = self._state(observation), self.task.actions

        def decide() -> list[float]:
            return actions.checked(self.controller.act(state, step, self._rng))

        return actions.decode(self._hold.advance(step, self.horizon, self.repeat, decide))

    def uncertainty(self, observation: Any, step: int = 0) -> float:
        """The posterior std at the chosen action: near 0 on the data, and about 1 far from them."""
        check_within(step, self.horizon)
        return self.controller.uncertainty(self._state(observation), step)

    def forward(self, states: Tensor, step: int = 0) -> Tensor:
        """Q (n, A) of the grid's actions, at flattened observations (n, d)."""
        check_within(step, self.horizon)
        return self.controller(states, step)

    def save(self, path: PathLike) -> None:
        """Write the policy to `path`. `load_policy` reads it."""
        task, kind = self.task, type(self.controller)
        content = {
            "observation_space": describe(task.observations.space),
            "action_space": describe(task.actions.space),
            "horizon": task.horizon,
            "seed": task.seed,
            "repeat": self.repeat,
            "controller": vars(kind).get("kind") or f"{kind.__module__}:{kind.__qualname__}",
            "saved": self.controller.saved,
        }
        files.write(path, "policy", content)

    def _state(self, observation: Any) -> Array:
        return np.array(self.task.observations.encode(observation, "observation"))
