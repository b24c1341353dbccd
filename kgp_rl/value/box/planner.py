"""From the data so far to the stages of a backward pass over a box of actions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.task import DeclaredBounds
from kgp_rl.model.regression import Hyperparameters
from kgp_rl.model.subsets import diverse
from kgp_rl.model.trend import Trend
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.batch import Batch
from kgp_rl.value.box.anchors import RelativeSpan, value_covariance
from kgp_rl.value.box.candidates import Candidates, following_actions
from kgp_rl.value.box.kernel import NextStateKernel, default_logs, tuned_logs
from kgp_rl.value.box.outcomes import Outcomes, predict_outcomes
from kgp_rl.value.box.plan import BoxPlan
from kgp_rl.value.box.search import Effort, Search
from kgp_rl.value.box.step import fit_reward_trend, next_state_of, reward_of, tune_next_state
from kgp_rl.value.box.surrogate import BoxStage, BoxSurrogate
from kgp_rl.value.margin import has_free_action, optimism_margin
from kgp_rl.value.nodes import ZERO, Anchors, NextStates, Nodes, Value
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.setup import LOOKAHEAD
from kgp_rl.value.surrogates.base import Regression
from kgp_rl.value.value_steps import StageInfo

FIRST_PLAN = 100
"""With fewer steps the models are too rough, and the grid's optimism finds more."""
MOST_DECISIONS = 5000
"""A plan reads at most so many, spread evenly, which bounds its cost."""
MAX_POINTS = 300
"""The transitions in Q's GP, unless `max_points` is set. The model of the plant learns from all."""
RETUNE_GROWTH = 1.4
"""The hyperparameters are fitted again once the data have grown by this factor."""
ROUGH_SHARE = 0.4
"""A pass that only supplies targets to tune on has this share of the stages."""
ROUGH_SEARCH = Effort(rounds=2, candidates=4, finest=0.4)
"""That pass's search."""
PASS_SEARCH = Effort(rounds=4, candidates=4, finest=0.1)
"""A real pass's. It needs only the best value, which a roughly best action comes near."""
RADIUS = 0.5
"""The ball holds every V that is no rougher than noise of this share of its targets' size."""
BETA_UNIT = 5.0
"""A beta of so many spreads of the rewards adds one calibrated std, so the default adds a tenth.
That std is as large as the values' errors, where a grid's is only as large as one reward."""
CAUTION = 1.0
"""The calibrated stds that a frozen policy takes off Q. It cannot correct an error by a visit."""
PESSIMISM = 2.0
"""Those that a pessimistic one takes off."""
SEARCH_STREAM = 4
"""It sets the random numbers of a pass apart from the others that follow from the seed."""


class Learned(NamedTuple):
    """All that a plan takes over from those before it."""

    next_state: Hyperparameters
    trend: Trend
    logs: Tensor
    """Of the kernel's hyperparameters."""
    fitted_on: int
    """The number of decisions at the last fit of the hyperparameters."""


class Sample(NamedTuple):
    """What all passes on the same data share."""

    outcomes: Outcomes
    data: Batch
    """The transitions of Q's GP."""
    nodes: Tensor
    """Their distinct next states."""
    starts: Tensor
    """For each node, the action that its search starts from."""


