"""The frozen form of a plan over a box of actions."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.core.task import Task
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.gp.kernels.factory import StateActionCovariance, action_kernel, state_kernel
from kgp_rl.utils.buffers import Buffers
from kgp_rl.value.box.kernel import NextStateKernel
from kgp_rl.value.box.outcomes import Outcomes
from kgp_rl.value.box.plan import BoxPlan
from kgp_rl.value.box.search import Search
from kgp_rl.value.box.surrogate import Fit, Reader
from kgp_rl.value.plan import stage_index
from kgp_rl.value.planner import Planner
from kgp_rl.value.scales import ACTION_LENGTH


class BoxController(Controller):
    """It searches the box for the action with the highest cautious Q."""

    kind = "box"

    def __init__(self, task: Task, saved: dict[str, Any], **_: Any) -> None:
        super().__init__(task, saved)
        self.repeat = saved["repeat"]
        self.tensors: Any = Buffers(saved["tensors"])
        grid = saved["tensors"]["grid"]
        numeric = torch.zeros(task.observations.size, dtype=torch.bool)
        choice = KernelConfig(**saved["kernel"])
        self.state_kernel = state_kernel(choice, numeric, saved["centre"], saved["lengths"])
        self.action_kernel = action_kernel(grid, False, saved["action_sharing"], ACTION_LENGTH)

    def current(self) -> dict[str, Any]:
        return self.saved | {"tensors": self.tensors.content()}

    @torch.inference_mode()
    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        greedy = self._greedy(step)
        return greedy(self._tensor(state[None]))[0].numpy(force=True)

    @torch.inference_mode()
    def uncertainty(self, state: Array, step: int) -> float:
        greedy = self._greedy(step)
        reader = greedy.reader
        states = self._tensor(state[None])
        actions = greedy(states)
        _, features = reader.outcomes(torch.cat([states, actions], 1))
        std = reader.query(states, actions[:, None]).std.item()
        return min(std / reader.kernel.local_variance(features).item() ** 0.5, 1.0)

    def forward(self, states: Tensor, step: int) -> Tensor:
        grid = self.tensors.grid
        return self._greedy(step).q(self._tensor(states), grid.expand(len(states), -1, -1))

    def q_of(self, states: Tensor, actions: Tensor, step: int) -> Tensor:
        return self._greedy(step).q(self._tensor(states), self._tensor(actions)[:, None])[:, 0]

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        """The best action at the first stage, which plans furthest ahead."""
        return copy.deepcopy(self).cpu()._greedy(0), {}

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.tensors.grid.device)

    def _greedy(self, step: int) -> "_Greedy":
        held = self.tensors.content()
        repeat = self.saved["repeat"]
        h = stage_index(step // repeat, self.task.decisions(repeat), len(held["betas"]))
        grid_kernel = StateActionCovariance.of(
            self.state_kernel, self.action_kernel, self.task.observations.size
        )
        kernel = NextStateKernel(held["logs"], grid_kernel)
        reader = Reader(Outcomes.of(held["outcomes"]), kernel, held["points"], held["whitener"])
        fit = Fit(*(held["fits"][name][h] for name in Fit._fields))
        return _Greedy(reader, fit, held["betas"][h], Search(**held["search"]))


class _Greedy(nn.Module):
    """One stage's best action."""

    def __init__(self, reader: Reader, fit: Fit, beta: Tensor, search: Search) -> None:
        super().__init__()
        self.reader = reader
        self.q = partial(reader.q, fit=fit, beta=beta)
        self._best = partial(reader.best_actions, search=search, fit=fit, beta=beta)

    def forward(self, states: Tensor) -> Tensor:
        return self._best(states.double())


def freeze_box_plan(planner: Planner, plan: BoxPlan) -> BoxController:
    setup = planner.setup
    reader = plan.surrogate.reader
    fits = zip(*(stage.weights for stage in plan.stages), strict=True)
    tensors = {
        "outcomes": reader.outcomes.as_dict(),
        "logs": reader.kernel.logs,
        "points": reader.points,
        "whitener": reader.whitener,
        "fits": Fit(*map(torch.stack, fits))._asdict(),
        "betas": setup.grid.new_tensor([stage.beta for stage in plan.stages]),
        "search": plan.search._asdict(),
        "grid": setup.grid,
    }
    saved = {
        "repeat": planner.repeat,
        "kernel": vars(setup.kernel).copy(),
        "centre": planner.kernels.centre,
        "lengths": planner.kernels.lengths,
        "action_sharing": setup.action_sharing,
        "tensors": tensors,
    }
    return BoxController(setup.task, tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), saved))
