"""From the data so far to the stages of a backward pass."""

import copy
import dataclasses
import math
from functools import partial

import torch

from kgp_rl.gp.betas import BetaContext, evaluate
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.value import constants, deployment, tuning
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import Seen, ValueBounds
from kgp_rl.value.masks import Masks
from kgp_rl.value.nodes import ZERO, Nodes
from kgp_rl.value.optimism import Hope, hope
from kgp_rl.value.paths import Paths
from kgp_rl.value.plan import Plan
from kgp_rl.value.regressions import Regressions
from kgp_rl.value.rewards import KnownReward, Reward, RewardBand
from kgp_rl.value.scales import Kernels, Scales, follows_data
from kgp_rl.value.setup import Setup
from kgp_rl.value.stage_data import Fitted
from kgp_rl.value.stationarity import StageCheck
from kgp_rl.value.value_steps import StageInfo


class Planner:
    """Keeps what successive backward passes share, for decisions of `repeat` raw steps.

    `optimism` multiplies the bonus: 1 to explore, 0 to exploit and -1 to stay near the data.
    """

    def __init__(self, setup: Setup, repeat: int, empty: Batch, optimism: int = 1) -> None:
        self.setup = setup
        self.repeat = repeat
        self._optimism = optimism
        self.decisions = setup.decisions(repeat)
        self.depth = setup.depth(repeat)
        self.regressions = Regressions(setup, self.depth, empty)
        self.data = empty
        self.scales = Scales(setup)
        self.stage_check = StageCheck()
        self.relabel = setup.deployed
        """Whether a known reward may differ from the rewards in the data."""
        self.latest: Plan | None = None
        self._empty = empty
        self._learned = tuning.what_to_learn(setup)
        self._rescale()
        function = setup.reward_fn
        steps = range(self.depth)
        self.known_rewards = [KnownReward(function, setup.grid, h) for h in steps if function]
        self.estimate_bounds()

    def plan(self, data: Batch, episode: int) -> Plan:
        """Run a backward pass on `data`, which extends the data of the call before."""
        setup = self.setup
        config = self.setup.config
        seen = self.data.size
        self.data = data
        new = data.rows(slice(seen, None))
        scaled = follows_data(setup, setup.kernel) or follows_data(setup, setup.value_kernel)
        if (scaled or self._learned.lengths) and self.scales.cover(new):
            self._rescale()
        self.estimate_bounds()
        if new.size and self._optimism > 0 and config.pooled and not setup.task.endless:
            self.stage_check.update(data, self.kernels.product)
        if any(self._learned) and tuning.is_due(self.scales, data.size):
            if self.latest is None or 4 * seen < data.size:
                self.latest = self._rough_plan(episode)
            rows = setup.regressed(data)
            tuning.tune(setup, self.scales, self.kernels, self.latest, rows, self.hope.stretch)
            if self._learned.lengths or self._learned.ridge or not setup.deployed:
                self._rescale()
        self.latest = self._solve(self.regressions, data, episode)
        return self.latest

    def for_deployment(self, *, pessimistic: bool) -> "Planner":
        """A planner at the same scales that does not explore."""
        setup = deployment.deployed_setup(self.setup, pessimistic=pessimistic)
        planner = Planner(setup, self.repeat, self._empty, -int(pessimistic))
        planner.scales = copy.copy(self.scales)
        if setup.config.projection.radius is None:
            planner.scales.radius_factor *= constants.POLICY_RADIUS_FACTOR
        planner._rescale()
        return planner

    def equip(self, stages: list[Stage], regressions: Regressions, data: Batch) -> None:
        """Give the stages their masks and their paths, which follow from the data and the seed."""
        setup = self.setup
        sampled = self.setup.config.exploration == "sample" and self._optimism > 0
        masks = paths = None
        for h, stage in enumerate(stages if sampled or setup.task.masked else ()):
            if not (h and setup.config.pooled):
                if setup.task.masked:  # a stage's V is needed where the stage before it led
                    rows = regressions.rows_of(data, max(h - 1, 0))
                    masks = Masks(rows, self.kernels.product.state)
                if sampled:
                    seed = [setup.task.seed, 3, data.size, h]
                    paths = Paths(stage.surrogate, self.kernels, setup.grid, seed)
            stage.masks = masks
            stage.paths = paths

    def estimate_bounds(self) -> None:
        """Set `bounds` and `hope` from the data, and from nothing else."""
        setup = self.setup
        config = self.setup.config
        task = self.setup.task
        data = self.data
        if self.relabel and self.known_rewards:
            data = deployment.labelled(data, self.known_rewards)
        seen = Seen.of(data, self.depth if task.endless else self.decisions)
        estimated = task.bounds.max_value is None and task.bounds.max_reward is None
        hopes = config.probe and config.prior_mean == "ceiling" and self._optimism > 0
        self.hope = hope(data, seen, setup, self.depth) if hopes and estimated else Hope()
        self.bounds = ValueBounds(
            task.bounds,
            seen,
            self.repeat,
            task.discount,
            around_zero=config.prior_mean == "zero",
            margin=self.hope.margin,
        )

    def _rescale(self) -> None:
        self.kernels = Kernels(self.setup, self.scales.placements(self.setup))

    def _rough_plan(self, episode: int) -> Plan:
        """A plan whose targets the hyperparameters are fitted to. A sample of a log will do."""
        if self.data.size <= constants.ROUGH_PLAN_SAMPLE:
            return self._solve(self.regressions, self.data, episode)
        sample = self.data.rows(thin(torch.arange(self.data.size), constants.ROUGH_PLAN_SAMPLE))
        return self._solve(Regressions(self.setup, self.depth, self._empty), sample, episode)

    @torch.inference_mode()
    def _solve(self, regressions: Regressions, data: Batch, episode: int) -> Plan:
        setup = self.setup
        config = self.setup.config
        stages = []
        share = config.impatience / self.depth
        penalty = self.bounds.step_penalty(share) if setup.stationary else 0.0
        for h, own in enumerate(regressions.update(data, self.kernels, self.scales.ridge)):
            context = self._context(own, h, episode)
            prior, info = self._levels(h, own.nodes, penalty)
            beta = self._beta(context)
            reward = self._reward(own, context)
            stages.append(
                Stage(own.surrogate, own.nodes, own.query, prior, beta, info, reward, penalty)
            )
        self.equip(stages, regressions, data)
        adapt = None
        if config.prior_mean == "data":
            rows_of = partial(regressions.rows_of, setup.regressed(data))
            adapt = deployment.prior_from_data(stages, rows_of, self._optimism)
        backward_pass(stages, setup.value_step, adapt)

        # Before any state has been seen there are no length-scales to refresh with.
        scaled = data.size > 0 or not follows_data(setup, setup.kernel)
        refresh = config.refresh and config.pooled and scaled and stages[0].surrogate.refreshes
        return Plan(stages, setup.value_step, self.decisions, refresh=refresh)

    def _levels(self, h: int, nodes: Nodes, step_penalty: float) -> tuple[float, StageInfo]:
        """The prior mean of the regression, and the box and the ball of V."""
        config = self.setup.config
        bounds = self.bounds
        left = self.depth - h
        radius = 0.0
        floor = bounds.floor(left)
        ceiling = bounds.ceiling(left)
        prior = base = {"ceiling": ceiling, "floor": floor}.get(config.prior_mean, 0.0)
        if config.reward == "known" and config.prior_mean in ("ceiling", "floor"):
            prior = bounds.discount * getattr(bounds, config.prior_mean)(left - 1)
        floor -= bounds.worth(left) * step_penalty
        if nodes.span is not None:
            radius = self._fixed_radius() or (
                (ceiling - floor) * nodes.span.norm_of_one * self.scales.radius_factor
            )
        return prior, StageInfo(floor, ceiling, base, radius, nodes.span, nodes.weights)

    def _fixed_radius(self) -> float | None:
        options = self.setup.config.projection
        total = self.setup.task.planned_episodes
        if options.radius is None:
            return None
        growth = math.sqrt(max(math.log(total), 1.0)) if options.grow_radius and total else 1.0
        return options.radius * growth * self.scales.radius_factor

    def _context(self, own: Fitted, h: int, episode: int) -> BetaContext:
        return BetaContext(
            stage=h,
            horizon=self.depth if self.setup.task.endless else self.decisions,
            episode=episode,
            planned_episodes=self.setup.task.planned_episodes,
            samples=own.samples,
            information_gain=own.information_gain,
            ridge=self.scales.ridge,
            radius=self._fixed_radius(),
            anchors=max(own.nodes.states.shape[0], 1),
            dimension=self.data.inputs.shape[1],
            reward_scale=self.bounds.seen.scale,
            regressions=2 if own.reward_surrogate else 1,
        )

    def _beta(self, context: BetaContext) -> float:
        """The factor on the std, which is [Y]'s beta / sqrt(ridge) in its textbook form."""
        setup = self.setup
        if not (self._optimism and setup.parts.bonus):
            return 0.0
        beta = evaluate(setup.beta, context)
        if setup.config.textbook and not setup.on_anchors:
            beta /= math.sqrt(context.ridge)
        return self._optimism * beta

    def _reward(self, own: Fitted, context: BetaContext) -> Reward | None:
        if self.known_rewards:
            return self.known_rewards[context.stage]
        if own.reward_surrogate is None:
            return None
        context = dataclasses.replace(
            context,
            information_gain=float(own.reward_surrogate.information_gain()),
            ridge=self.setup.config.reward_ridge or context.ridge,
            for_rewards=True,
        )
        weights = own.reward_surrogate.fit(ZERO, 0.0, 0)
        return RewardBand(own.reward_surrogate, self._beta(context), weights)
