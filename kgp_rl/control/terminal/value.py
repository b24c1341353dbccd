"""The value beyond a plan: KOVI-Proj's backward pass on transitions that the model makes.

A stage is one leap. The model leaps from every anchor with every action, so Q needs no regression
there, and V is projected onto the span of the anchors as in [P] (5). The bonus is the posterior std
of a GP on the states that the real plant has visited.
"""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import MaternKernel
from torch import Tensor

from kgp_rl.control import constants
from kgp_rl.control.fitting.stops import are_between
from kgp_rl.control.problem import Problem
from kgp_rl.control.terminal.macro_steps import coarse_controls, macro_step
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.gp.kernels.covariance import Covariance, covariance
from kgp_rl.gp.posterior import ExactPosterior
from kgp_rl.model.prior import spread_of
from kgp_rl.model.subsets import evenly, farthest_first
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Anchors, Value
from kgp_rl.value.value_steps import Project, StageInfo


@dataclass
class ModelSurrogate:
    """Q at the anchors. Its tensors start with (anchors, actions)."""

    rewards: Tensor
    alive: Tensor
    std: Tensor
    basis: Tensor
    """The value kernel between the states that the leaps reach and the anchors."""
    box: tuple[float, float] = 0.0, 0.0
    """The next V's range on the anchors."""

    def fit(self, value: Value, prior: Any, stage: int) -> Tensor:
        later = 0.0 if value.coefficients is None else self.basis @ value.coefficients.float()
        later = within(torch.as_tensor(later + value.offset), self.box)
        later = torch.minimum(later, constants.IMPATIENCE * later)
        return bellman_target(self.rewards, later, alive=self.alive)

    def predict(self, query: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights, self.std


class ModelValue:
    """A `ValueFunction`. The anchors cover the `visited` observations and the greedy paths."""

    def __init__(self, problem: Problem, visited: Array, horizon: int) -> None:
        self._problem = problem
        encoding = problem.encoding
        self._decisions = max(round(problem.depth / constants.MACRO_STEPS), 1)
        self._steps = self._decisions * problem.repeat
        self._count = min(-(-horizon // self._steps), constants.STAGES)
        share, length = bonus_factors(problem)
        self._beta = float(share * problem.bonus * self._decisions)
        self._centre = visited.mean(0)
        self._scale = spread_of(visited)
        self._scale[np.r_[encoding.sines, encoding.cosines]] = 0.5**0.5  # as over a whole turn
        if self._beta:
            seen = self._inputs(visited)
            kernel = _matern(length * encoding.size**0.75)
            self._visits = ExactPosterior(kernel, constants.VISIT_RIDGE, seen)
            self._visits.extend(seen[_cover(seen.numpy(), constants.VISITS)[0]])
        states = encoding.state(visited)
        starts = states[evenly(len(states), constants.WALKERS)]
        for _ in range(constants.ROUNDS):
            self._solve(states)
            states = np.vstack([states, self._greedy_paths(starts)])
        self._solve(states)

    def __call__(self, observations: Array, steps_left: int) -> Array:
        stage = max(self._count - max(round(steps_left / self._steps), 1), 0)
        value, box = self._values[stage]
        basis = self._nodes.basis(self._inputs(observations))
        return within(basis @ value.coefficients + value.offset, box).numpy()

    def _inputs(self, observations: Array) -> Tensor:
        return torch.from_numpy((observations - self._centre) / self._scale)

    def _std(self, observations: Array) -> Tensor:
        """Only the bonus reads it, so without one it is left at 0."""
        x = self._inputs(observations)
        if not self._beta:
            return x.new_zeros(len(x))
        variance = self._visits.variance(self._visits.columns(x), x.new_ones(len(x)))
        std = variance.clamp(min=0).sqrt()
        problem = self._problem
        if problem.stops is not None:  # there is nothing to be seen beyond them
            states = problem.encoding.state(observations)
            std *= torch.from_numpy(are_between(problem.stops, states))
        return std

    def _greedy_paths(self, states: Array) -> Array:
        found = []
        for _ in range(min(constants.WALK, self._count)):
            macro_steps = macro_step(self._problem, states, self._decisions)
            seen = self._problem.encoding.observation(np.concatenate(macro_steps.states))
            later = self(seen, self._count * self._steps)
            later += self._beta * self._std(seen).numpy()
            q = bellman_target(
                macro_steps.rewards, later.reshape(len(states), -1), alive=macro_steps.alive
            )
            best = np.arange(len(states)), q.argmax(1)
            states = macro_steps.states[best]
            found.append(states[macro_steps.alive[best] > macro_steps.alive.max() / 10])
        return np.vstack(found)

    def _solve(self, states: Array) -> None:
        observe = self._problem.encoding.observation
        x = self._inputs(observe(states))
        affordable = constants.MOST_MACRO_STEPS // len(coarse_controls(self._problem.normaliser))
        rows, gap = _cover(x.numpy(), min(constants.ANCHORS, affordable))
        span = AnchorSpan(_matern(max(constants.VALUE_LENGTH * gap, constants.SHORTEST)), x[rows])
        self._nodes, macro_steps = (
            Anchors(span),
            macro_step(self._problem, states[rows], self._decisions),
        )
        reached = observe(np.concatenate(macro_steps.states))
        rewards = torch.from_numpy(macro_steps.rewards)
        alive = torch.from_numpy(macro_steps.alive)
        basis = self._nodes.basis(self._inputs(reached)).float().view(*alive.shape, -1)
        std = alive * self._std(reached).view_as(alive)
        model: Any = ModelSurrogate(rewards, alive, std, basis)
        paid = rewards + self._beta * std
        stages = [
            Stage(model, self._nodes, None, 0.0, self._beta, StageInfo(0, 0, 0, math.inf, span))
            for _ in range(self._count)
        ]
        solved = reversed(stages)

        def bound(stage: Stage, value: Value) -> None:
            """From the next stage's values: the box, the ball and the level far from anchors."""
            later = torch.zeros(1) if value.coefficients is None else _on_anchors(next(solved))
            model.box = _range(later)
            info = stage.info
            info.floor, info.ceiling = _range(torch.stack([paid + alive * v for v in model.box]))
            info.base = min(max(float(later.mean()), info.floor), info.ceiling)
            info.radius = constants.RADIUS * (info.ceiling - info.floor) * span.norm_of_one

        backward_pass(stages, Project(), bound)
        self._values = [(stage.value, _range(_on_anchors(stage))) for stage in stages]


def bonus_factors(problem: Problem) -> tuple[float, float]:
    """On beta, and on the length-scale of the GP on the states visited.

    Rewards with a slope need no search. A bonus would only lure plans away along any state that has
    no bound, where all is new for ever. A penalty stays.
    """
    if problem.bonus <= 0:
        return constants.VALUE_BONUS
    if problem.plateau and not problem.terminations:
        return constants.HOPEFUL_BONUS
    share, length = constants.VALUE_BONUS
    return share * problem.sparse, length


def within(values: Tensor, box: tuple[float, float]) -> Tensor:
    """V between the anchors is read within its range on them, as an interpolant overshoots."""
    return values.clamp(*box)


def _on_anchors(stage: Stage) -> Tensor:
    assert stage.function
    return stage.function.values + stage.info.base


def _range(values: Tensor) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _cover(x: Array, count: int) -> tuple[Indices, float]:
    """Up to `count` rows, each as far as can be from those before, and the last one's distance."""
    chosen = [0]
    gap = 1.0
    for row, half_square in islice(farthest_first(x, 0), 1, max(count, 1)):
        if half_square < constants.FINEST**2 / 2:
            break
        chosen.append(row)
        gap = (2 * half_square) ** 0.5
    return np.array(chosen), gap


def _matern(length: float) -> Covariance:
    kernel = MaternKernel(1.5).double().requires_grad_(False)
    kernel.lengthscale = length
    return covariance(kernel)
