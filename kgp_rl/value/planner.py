"""From the data so far to the stages of a backward pass."""

import copy
import dataclasses
import math
from functools import partial

import torch

from kgp_rl.gp.betas import BetaContext, evaluate
from kgp_rl.value import deployment, tuning
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import RewardSummary, ValueBounds
from kgp_rl.value.margin import Margin, optimism_margin
from kgp_rl.value.masks import Masks
from kgp_rl.value.nodes import ZERO, Nodes
from kgp_rl.value.paths import Paths
from kgp_rl.value.plan import Plan
from kgp_rl.value.regressions import Regressions
from kgp_rl.value.rewards import KnownReward, Reward, RewardBand, with_known_rewards
from kgp_rl.value.scales import Kernels, Scales
from kgp_rl.value.setup import Setup
from kgp_rl.value.stationarity import FIRST_CHECK, check_pooling
from kgp_rl.value.surrogates.base import Regression
from kgp_rl.value.value_steps import StageInfo

STALE_GROWTH = 4
"""Once the data have grown by this factor, the last plan's targets are too old to tune on."""
ROUGH_PLAN_SAMPLE = 20_000
"""A plan that only supplies targets to tune on uses at most so many decisions of a large log."""
PATH_STREAM = 3
"""It sets the random numbers of the paths apart from the others that follow from the seed."""


