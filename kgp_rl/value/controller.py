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
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.gp.kernels.factory import state_kernel
from kgp_rl.gp.kernels.stored import restored_kernel, stored_kernel
from kgp_rl.value.deployment import interpolated
from kgp_rl.value.equations import optimistic_q
from kgp_rl.value.masks import Masks, nearest
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.surrogates.base import Reader, Surrogate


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
        choice = (
            restored_kernel(stored, kernel, "kernel", task.observations.size)
            if "own" in stored
            else KernelConfig(**stored)
        )
        self.own = {"kernel": choice} if "own" in stored else {}
        categorical = torch.from_numpy(task.observations.categorical)
        self.kernel = state_kernel(choice, categorical, saved["centre"], saved["lengths"])
        if "kernel_state" in saved:
            self.kernel.load_state_dict(saved["kernel_state"])
        self.heads: Any = nn.ModuleList(map(_Buffers, saved["heads"]))
        self.register_buffer("priors", saved["priors"])
        self.register_buffer("betas", saved["betas"])
        self.reward = _Buffers(saved.get("reward", {}))
        self.masks = _Buffers(saved.get("masks", {}))
        self._note_bonus()
        self.register_load_state_dict_post_hook(GreedyController._note_bonus)

    def _note_bonus(self, *_: Any) -> None:
        self._bonus = (self.betas != 0).tolist()

    def current(self) -> dict[str, Any]:
        tensors = {
            "priors": self.priors,
            "betas": self.betas,
            "reward": self.reward.content(),
            "masks": self.masks.content(),
        }
        heads = [head.content() for head in self.heads]
        state = self.kernel.state_dict()
        return self.saved | tensors | {"heads": heads, "kernel_state": dict(state)}

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        q = self._reader(step, std=False, usual_masks=mask is None)(state[None])[0][0].numpy(
            force=True
        )
        return self._grid[np.where(True if mask is None else mask, q, -np.inf).argmax()]

    def uncertainty(self, state: Array, step: int) -> float:
        q, std = self._reader(step, std=True)(state[None])
        return std[0, q.argmax()].item()

    def forward(self, states: Tensor, step: int) -> Tensor:
        return self._reader(step, std=False)(states)[0]

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        """The best action at the first stage, which plans furthest ahead."""
        return _Greedy(copy.deepcopy(self).cpu()._reader(0, std=False), self._grid), {}

    def _reader(self, step: int, std: bool, usual_masks: bool = True) -> Reader:
        """From states to Q and its std. It has no branch on a tensor, so it can be exported.

        With `usual_masks`, Q is minus infinity for what the most alike state never allowed.
        """
        repeat = self.saved["repeat"]
        left = -(-self.task.horizon // repeat) - step // repeat
        h = max(len(self.priors) - left, 0)
        index, row = (0, h) if len(self.heads) == 1 else (h, 0)
        head = self.heads[index].content()
        beta = self.betas[h]
        prior = self.priors[h]
        kernel = covariance(self.kernel)
        weights = head["weights"][row]
        std = std or self._bonus[h]
        predict = Surrogate.kinds[head["type"]].frozen_reader(head, kernel, weights, std)
        known = self.reward.content()
        masks = self.masks.content() if usual_masks else {}

        def read(states: Any) -> tuple[Tensor, Tensor]:
            states = torch.as_tensor(states, dtype=torch.float64, device=beta.device)
            mean, spread = predict(states)
            if known:
                own = known["rows"][h : h + 1]
                between = kernel.matrix(states, known["states"]) @ known["weights"][own][0]
                mean = mean + known["levels"][own][0] + between
            if masks:
                allowed = torch.cat([masks["allowed"], torch.ones_like(masks["allowed"][:1])])
                mean = torch.where(
                    allowed[nearest(kernel, states, masks["states"])], mean, -math.inf
                )
            return optimistic_q(mean, spread, beta=beta, prior=prior), spread

        return read


class _Greedy(nn.Module):
    def __init__(self, read: Reader, grid: Array) -> None:
        super().__init__()
        self._read = read
        self._grid = torch.from_numpy(grid)

    def forward(self, states: Tensor) -> Tensor:
        return self._grid[self._read(states.double())[0].argmax(1)]


class _Buffers(nn.Module):
    """A nested mapping whose tensors follow `.to` and appear in `state_dict`."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__()
        self._plain = {}
        for name, value in content.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            elif isinstance(value, dict):
                self.add_module(name, _Buffers(value))
            else:
                self._plain[name] = value

    def content(self) -> dict[str, Any]:
        children: Any = self._modules
        return self._plain | self._buffers | {k: part.content() for k, part in children.items()}


def freeze_plan(planner: Planner, plan: Plan) -> GreedyController:
    setup = planner.setup
    stages = plan.stages
    own = setup.kernel if isinstance(setup.kernel, Kernel) else None
    heads = [
        {**one.freeze(), "weights": torch.stack([s.weights for s in stages if s.surrogate is one])}
        for one in dict.fromkeys(stage.surrogate for stage in stages)
    ]
    saved = {
        "action_grid": setup.config.action_grid,
        "repeat": planner.repeat,
        "kernel": stored_kernel(own) if own else vars(setup.kernel).copy(),
        "centre": planner.kernels.centre,
        "lengths": planner.kernels.lengths,
        "heads": heads,
        "priors": setup.grid.new_tensor([stage.prior - stage.step_penalty for stage in stages]),
        "betas": setup.grid.new_tensor([stage.beta for stage in stages]),
    }
    if planner.known_rewards and planner.data.size:
        saved["reward"] = interpolated(
            planner.known_rewards, planner.kernels.product.state, planner.data
        )
    if setup.task.masked:
        masks = Masks(planner.data, planner.kernels.product.state).freeze(setup.categorical_states)
        saved["masks"] = masks if len(masks["states"]) else {}
    copied = tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), saved)
    return GreedyController(setup.task, copied, own)
