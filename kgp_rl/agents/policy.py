"""The frozen policy."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from kgp_rl.agents.export import export
from kgp_rl.core import files
from kgp_rl.core.clock import Hold, check_within
from kgp_rl.core.learner import Controller
from kgp_rl.core.spaces import describe
from kgp_rl.core.storage import PathLike
from kgp_rl.core.view import View


class Policy(nn.Module):
    """A controller with its spaces and its action repeat. Call `act` once per raw step."""

    def __init__(self, controller: Controller, repeat: int, view: View) -> None:
        super().__init__()
        self.controller, self.repeat, self.view, self.task = controller, repeat, view, view.raw
        self.horizon: Any = None if self.task.endless else self.task.horizon
        self._hold, self._rng = Hold(), np.random.default_rng(self.task.seed)
        self._past: list[float] | None = None

    def act(self, observation: Any, step: int) -> Any:
        """The action at raw step `step`. Step 0 starts an episode, and the rest come in order."""
        seen, actions = self.task.observations.encode(observation, "observation"), self.task.actions
        past = self._past if step else None

        def decide() -> list[float]:
            return actions.checked(
                self.controller.act(self.view.state(seen, past), step, self._rng)
            )

        action = self._hold.advance(step, self.task.horizon, self.repeat, decide)
        if self.view.history:
            self._past = self.view.following(seen, past, action)
        return actions.decode(action)

    def uncertainty(self, observation: Any, step: int = 0) -> float:
        """The posterior std at the chosen action: near 0 on the data, and about 1 far from them."""
        check_within(step, self.task.horizon)
        seen = self.task.observations.encode(observation, "observation")
        return self.controller.uncertainty(
            self.view.state(seen, self._past if step else None), step
        )

    def forward(self, states: Tensor, step: int = 0) -> Tensor:
        """Q (n, A) of the grid's actions, at flattened observations (n, d) with any history."""
        check_within(step, self.task.horizon)
        return self.controller(states, step)

    def save(self, path: PathLike) -> None:
        """Write the policy to `path`. `load_policy` reads it."""
        task, kind = self.task, type(self.controller)
        content = {
            "observation_space": describe(task.observations.space),
            "action_space": describe(task.actions.space),
            "horizon": self.horizon,
            "history": self.view.history,
            "move_penalty": self.view.move_penalty,
            "seed": task.seed,
            "repeat": self.repeat,
            "controller": vars(kind).get("kind") or f"{kind.__module__}:{kind.__qualname__}",
            "saved": self.controller.saved,
        }
        files.write(path, "policy", content)

    def export(self, path: PathLike) -> dict[str, Any]:
        """Write an ONNX file from "observation" to "action". The result's "usage" explains it."""
        return export(self.controller, self.view, self.repeat, path)
