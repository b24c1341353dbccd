"""The frozen form of a plan: greedy on Q."""

import copy
import math
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.core.task import Task
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.gp.kernels.covariance import Covariance, covariance
from kgp_rl.gp.kernels.factory import state_kernel
from kgp_rl.gp.kernels.pivots import pick_pivots
from kgp_rl.gp.kernels.stored import restored_kernel, stored_kernel
from kgp_rl.gp.posterior import cholesky
from kgp_rl.utils.buffers import Buffers
from kgp_rl.utils.rows import at_actions
from kgp_rl.value.backward import Stage, optimistic_q
from kgp_rl.value.batch import Batch
from kgp_rl.value.masks import Masks, allowed_at
from kgp_rl.value.plan import Plan, stage_index
from kgp_rl.value.planner import Planner
from kgp_rl.value.rewards import KnownReward
from kgp_rl.value.surrogates.base import Predictor, Surrogate

REWARD_NOVELTY = 1e-6
"""A known reward has no noise, so it is interpolated on much finer points than the anchors."""
REWARD_POINTS = 1000
"""At most so many, since each action of the policy reads them all."""


class GreedyController(Controller):
    """Each of its `heads` is a frozen surrogate, with the weights of the stages that it serves."""

    kind = "greedy"
    priors: Tensor
    betas: Tensor

    def __init__(
        self, task: Task, saved: dict[str, Any], kernel: Kernel | None = None, **_: Any
    ) -> None:
        super().__init__(task, saved)
        stored = saved["kernel"]
        self._grid = task.actions.grid(saved["action_grid"])
        choice: Kernel | KernelConfig
        if "own" in stored:
            choice = restored_kernel(stored, kernel, "kernel", task.observations.size)
            self.own = {"kernel": choice}
        else:
            choice = KernelConfig(**stored)
        categorical = torch.from_numpy(task.observations.categorical)
        self.kernel = state_kernel(choice, categorical, saved["centre"], saved["lengths"])
        if "kernel_state" in saved:
            self.kernel.load_state_dict(saved["kernel_state"])
        self.heads: Any = nn.ModuleList(map(Buffers, saved["heads"]))
        self.register_buffer("priors", saved["priors"])
        self.register_buffer("betas", saved["betas"])
        self.reward = Buffers(saved["reward"])
        self.masks = Buffers(saved["masks"])
        self._note_bonus()
        self.register_load_state_dict_post_hook(GreedyController._note_bonus)

    def _note_bonus(self, *_: Any) -> None:
        """Keep in Python which stages have a bonus, since an export cannot branch on a tensor."""
        self._has_bonus = (self.betas != 0).tolist()

    def current(self) -> dict[str, Any]:
        return self.saved | {
            "priors": self.priors,
            "betas": self.betas,
            "reward": self.reward.content(),
            "masks": self.masks.content(),
            "heads": [head.content() for head in self.heads],
            "kernel_state": dict(self.kernel.state_dict()),
        }

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        q, _ = self._q_function(step, stored_masks=mask is None)(state[None])
        scores = q[0].numpy(force=True)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf)
        return self._grid[scores.argmax()]

    def uncertainty(self, state: Array, step: int) -> float:
        q, std = self._q_function(step, with_std=True)(state[None])
        return std[0, q.argmax()].item()

    def forward(self, states: Tensor, step: int) -> Tensor:
        return self._q_function(step)(states)[0]

    def q_of(self, states: Tensor, actions: Tensor, step: int) -> Tensor:
        return at_actions(self(states, step), torch.from_numpy(self._grid), actions)

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        """The best action at the first stage, which plans furthest ahead."""
        return _Greedy(copy.deepcopy(self).cpu()._q_function(0), self._grid), {}

    def _stage(self, step: int) -> int:
        repeat = self.saved["repeat"]
        return stage_index(step // repeat, self.task.decisions(repeat), len(self.priors))

    def _q_function(
        self, step: int, with_std: bool = False, stored_masks: bool = True
    ) -> Predictor:
        """From states to Q and its std. It has no branch on a tensor, so it can be exported.

        With `stored_masks`, Q is minus infinity for what the most alike state never allowed.
        """
        h = self._stage(step)
        pooled = len(self.heads) == 1
        head = self.heads[0 if pooled else h].content()
        weights = head["weights"][h if pooled else 0]
        kernel = covariance(self.kernel)
        surrogate = Surrogate.kinds[head["type"]]
        predict = surrogate.frozen_predictor(head, kernel, weights, with_std or self._has_bonus[h])
        beta = self.betas[h]
        prior = self.priors[h]
        rewards = self.reward.content()
        masks = self.masks.content() if stored_masks else {}

        def q_and_std(states: Any) -> tuple[Tensor, Tensor]:
            states = torch.as_tensor(states, dtype=torch.float64, device=beta.device)
            mean, std = predict(states)
            reward = _read_rewards(rewards, kernel, states, h) if rewards else None
            q = optimistic_q(states, mean, std, beta=beta, prior=prior, reward=reward)
            if masks:
                q = torch.where(allowed_at(masks, kernel, states), q, -math.inf)
            return q, std

        return q_and_std


class _Greedy(nn.Module):
    def __init__(self, q_function: Predictor, grid: Array) -> None:
        super().__init__()
        self._q_function = q_function
        self._grid = torch.from_numpy(grid)

    def forward(self, states: Tensor) -> Tensor:
        q, _ = self._q_function(states.double())
        return self._grid[q.argmax(1)]


def freeze_plan(planner: Planner, plan: Plan) -> GreedyController:
    setup = planner.setup
    kernel = planner.kernels.product.state
    own_kernel = setup.kernel if isinstance(setup.kernel, Kernel) else None
    saved = {
        "action_grid": setup.grid_points,
        "repeat": planner.repeat,
        "kernel": stored_kernel(own_kernel) if own_kernel else vars(setup.kernel).copy(),
        "centre": planner.kernels.centre,
        "lengths": planner.kernels.lengths,
        "heads": _heads(plan.stages),
        "priors": setup.grid.new_tensor([stage.q_prior for stage in plan.stages]),
        "betas": setup.grid.new_tensor([stage.beta for stage in plan.stages]),
        "reward": {},
        "masks": {},
    }
    if planner.known_rewards and planner.data.size:
        saved["reward"] = _freeze_rewards(planner.known_rewards, kernel, planner.data)
    if setup.task.masked:
        saved["masks"] = Masks(planner.data, kernel).freeze(exact=setup.categorical_states)
    copied = tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), saved)
    return GreedyController(setup.task, copied, own_kernel)