class Planner:
    """Keeps what successive backward passes share, for decisions of `repeat` raw steps.

    `empty` is a batch without rows, which gives the shapes of the data.
    """

    def __init__(self, setup: Setup, repeat: int, empty: Batch) -> None:
        self.setup = setup
        self.repeat = repeat
        self.decisions = setup.task.decisions(repeat)
        self.depth = setup.depth(repeat)
        self.data = empty
        self.latest: Plan | None = None
        self.regressions = Regressions(setup, self.depth)
        self.scales = Scales(setup)
        self.pooling_check_due: float = FIRST_CHECK
        self.known_rewards: list[KnownReward] = []
        """With a `reward_fn`, one for each stage."""
        if setup.reward_fn:
            self.known_rewards = [
                KnownReward(setup.reward_fn, setup.grid, h) for h in range(self.depth)
            ]
        self.relabel = not setup.explores
        """Whether a known reward may differ from the rewards in the data."""
        self._learned = tuning.what_to_learn(setup)
        self._rebuild_kernels()
        self.estimate_bounds()

    def plan(self, data: Batch, episode: int) -> Plan:
        """Run a backward pass on `data`, which extends the data of the call before.

        All before `_solve` sets what the papers take as given: the kernel's hyperparameters, the
        ridge, the radius and the range of the values.
        """
        return self.plan_on_grid(self.take_in(data), episode)

    def take_in(self, data: Batch) -> int:
        """Update the ranges of the states and the values. Return the size of the earlier data."""
        setup = self.setup
        old_size = self.data.size
        new = data.rows(slice(old_size, None))
        self.data = data
        needs_ranges = self._learned.lengths or any(map(setup.scales_with_data, setup.kernels))
        if needs_ranges and self.scales.cover(new):
            self._rebuild_kernels()
        self.estimate_bounds()
        pools_episodes = setup.explores and setup.config.pooled and not setup.task.endless
        if pools_episodes and new.size and data.size >= self.pooling_check_due:
            self.pooling_check_due = check_pooling(data, self.kernels.product)
        return old_size

    def plan_on_grid(self, planned_on: int, episode: int) -> Plan:
        """The last plan was made on `planned_on` decisions."""
        if any(self._learned) and tuning.is_due(self.scales, self.data.size):
            self._tune(planned_on, episode)
        self.latest = self._solve(self.regressions, self.data, episode)
        return self.latest

    def for_deployment(self, *, pessimistic: bool) -> "Planner":
        """A planner at the same scales that does not explore."""
        setup = deployment.deployed_setup(self.setup, pessimistic=pessimistic)
        planner = type(self)(setup, self.repeat, self.data.empty())
        planner.scales = copy.copy(self.scales)
        if setup.config.projection.radius is None:
            planner.scales.radius_factor *= deployment.RADIUS_FACTOR
        planner._rebuild_kernels()
        return planner

    def estimate_bounds(self) -> None:
        """Set `bounds`, with its optimism margin, from the data and from nothing else."""
        setup = self.setup
        data = self.data
        if self.relabel and self.known_rewards:
            data = with_known_rewards(data, self.known_rewards)
        seen = RewardSummary(data, self._episode_length)
        self.margin = Margin()
        if setup.has_margin:
            self.margin = optimism_margin(data, seen, setup, self.depth)
        self.bounds = ValueBounds(
            setup.task.bounds,
            seen,
            self.repeat,
            setup.task.discount,
            around_zero=setup.config.prior_mean == "zero",
            margin=self.margin.reward,
        )

    def add_masks_and_paths(self, stages: list[Stage], data: Batch) -> None:
        """They follow from the data and the seed. Pooled stages share those of the first stage."""
        setup = self.setup
        sampled = setup.config.exploration == "sample" and setup.explores
        if not (sampled or setup.task.masked):
            return
        for h, stage in enumerate(stages):
            if h > 0 and setup.config.pooled:
                stage.masks = stages[0].masks
                stage.paths = stages[0].paths
                continue
            if setup.task.masked:  # a stage's V is needed where the stage before it led
                rows = setup.rows_of_stage(data, max(h - 1, 0))
                stage.masks = Masks(rows, self.kernels.product.state)
            if sampled:
                seed = [setup.task.seed, PATH_STREAM, data.size, h]
                stage.paths = Paths(stage.surrogate, self.kernels, setup.grid, seed)

    @torch.inference_mode()
    def _solve(self, regressions: Regressions, data: Batch, episode: int) -> Plan:
        """Set up the stages on `data`, and run the backward pass."""
        setup = self.setup
        config = setup.config
        updated = regressions.update(data, self.kernels, self.scales.ridge)
        stages = [self._stage(h, one, episode) for h, one in enumerate(updated)]
        self.add_masks_and_paths(stages, data)
        adapt = None
        if config.prior_mean == "data":
            rows_of = partial(setup.rows_of_stage, setup.regressed(data))
            adapt = deployment.prior_from_data(stages, rows_of, pessimistic=setup.bonus_sign < 0)
        backward_pass(stages, setup.value_step, adapt)

        # Before any state has been seen there are no length-scales to refresh with.
        has_scales = data.size > 0 or not setup.scales_with_data(setup.kernel)
        refresh = config.refresh and config.pooled and has_scales and stages[0].surrogate.refreshes
        return Plan(stages, setup.value_step, self.decisions, refresh=refresh)

    @property
    def step_penalty(self) -> float:
        if not self.setup.stationary:
            return 0.0
        return self.bounds.step_penalty(self.setup.config.impatience / self.depth)

    def beta_context(self, h: int, regression: Regression, episode: int) -> BetaContext:
        return BetaContext(
            stage=h,
            horizon=self._episode_length,
            episode=episode,
            planned_episodes=self.setup.task.planned_episodes,
            samples=regression.samples,
            information_gain=regression.information_gain,
            ridge=self.scales.ridge,
            radius=self._fixed_radius(),
            anchors=max(regression.nodes.states.shape[0], 1),
            dimension=self.data.inputs.shape[1],
            reward_scale=self.bounds.seen.scale,
            regressions=2 if regression.reward_surrogate else 1,
        )

    def _stage(self, h: int, regression: Regression, episode: int) -> Stage:
        """Stage `h`'s problem: its regression, prior mean, beta, box and ball."""
        left = self.depth - h
        context = self.beta_context(h, regression, episode)
        info = self._box_and_ball(left, regression.nodes, self._prior_value(left))
        prior = info.base
        if self.known_rewards:  # the targets hold only the next stage's V
            prior = self.bounds.discount * self._prior_value(left - 1)
        return Stage(
            regression.surrogate,
            regression.nodes,
            regression.query,
            prior=prior,
            beta=self.beta(context),
            info=info,
            reward=self._reward(regression, context),
            step_penalty=self.step_penalty,
        )

    def _prior_value(self, left: int) -> float:
        """The value of an unvisited state with `left` decisions to go."""
        choice = self.setup.config.prior_mean
        if choice == "ceiling":
            return self.bounds.ceiling(left)
        if choice == "floor":
            return self.bounds.floor(left)
        return 0.0

    def value_box(self, left: int) -> tuple[float, float]:
        """The least and the most that V may be, with `left` decisions to go."""
        bounds = self.bounds
        floor = bounds.floor(left) - bounds.discounted_count(left) * self.step_penalty
        return floor, bounds.ceiling(left)

    def _box_and_ball(self, left: int, nodes: Nodes, base: float) -> StageInfo:
        floor, ceiling = self.value_box(left)
        radius = 0.0
        if nodes.span is not None:
            radius = self._fixed_radius() or (
                (ceiling - floor) * nodes.span.norm_of_one * self.scales.radius_factor
            )
        return StageInfo(floor, ceiling, base, radius, nodes.span, nodes.weights)

    def _fixed_radius(self) -> float | None:
        """The user's radius B, if any. With `grow_radius` it is B sqrt(log T), [P] section 6."""
        options = self.setup.config.projection
        if options.radius is None:
            return None
        episodes = self.setup.task.planned_episodes or 1
        growth = math.sqrt(max(math.log(episodes), 1.0)) if options.grow_radius else 1.0
        return options.radius * growth * self.scales.radius_factor

    def beta(self, context: BetaContext) -> float:
        """The factor on the bonus, which is [Y]'s beta / sqrt(ridge) in its textbook form."""
        setup = self.setup
        if setup.bonus_sign == 0 or not setup.parts.bonus:
            return 0.0
        beta = evaluate(setup.beta, context)
        if setup.config.textbook and not setup.on_anchors:
            beta /= math.sqrt(context.ridge)
        return setup.bonus_sign * beta

    def _reward(self, regression: Regression, context: BetaContext) -> Reward | None:
        """The reward that a stage's targets leave out, if they do."""
        if self.known_rewards:
            return self.known_rewards[context.stage]
        surrogate = regression.reward_surrogate
        if surrogate is None:
            return None
        context = dataclasses.replace(
            context,
            information_gain=float(surrogate.information_gain()),
            ridge=self.setup.config.reward_ridge or context.ridge,
            for_rewards=True,
        )
        return RewardBand(surrogate, self.beta(context), surrogate.fit(ZERO, 0.0, 0))

    def _tune(self, planned_on: int, episode: int) -> None:
        """Fit the hyperparameters to the targets of the last plan, made on so many decisions."""
        setup = self.setup
        if self.latest is None or self.data.size > STALE_GROWTH * planned_on:
            self.latest = self._rough_plan(episode)
        rows = setup.regressed(self.data)
        tuning.tune(setup, self.scales, self.kernels, self.latest, rows, self.margin.max_stretch)
        if self._learned.lengths or self._learned.ridge or setup.explores:
            self._rebuild_kernels()

    def _rough_plan(self, episode: int) -> Plan:
        """A plan whose targets the hyperparameters are fitted to. A sample of a log will do."""
        if self.data.size <= ROUGH_PLAN_SAMPLE:
            return self._solve(self.regressions, self.data, episode)
        sample = self.data.thinned(ROUGH_PLAN_SAMPLE)
        return self._solve(Regressions(self.setup, self.depth), sample, episode)

    def _rebuild_kernels(self) -> None:
        """New kernels make every regression start again from its data."""
        placements = [self.scales.placement(self.setup, kernel) for kernel in self.setup.kernels]
        self.kernels = Kernels(self.setup, placements)

    @property
    def _episode_length(self) -> int:
        """In decisions. In a task without a horizon, the lookahead stands for it."""
        return self.depth if self.setup.task.endless else self.decisions
