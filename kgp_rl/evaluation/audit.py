"""`diagnostics=true`: an agent's plan, held against the oracle."""

from typing import Any

import numpy as np
import torch

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.evaluation import diagnostics
from kgp_rl.evaluation.oracle import Oracle, backup
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.projection.span import AnchorSpan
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


class Audit:
    """Measures on at most 200 of the oracle's states, spread evenly."""

    def __init__(self, agent: Agent, oracle: Oracle | None) -> None:
        if oracle is None:
            raise InputError(
                "diagnostics=true needs an oracle, so a horizon and an environment with a model."
            )
        if not isinstance(learner := agent.learner, ValueLearner):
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
        self._audited: tuple[Plan, dict[str, float]] | None = None
        self._balls: tuple[Any, dict[str, float]] | None = None

    def measure(self, rows: Array, earlier_bound: float = 0.0) -> dict[str, float]:
        """For the plan that has just played the episode `rows`."""
        plan = self._learner.plan
        columns = self._columns
        if self._audited is None or self._audited[0] is not plan:
            self._audited = plan, self._band(plan) | self._ball(plan)
        states = self._learner.setup.tensor(rows[:, columns.state])
        bound = 0.0
        for h, action in enumerate(rows[:, columns.action][:, 0] - columns.actions.low[0]):
            bound += (
                2
                * self._oracle.discount**h
                * self._centre_and_width(plan, states[h : h + 1], h)[1][0, int(action)]
            )
        return self._audited[1] | {
            "bonus_bound": float(bound),
            "cumulative_bonus_bound": earlier_bound + float(bound),
        }

    def _centre_and_width(self, plan: Plan, states: Any, h: int) -> tuple[Array, Array]:
        """The band around r + P V_h+1."""
        stage = plan.stages[h]
        (q, _, std) = plan.predict(states, h)
        width = stage.beta * std
        if isinstance(stage.reward, RewardBand):
            width = width + stage.reward.beta * stage.reward.predict(states)[1]
        return (q + stage.step_penalty - width).numpy(force=True), width.numpy(force=True)

    def _band(self, plan: Plan) -> dict[str, float]:
        model = self._oracle.model
        values = plan.values(self._learner.setup.tensor(model.states)).numpy(force=True)
        covered = [
            diagnostics.coverage(
                backup(model.step(self._points, h), self._oracle.discount * values[h + 1]),
                *self._centre_and_width(plan, self._states, h),
                self._range,
            )
            for h in range(len(plan.stages))
        ]
        failures = diagnostics.optimism_failures(
            values[:-1, self._index], self._optimal, self._range
        )
        return {"coverage": float(np.mean(covered)), "optimism_failures": failures}

    def _ball(self, plan: Plan) -> dict[str, float]:
        """The ball holds V less its base, so the same is taken from V*."""
        infos = [stage.info for stage in plan.stages]
        kernels = self._learner.planner.kernels
        if not plan.on_anchors or not any(info.span for info in infos):
            return {}
        key = (kernels, [(info.base, info.radius) for info in infos])
        if self._balls is None or self._balls[0] != key:
            span = AnchorSpan(kernels.value_covariance, self._states)
            optimal = self._optimal - np.array([[info.base] for info in infos])
            radii = [float(info.radius) for info in infos]
            self._balls = (
                key,
                {
                    "epsilon_b": diagnostics.epsilon_b(optimal, radii, span.smallest_radius),
                    "radius_for_optimal": diagnostics.radius_for(
                        optimal, span.smallest_radius, self._range
                    ),
                },
            )
        return self._balls[1]