def _heads(stages: list[Stage]) -> list[dict[str, Any]]:
    weights: dict[Surrogate, list[Tensor]] = {}
    for stage in stages:
        weights.setdefault(stage.surrogate, []).append(stage.weights)
    return [one.freeze() | {"weights": torch.stack(rows)} for one, rows in weights.items()]


def _freeze_rewards(
    rewards: list[KnownReward], kernel: Covariance, data: Batch
) -> dict[str, Tensor]:
    """A policy cannot hold a function, so it interpolates a known reward between visited states.

    Stages with the same reward share one interpolant, and "rows" has each stage's.
    """
    visited = torch.cat([data.states, data.next_states])
    states = pick_pivots(kernel, visited[:0], visited, novelty=REWARD_NOVELTY, limit=REWARD_POINTS)
    tables = torch.stack([reward(states) for reward in rewards])
    tables, rows = tables.unique(dim=0, return_inverse=True)
    levels = tables.mean(1, keepdim=True)
    root = cholesky(kernel.matrix(states, states))
    weights = torch.cholesky_solve(tables - levels, root)
    return {"states": states, "rows": rows, "levels": levels, "weights": weights}


def _read_rewards(frozen: dict[str, Tensor], kernel: Covariance, states: Tensor, h: int) -> Tensor:
    """The rewards (n, A) of stage `h`, from the result of `_freeze_rewards`."""
    row = frozen["rows"][h : h + 1]  # an export cannot index by a single number in a tensor
    deviations = kernel.matrix(states, frozen["states"]) @ frozen["weights"][row][0]
    return frozen["levels"][row][0] + deviations