class BoxPlanner(Planner):
    """It plans on the coarse grid while the agent searches for a reward, and then over the box.

    A search needs Q to be at its ceiling wherever the agent has not been, and to fall with each
    visit. The kernel on next states would instead carry what is known into those places.
    """

    learned: Learned | None = None
    """None until the first plan over the box."""

    def plan(self, data: Batch, episode: int) -> Plan:
        planned_on = self.take_in(data)
        if self.is_searching():
            return self.plan_on_grid(planned_on, episode)
        return self.plan_over_box(episode)

    def plan_over_box(self, episode: int) -> BoxPlan:
        data = self._decisions()
        before = self.learned
        learned = self._fit_models(data)
        sample = self._sample(data, learned)
        # A frozen policy has no later plan to mend it, if the kernel no longer suits the sample.
        if not before or learned.fitted_on > before.fitted_on or not self.setup.explores:
            for _ in range(1 if before else 2):  # the first targets come from a guessed kernel
                learned = learned._replace(logs=self._tuned_logs(sample, learned.logs, episode))
        self.learned = learned
        self.latest = self._pass(sample, learned.logs, self._box_depth, PASS_SEARCH, episode)
        return self.latest

    def plan_again(self, episode: int) -> BoxPlan:
        """The last plan, which follows from the data and from `learned`, and from nothing else."""
        assert self.learned
        sample = self._sample(self._decisions(), self.learned)
        return self._pass(sample, self.learned.logs, self._box_depth, PASS_SEARCH, episode)

    def is_searching(self) -> bool:
        """Whether the rewards say too little yet, or something far better may lie behind them.

        That includes a shorter way to a goal: a termination that beats carrying on.
        """
        if self.learned:
            return False
        setup = self.setup
        seen = self.bounds.seen
        data = self.data
        if data.size * self.repeat < FIRST_PLAN or seen.flat:
            return True
        if (data.rewards[data.alive <= 0] > self.depth * seen.best_step).any():
            return True
        if not seen.terminated and has_free_action(data, seen, setup):
            return True  # no finer action could earn more, so only a search can gain
        if not setup.explores:
            return False
        if setup.has_margin:
            return self.margin.reward > 0
        declared = setup.task.bounds
        if declared.max_reward is not None or declared.max_value is not None:
            promised = self.bounds.ceiling(self.depth) / self.bounds.discounted_count(self.depth)
            if promised > seen.best_step + seen.scale:
                return True
        return setup.config.probe and optimism_margin(data, seen, setup, self.depth).reward > 0

    def for_deployment(self, *, pessimistic: bool) -> Any:
        planner: Any = super().for_deployment(pessimistic=pessimistic)
        planner.learned = self.learned
        return planner

    @property
    def _box_depth(self) -> int:
        """`depth` grows as a repeat is dropped, but this sharp a GP's errors add up over stages."""
        is_set = self.setup.config.lookahead != "auto"
        return self.depth if is_set else min(self.depth, LOOKAHEAD)

    def _decisions(self) -> Batch:
        return self.setup.rows_of_stage(self.data, 0).thinned(MOST_DECISIONS)

    def _fit_models(self, data: Batch) -> Learned:
        before = self.learned
        trend = fit_reward_trend(data, before.trend if before else None)
        if before and self.data.size <= RETUNE_GROWTH * before.fitted_on:
            return before._replace(trend=trend)
        next_state = tune_next_state(data, before.next_state if before else None)
        logs = before.logs if before else default_logs(data.rewards, self.setup.state_dim)
        return Learned(next_state, trend, logs, self.data.size)

    @torch.inference_mode()
    def _sample(self, data: Batch, learned: Learned) -> Sample:
        setup = self.setup
        next_state = next_state_of(learned.next_state, data, setup.task.observations)
        outcomes = predict_outcomes(next_state, reward_of(learned.trend, data), data)
        # The transitions are picked by their inputs alone, so that noise does not bias them.
        predicted = (next_state(data.inputs) - outcomes.rest_state) / outcomes.spread
        kept = diverse(predicted.numpy(force=True), setup.config.max_points or MAX_POINTS)
        starts = following_actions(data)[kept]
        data = data.rows(kept)
        data = data._replace(rewards=data.rewards - self.step_penalty)
        _, first = np.unique(data.next_states.numpy(force=True), axis=0, return_index=True)
        rows = np.sort(first)
        return Sample(outcomes, data, data.next_states[rows], starts[rows])

    def _tuned_logs(self, sample: Sample, logs: Tensor, episode: int) -> Tensor:
        depth = min(max(int(ROUGH_SHARE * self._box_depth), 2), self._box_depth)
        rough = self._pass(sample, logs, depth, ROUGH_SEARCH, episode)
        centred, _, _ = rough.surrogate.centred(rough.stages[1].value if depth > 1 else ZERO)
        reader = rough.surrogate.reader
        return tuned_logs(reader.kernel, reader.points, centred)

    @torch.inference_mode()
    def _pass(
        self, sample: Sample, logs: Tensor, depth: int, effort: Effort, episode: int
    ) -> BoxPlan:
        """Set up the last `depth` stages, and run the backward pass."""
        setup = self.setup
        outcomes = sample.outcomes
        data = sample.data
        kernel = NextStateKernel(logs, self.kernels.product)
        nodes = self._nodes(sample.nodes, outcomes, kernel)
        surrogate: Any = BoxSurrogate(outcomes, kernel, data, nodes, self._beta_unit)
        gain = float(surrogate.information_gain())
        regression = Regression(surrogate, nodes, None, data.size, gain)
        stages = [self._box_stage(h, regression, episode) for h in range(self.depth)[-depth:]]

        rng = np.random.default_rng([setup.task.seed, SEARCH_STREAM, self.data.size])
        search = Search.draw(*setup.action_bounds, effort, rng, len(sample.nodes))
        candidates = Candidates(search, sample.starts, sample.nodes / outcomes.spread, depth)

        def adapt(stage: Stage, next_value: Value) -> None:
            candidates.set_query(stage)
            if setup.on_anchors and not stage.info.radius:
                targets = surrogate.targets(next_value)
                noise_norm = float(((targets.max() - targets) / surrogate.sizes).norm())
                stage.info.radius = RADIUS * noise_norm or self.bounds.seen.scale

        backward_pass(stages, setup.value_step, adapt)
        for stage in stages:
            stage.query = None  # they are large, and only the pass reads them
        fine = Search.draw(*setup.action_bounds, Effort.for_policy(setup.task.actions.size), rng)
        return BoxPlan(stages, setup.value_step, self.decisions, False, surrogate, fine)

    @property
    def _beta_unit(self) -> float:
        return BETA_UNIT * self.bounds.seen.scale

    def _nodes(self, states: Tensor, outcomes: Outcomes, kernel: NextStateKernel) -> Nodes:
        if self.setup.on_anchors:
            solver = self.setup.config.projection.solver
            return Anchors(RelativeSpan(value_covariance(outcomes, kernel), states, solver))
        table = NextStates(states)
        table.distinct.add(states)
        return table

    def _box_stage(self, h: int, regression: Regression, episode: int) -> Stage:
        """Stage `h`'s problem. Its prior mean and its usual radius wait for its targets."""
        left = self.depth - h
        surrogate: Any = regression.surrogate
        if self.setup.explores:
            ridge = float(surrogate.reader.kernel.ridge)
            beta = self.beta(replace(self.beta_context(h, regression, episode), ridge=ridge))
        else:
            beta = -(PESSIMISM if self.setup.bonus_sign else CAUTION) * self._beta_unit
        floor, ceiling = self.value_box(left)
        radius = self._fixed_radius() or 0.0
        # The ball is centred on what has been earned. A hoped-for ceiling could lie far outside it.
        earned = replace(self.bounds, declared=DeclaredBounds(), margin=0.0).ceiling(left)
        base = min(max(earned, floor), ceiling)
        info = StageInfo(floor, ceiling, base, radius, regression.nodes.span)
        return BoxStage(surrogate, regression.nodes, None, prior=0.0, beta=beta, info=info)
