"""The frozen policy."""

from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from kgp_rl.agents import files
from kgp_rl.agents.clock import Hold, check_within
from kgp_rl.agents.heads import HEADS, export
from kgp_rl.agents.transitions import Columns
from kgp_rl.envs.spaces import Actions, Layout, describe, restore
from kgp_rl.errors import InputError
from kgp_rl.kernels.config import KernelConfig
from kgp_rl.kernels.covariance import covariance
from kgp_rl.kernels.factory import state_kernel
from kgp_rl.planning.planner import Planner
from kgp_rl.storage import PathLike


class Policy(nn.Module):
    """A greedy policy with its scaling and its action repeat. Call `act` once per raw step."""

    priors: Tensor
    betas: Tensor

    def __init__(self, data: dict[str, Any], kernel: Kernel | None = None) -> None:
        super().__init__()
        self._data, self.horizon, self.repeat = data, data["horizon"], data["repeat"]
        self.observations = Layout(restore(data["observation_space"]), "observation")
        self.actions = Actions(restore(data["action_space"]), data["action_grid"])
        stored = data["kernel"]
        choice = (
            files.restored_kernel(stored, kernel, "kernel")
            if "own" in stored
            else KernelConfig(**stored)
        )
        categorical = torch.from_numpy(self.observations.categorical)
        self.kernel = state_kernel(choice, categorical, data["centre"], data["lengths"])
        self.heads = nn.ModuleList(HEADS[head["type"]](head) for head in data["heads"])
        self.register_buffer("priors", data["priors"])
        self.register_buffer("betas", data["betas"])
        self._hold, self._rng = Hold(), np.random.default_rng(data["seed"])

    def act(self, observation: Any, step: int) -> Any:
        """The action at raw step `step`. Step 0 starts an episode, and the rest come in order."""
        state = self._state(observation)

        def decide() -> int:
            if not self.heads:
                return int(self._rng.integers(len(self.actions.grid)))
            return int(self(state, step).argmax())

        return self.actions.decode(self._hold.advance(step, self.horizon, self.repeat, decide))

    def uncertainty(self, observation: Any, step: int = 0) -> float:
        """The posterior std of the best action: near 0 on the data, and about 1 far from them."""
        state = self._state(observation)
        best = self(state, step).argmax()
        head, row, _ = self._locate(step)
        return head.std(state, row, covariance(self.kernel))[0, best].item()

    def forward(self, states: Tensor, step: int = 0) -> Tensor:
        """Q (n, A) of the grid's actions, at flattened observations (n, d)."""
        (head, row, h), kernel = self._locate(step), covariance(self.kernel)
        states = torch.as_tensor(states, dtype=torch.float64, device=self.priors.device)
        q = head.mean(states, row, kernel) + self.priors[h]
        return q + self.betas[h] * head.std(states, row, kernel) if self.betas[h] else q

    def save(self, path: PathLike) -> None:
        """Write the policy to `path`. `load_policy` reads it."""
        files.write(path, "policy", self._data)

    def _state(self, observation: Any) -> Tensor:
        return self.priors.new_tensor([self.observations.encode(observation, "observation")])

    def _locate(self, step: int) -> tuple[Any, int, int]:
        """The head that serves a raw step, the row of its weights, and the stage."""
        check_within(step, self.horizon)
        if not self.heads:
            raise InputError("The random agent's policy has no model.")
        left = -(-self.horizon // self.repeat) - step // self.repeat
        h = max(len(self.priors) - left, 0)
        return (self.heads[0], h, h) if len(self.heads) == 1 else (self.heads[h], 0, h)


def load_policy(path: PathLike, *, kernel: Kernel | None = None) -> Policy:
    """Read a `policy.pt`. If the agent had a kernel of your own, pass one like it as `kernel`."""
    return Policy(files.read(path, "policy"), kernel)


def freeze(planner: Planner, columns: Columns) -> Policy:
    """The policy of a planner's latest plan."""
    setup, stages = planner.setup, planner.latest.stages if planner.latest else []
    own = setup.kernel if isinstance(setup.kernel, Kernel) else None
    heads = [
        export(
            backup,
            torch.stack([s.weights for s in stages if s.backup is backup]),
            setup.config.network,
        )
        for backup in dict.fromkeys(stage.backup for stage in stages)
    ]
    data = {
        "observation_space": describe(columns.observations.space),
        "action_space": describe(columns.actions.space),
        "action_grid": setup.config.action_grid,
        "horizon": setup.task.horizon,
        "repeat": planner.repeat,
        "seed": setup.seed,
        "kernel": files.stored_kernel(own) if own else vars(setup.kernel).copy(),
        "centre": planner.kernels.centre,
        "lengths": planner.kernels.lengths,
        "heads": heads,
        "priors": setup.task.grid.new_tensor([stage.prior - stage.toll for stage in stages]),
        "betas": setup.task.grid.new_tensor([stage.beta for stage in stages]),
    }
    return Policy(tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), data), own)
