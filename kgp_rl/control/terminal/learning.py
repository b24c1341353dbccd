"""Learning a terminal value: KOVI-Proj's backward pass, on transitions that the model makes.

A stage is one macro-step. The model takes one from every anchor with every action, so Q needs no
regression there, and V is projected onto the span of the anchors as in [P] (5). The bonus is the
posterior std of a GP on the states that the real plant has visited.
"""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.control.fitting.stops import are_between
from kgp_rl.control.problem import Problem
from kgp_rl.control.terminal.macro_steps import coarse_controls, macro_step
from kgp_rl.control.terminal.value import LearnedValue, matern
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.gp.posterior import ExactPosterior
from kgp_rl.model.prior import spread_of
from kgp_rl.model.subsets import evenly, farthest_first
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Anchors, Value
from kgp_rl.value.value_steps import Project, StageInfo


class Bonus(NamedTuple):
    """Factors on the plan's beta, and on the length-scale of the GP on the states visited."""

    beta: float
    lengthscale: float


MACRO_STEPS = 5
"""A plan is as long as so many macro-steps, so that V resolves the places where plans can end."""
STAGES = 50
"""V looks at most so many macro-steps ahead, which bounds the cost of the pass."""
ANCHORS = 600
"""The most anchors. The projection costs their cube."""
MOST_MACRO_STEPS = 15_000
"""From all anchors with all actions, which bounds the memory where actions are many."""
FINEST = 0.05
"""The least distance between anchors, in spreads. Nearer ones add nothing."""
LENGTHSCALE = 3.0
"""Of V's kernel, in distances between anchors, so that each overlaps its neighbours."""
SHORTEST = 1.0
"""The least length-scale, in spreads. With less, V has gaps between the paths of anchors."""
RADIUS = 10.0
"""Of the ball, in norms of a constant as large as V's box. Sound values have stayed under 4."""
VISITS = 256
"""The most points of the GP on the states visited, which bounds the cost of the bonus."""
VISIT_RIDGE = 0.02
"""That GP's ridge. It is small, so that one visit takes most of the bonus away."""
USUAL_BONUS = Bonus(beta=0.3, lengthscale=0.5)
"""Once some step has gained, the bonus only adds a search near the data."""
SEARCHING_BONUS = Bonus(beta=30.0, lengthscale=1.5)
"""Until a goal shows, it must outweigh any step's cost, and keep growing far from the data."""
GAIN_DISCOUNT = 0.98
"""A gain counts so much a stage later, or a goal that pays at any time is put off for ever."""
ROUNDS = 2
"""How often the anchors are extended along the greedy policy, which leaves the data."""
GREEDY_PATHS = 40
"""The paths that are followed in each round, from states spread over the data."""
PATH_LENGTH = 15
"""Their macro-steps. Further on, the model's errors have added up."""


def learn_value(problem: Problem, visited: Array, horizon: int) -> LearnedValue:
    """The anchors cover the `visited` observations, and the paths of the greedy policy."""
    iteration = _ValueIteration(problem, visited, horizon)
    states = problem.encoding.state(visited)
    starts = states[evenly(len(states), GREEDY_PATHS)]
    value = iteration.solve(states)
    for _ in range(ROUNDS):
        states = np.vstack([states, iteration.greedy_paths(value, starts)])
        value = iteration.solve(states)
    return value


def bonus_of(problem: Problem) -> Bonus:
    """Rewards with a slope need no search. There a bonus would only lure plans away along any state
    that has no bound, where all is new for ever. A pessimistic policy's penalty stays.
    """
    if problem.bonus <= 0:
        return USUAL_BONUS
    if problem.plateau and not problem.terminations:
        return SEARCHING_BONUS
    return USUAL_BONUS if problem.sparse else USUAL_BONUS._replace(beta=0.0)


