"""`diagnostics=true`: checks of an agent's plan against the oracle, for the theory's claims."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.evaluation import diagnostics
from kgp_rl.evaluation.oracle import Oracle, backup
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value.backward import bonus
from kgp_rl.value.learner import ValueLearner
from kgp_rl.value.plan import Plan
from kgp_rl.value.rewards import RewardBand

COLUMNS = (
    "coverage",
    "optimism_failures",
    "epsilon_b",
    "radius_for_optimal",
    "bonus_bound",
    "cumulative_bonus_bound",
)
MAX_STATES = 200
"""The checks use this many of the oracle's states, spread evenly, which keeps them quick."""


class Audit:
    """Computes the `COLUMNS` after each episode. `diagnostics.py` defines most of them."""

    def __init__(self, agent: Agent, oracle: Oracle | None) -> None:
        if oracle is None:
            raise InputError(
                "diagnostics=true needs an oracle, so a horizon and an environment with a model."
            )
        learner = agent.learner
        if not isinstance(learner, ValueLearner):
            raise InputError(
                "diagnostics=true needs an agent that plans values, such as kovi_proj."
            )
        if agent.history:
            raise InputError(
                "diagnostics=true compares with the oracle's states: leave out history."
            )
        if len(learner.plan.stages) != oracle.horizon:
            raise InputError("diagnostics=true needs agent.repeat=1 and agent.lookahead=null.")
        self._learner = learner
        self._columns = agent.columns
        self._oracle = oracle
        self._index = thin(torch.arange(len(oracle.model.states)), MAX_STATES).numpy()
        self._points = oracle.model.states[self._index]
        self._states = learner.setup.tensor(self._points)
        self._optimal = oracle.values[:-1, self._index]
        self._range = float(np.ptp(oracle.values))
        # The results are kept for as long as the plan, or the balls, stay the same.
        self._plan: Plan | None = None
        self._plan_results: dict[str, float] = {}
        self._balls: Any = None
        self._ball_results: dict[str, float] = {}

    def measure(self, rows: Array, earlier_bound: float = 0.0) -> dict[str, float]:
        """The columns for the plan that has just played the episode `rows`."""
        plan = self._learner.plan
        if plan is not self._plan:
            self._plan_results = self._check_band(plan) | self._check_balls(plan)
            self._plan = plan
        bound = self._bonus_bound(plan, rows)
        bounds = {"bonus_bound": bound, "cumulative_bonus_bound": earlier_bound + bound}
        return self._plan_results | bounds

    def _bonus_bound(self, plan: Plan, rows: Array) -> float:
        """Twice the discounted sum of the bonuses along the episode, which bounds its regret."""
        columns = self._columns
        states = self._learner.setup.tensor(rows[:, columns.state])
        actions = rows[:, columns.action][:, 0] - columns.actions.low[0]
        bound = 0.0
        for h, action in enumerate(actions):
            _, bonuses = self._centre_and_width(plan, states[h : h + 1], h)
            bound += 2 * self._oracle.discount**h * bonuses[0, int(action)]
        return float(bound)

    def _centre_and_width(self, plan: Plan, states: Tensor, h: int) -> tuple[Array, Array]:
        """The confidence band for r + P V_h+1: its centre and its half-width, each (n, A)."""
        stage = plan.stages[h]
        q, _, std = plan.predict(states, h)
        width = stage.beta * bonus(states, std)
        if isinstance(stage.reward, RewardBand):
            width = width + stage.reward.beta * stage.reward.predict(states)[1]
        return (q + stage.step_penalty - width).numpy(force=True), width.numpy(force=True)

    def _check_band(self, plan: Plan) -> dict[str, float]:
        """Whether the band holds the true r + P V_h+1, and whether V is at least V*."""
        model = self._oracle.model
        values = plan.values(self._learner.setup.tensor(model.states)).numpy(force=True)
        covered = []
        for h in range(len(plan.stages)):
            truth = backup(model.step(self._points, h), self._oracle.discount * values[h + 1])
            centre, width = self._centre_and_width(plan, self._states, h)
            covered.append(diagnostics.coverage(truth, centre, width, self._range))
        failures = diagnostics.optimism_failures(
            values[:-1, self._index], self._optimal, self._range
        )
        return {"coverage": float(np.mean(covered)), "optimism_failures": failures}

    def _check_balls(self, plan: Plan) -> dict[str, float]:
        """How well each stage's ball holds V*. It holds V less a base, so V* loses that too."""
        infos = [stage.info for stage in plan.stages]
        kernels = self._learner.planner.kernels
        if not any(info.span for info in infos):
            return {}
        balls = (kernels, [(info.base, info.radius) for info in infos])
        if balls != self._balls:
            smallest = AnchorSpan(kernels.value_covariance, self._states).smallest_radius
            optimal = self._optimal - np.array([[info.base] for info in infos])
            radii = [float(info.radius) for info in infos]
            self._ball_results = {
                "epsilon_b": diagnostics.epsilon_b(optimal, radii, smallest),
                "radius_for_optimal": diagnostics.radius_for(optimal, smallest, self._range),
            }
            self._balls = balls
        return self._ball_results