@dataclass
class _ModelSurrogate:
    """Q at the anchors. Its tensors start with (anchors, actions)."""

    rewards: Tensor
    alive: Tensor
    std: Tensor
    basis: Tensor
    """The value kernel between the states that the macro-steps reach and the anchors."""
    box: tuple[float, float] = 0.0, 0.0
    """The next V's range on the anchors."""

    def fit(self, value: Value, prior: Any, stage: int) -> Tensor:
        later = 0.0 if value.coefficients is None else self.basis @ value.coefficients.float()
        later = within(torch.as_tensor(later + value.offset), self.box)
        later = torch.minimum(later, GAIN_DISCOUNT * later)
        return bellman_target(self.rewards, later, alive=self.alive)

    def predict(self, query: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights, self.std


class _ValueIteration:
    def __init__(self, problem: Problem, visited: Array, horizon: int) -> None:
        self._problem = problem
        self._decisions = max(round(problem.depth / MACRO_STEPS), 1)
        self._stage_steps = self._decisions * problem.repeat
        self._stages = min(-(-horizon // self._stage_steps), STAGES)

        encoding = problem.encoding.paired
        in_pairs = problem.encoding.in_pairs(visited)
        self._centre = in_pairs.mean(0)
        self._scale = spread_of(in_pairs)
        self._scale[np.r_[encoding.sines, encoding.cosines]] = 0.5**0.5  # as over a whole turn

        bonus = bonus_of(problem)
        self._beta = float(bonus.beta * problem.bonus * self._decisions)
        if self._beta:
            inputs = self._inputs(visited)
            kernel = matern(bonus.lengthscale * encoding.size**0.75)
            self._visits = ExactPosterior(kernel, VISIT_RIDGE, inputs)
            self._visits.extend(inputs[_cover(inputs.numpy(), VISITS).rows])

    def solve(self, states: Array) -> LearnedValue:
        """One backward pass, on anchors that cover `states`."""
        inputs = self._inputs(self._problem.encoding.observation(states))
        affordable = MOST_MACRO_STEPS // len(coarse_controls(self._problem.normaliser))
        cover = _cover(inputs.numpy(), min(ANCHORS, affordable))
        lengthscale = max(LENGTHSCALE * cover.gap, SHORTEST)
        anchors = Anchors(AnchorSpan(matern(lengthscale), inputs[cover.rows]))
        stages = self._backward_pass(anchors, self._surrogate(anchors, states[cover.rows]))
        return LearnedValue(
            centre=self._centre,
            scale=self._scale,
            anchors=anchors.states.numpy(),
            lengthscale=float(lengthscale),
            coefficients=np.array([stage.value.coefficients.numpy() for stage in stages]),
            offsets=np.array([stage.value.offset for stage in stages]),
            boxes=np.array([_range(_on_anchors(stage)) for stage in stages]),
            stage_steps=self._stage_steps,
        )

    def greedy_paths(self, value: LearnedValue, states: Array) -> Array:
        """The states that the optimistic policy passes in the model, until it terminates."""
        passed = []
        for _ in range(min(PATH_LENGTH, self._stages)):
            steps = macro_step(self._problem, states, self._decisions)
            reached = self._problem.encoding.observation(steps.states.reshape(-1, states.shape[1]))
            later = value(
                self._problem.encoding.in_pairs(reached), self._stages * self._stage_steps
            )
            later += self._beta * self._std(reached).numpy()
            q = bellman_target(steps.rewards, later.reshape(len(states), -1), alive=steps.alive)
            best = np.arange(len(states)), q.argmax(1)
            states = steps.states[best]
            passed.append(states[steps.alive[best] > steps.alive.max() / 10])
        return np.vstack(passed)

    def _surrogate(self, anchors: Anchors, states: Array) -> _ModelSurrogate:
        steps = macro_step(self._problem, states, self._decisions)
        reached = self._problem.encoding.observation(steps.states.reshape(-1, states.shape[1]))
        alive = torch.from_numpy(steps.alive)
        return _ModelSurrogate(
            rewards=torch.from_numpy(steps.rewards),
            alive=alive,
            std=alive * self._std(reached).view_as(alive),
            basis=anchors.basis(self._inputs(reached)).float().view(*alive.shape, -1),
        )

    def _backward_pass(self, anchors: Anchors, surrogate: Any) -> list[Stage]:
        span = anchors.span
        stages = [
            Stage(surrogate, anchors, None, 0.0, self._beta, StageInfo(0, 0, 0, math.inf, span))
            for _ in range(self._stages)
        ]
        optimistic_rewards = surrogate.rewards + self._beta * surrogate.std
        solved = reversed(stages)

        def bound(stage: Stage, next_value: Value) -> None:
            """From the next stage's values: the box, the ball, and V's level far from anchors."""
            is_last = next_value.coefficients is None
            later = torch.zeros(1) if is_last else _on_anchors(next(solved))
            surrogate.box = _range(later)
            extremes = [optimistic_rewards + surrogate.alive * end for end in surrogate.box]
            info = stage.info
            info.floor, info.ceiling = _range(torch.stack(extremes))
            info.base = min(max(float(later.mean()), info.floor), info.ceiling)
            info.radius = RADIUS * (info.ceiling - info.floor) * span.norm_of_one

        backward_pass(stages, Project(), bound)
        return stages

    def _inputs(self, observations: Array) -> Tensor:
        in_pairs = self._problem.encoding.in_pairs(observations)
        return torch.from_numpy((in_pairs - self._centre) / self._scale)

    def _std(self, observations: Array) -> Tensor:
        """Only the bonus reads it, so without one it is left at 0."""
        inputs = self._inputs(observations)
        if not self._beta:
            return inputs.new_zeros(len(inputs))
        variance = self._visits.variance(self._visits.columns(inputs), inputs.new_ones(len(inputs)))
        std = variance.clamp(min=0).sqrt()
        if (stops := self._problem.stops) is not None:  # there is nothing to be seen beyond them
            std *= torch.from_numpy(are_between(stops, self._problem.encoding.state(observations)))
        return std


def within(values: Tensor, box: tuple[float, float]) -> Tensor:
    """V between the anchors is read within its range on them, as an interpolant overshoots."""
    return values.clamp(*box)


def _on_anchors(stage: Stage) -> Tensor:
    assert stage.function
    return stage.function.values + stage.info.base


def _range(values: Tensor) -> tuple[float, float]:
    return float(values.min()), float(values.max())


class _Cover(NamedTuple):
    rows: Indices
    gap: float
    """The distance from the last of them to the others."""


def _cover(x: Array, count: int) -> _Cover:
    """Up to `count` rows of `x`, each as far as can be from those before."""
    rows = [0]
    gap = 1.0
    for row, half_square in islice(farthest_first(x, 0), 1, max(count, 1)):
        if half_square < FINEST**2 / 2:
            break
        rows.append(row)
        gap = (2 * half_square) ** 0.5
    return _Cover(np.array(rows), gap)
