"""From the data so far to the stages of a backward pass."""

import copy
import dataclasses
import math
from functools import partial

import torch

from kgp_rl.errors import InputError
from kgp_rl.planning import deployment, tuning
from kgp_rl.planning.backward import Stage, backward_pass
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.betas import BetaContext
from kgp_rl.planning.bounds import Probe, ValueBounds
from kgp_rl.planning.nodes import Anchors, Nodes, grid_anchors
from kgp_rl.planning.plan import Plan
from kgp_rl.planning.pool import Fitted
from kgp_rl.planning.rewards import KnownReward, Reward, RewardBand
from kgp_rl.planning.scales import Kernels, Scales, follows_data
from kgp_rl.planning.setup import Setup
from kgp_rl.planning.stationarity import StageCheck
from kgp_rl.planning.surrogates import Surrogates
from kgp_rl.planning.value_steps import StageInfo
from kgp_rl.projection.span import AnchorSpan


class Planner:
    """Keeps what successive backward passes share, for decisions of `repeat` raw steps.

    `optimism` multiplies the bonus: 1 to explore, 0 to exploit and -1 to stay near the data.
    """

    def __init__(self, setup: Setup, repeat: int, empty: Batch, optimism: int = 1) -> None:
        self.setup, self.repeat, self._optimism = setup, repeat, optimism
        self.decisions, self.depth = setup.decisions(repeat), setup.depth(repeat)
        self.scales, self.bounds = Scales(setup), ValueBounds(setup.bounds, repeat)
        self.surrogates, self.data = Surrogates(setup, self.depth, empty), empty
        self.probe, self._stage_check = Probe(), StageCheck()
        self.latest: Plan | None = None
        self._empty = empty
        self._learned = tuning.what_to_learn(setup)
        self._rescale()
        self._known = setup.reward_fn and [
            KnownReward(setup.reward_fn, setup.task.grid, step) for step in range(self.depth)
        ]

    def plan(self, data: Batch, episode: int) -> Plan:
        """Run a backward pass on `data`, which extends the data of the call before."""
        setup, config, seen = self.setup, self.setup.config, self.data.size
        self.data, new = data, data.rows(slice(seen, None))
        scaled = follows_data(setup, setup.kernel) or follows_data(setup, setup.value_kernel)
        if (scaled or self._learned.lengths) and self.scales.cover(new):
            self._rescale()
        self.bounds.update(new)
        if new.size and self._optimism > 0:
            if config.pooled:
                self._stage_check.update(data, self.kernels.product)
            if config.probe and config.prior_mean == "ceiling" and self.bounds.estimated:
                self.probe.update(data, self.bounds, self.depth, lambda: self._novelty(new))
        if any(self._learned) and tuning.is_due(self.scales, data.size):
            if self.latest is None or 4 * seen < data.size:
                self.latest = self._solve(episode)
            tuning.tune(setup, self.scales, self.kernels, self.latest, self.regressed(data))
            self._rescale()
        self.latest = self._solve(episode)
        return self.latest

    def regressed(self, data: Batch) -> Batch:
        """`data` as the backups see it: without the rewards, unless those are in the targets."""
        return data if self.setup.config.reward == "learned" else data.without_rewards()

    def for_deployment(self, *, pessimistic: bool) -> "Planner":
        """A planner at the same scales that does not explore."""
        setup = deployment.deployed_setup(self.setup, pessimistic=pessimistic)
        planner = Planner(setup, self.repeat, self._empty, -int(pessimistic))
        planner.scales = copy.copy(self.scales)
        if setup.config.projection.radius is None:
            planner.scales.radius_factor *= deployment.RADIUS_FACTOR
        planner._rescale()
        return planner

    def _rescale(self) -> None:
        task, options = self.setup.task, self.setup.config.projection
        self.kernels, self._grid = Kernels(self.setup, self.scales), None
        if self.setup.on_anchors and options.anchors == "grid":
            points = grid_anchors(task.low, task.high, task.categorical, options.max_anchors)
            span = AnchorSpan(self.kernels.value_covariance, points.to(task.grid), options.solver)
            self._grid = Anchors(span)

    def _novelty(self, new: Batch) -> float:
        assert self.latest is not None
        chosen = torch.cdist(new.actions, self.setup.task.grid).argmin(1, keepdim=True)
        return self.latest.predict(new.states, 0)[2].gather(1, chosen).max().item()

    @torch.inference_mode()
    def _solve(self, episode: int) -> Plan:
        config, stages = self.setup.config, []
        toll = self.bounds.toll(config.impatience / self.depth) if self.setup.stationary else 0.0
        fitted = self.surrogates.update(self.data, self.kernels, self.scales.ridge, self._grid)
        for h in range(self.depth):
            own = fitted[0 if config.pooled else h]
            context, (prior, info) = (
                self._context(own, h, episode),
                self._levels(h, own.nodes, toll),
            )
            beta, reward = self._beta(context), self._reward(own, context)
            stages.append(Stage(own.backup, own.nodes, own.query, prior, beta, info, reward, toll))
        adapt = None
        if config.prior_mean == "data":
            rows_of = partial(self.surrogates.rows_of, self.data)
            adapt = deployment.prior_from_data(stages, rows_of, self._optimism)
        backward_pass(stages, self.setup.value_step, adapt)

        # Before any state has been seen there are no length-scales to refresh with.
        placed = self.bounds.count > 0 or not follows_data(self.setup, self.setup.kernel)
        plain_gp = self.setup.parts.surrogate == "gp" and config.model != "reference"
        refresh = config.refresh and config.pooled and placed and plain_gp
        return Plan(stages, self.setup.value_step, self.decisions, refresh=refresh)

    def _levels(self, h: int, nodes: Nodes, toll: float) -> tuple[float, StageInfo]:
        """The prior mean of the regression, and the box and the ball of V."""
        config, bounds, margin = self.setup.config, self.bounds, self.probe.margin
        left = self.depth - h

        def level(left: int) -> float:
            if config.prior_mean == "ceiling":
                return bounds.ceiling(left) + left * margin
            return bounds.floor(left) if config.prior_mean == "floor" else 0.0

        floor, radius = bounds.floor(left) - left * toll, 0.0
        ceiling = bounds.ceiling(left) + left * margin
        if nodes.span is not None:
            radius = self._fixed_radius() or (
                (ceiling - floor) * nodes.span.norm_of_one * self.scales.radius_factor
            )
        info = StageInfo(floor, ceiling, level(left), radius, nodes.span, nodes.weights)
        return level(left - 1 if config.reward == "known" else left), info

    def _fixed_radius(self) -> float | None:
        options, total = self.setup.config.projection, self.setup.planned_episodes
        if options.radius is None:
            return None
        growth = math.sqrt(max(math.log(total), 1.0)) if options.grow_radius and total else 1.0
        return options.radius * growth * self.scales.radius_factor

    def _context(self, own: Fitted, h: int, episode: int) -> BetaContext:
        return BetaContext(
            stage=h,
            horizon=self.decisions,
            episode=episode,
            planned_episodes=self.setup.planned_episodes,
            samples=own.samples,
            information_gain=own.information_gain,
            ridge=self.scales.ridge,
            radius=self._fixed_radius(),
            anchors=max(own.nodes.states.shape[0], 1),
            dimension=self.data.inputs.shape[1],
            reward_scale=self.bounds.reward_scale,
            regressions=2 if own.reward_backup else 1,
        )

    def _beta(self, context: BetaContext) -> float:
        """The factor on the std, which is [Y]'s beta / sqrt(ridge) in its textbook form."""
        setup = self.setup
        if not (self._optimism and setup.parts.bonus):
            return 0.0
        beta = float(setup.beta(context))
        if not 0 <= beta < math.inf:
            raise InputError(f"The beta schedule gave {beta}. It must be finite and not negative.")
        if setup.config.textbook and not setup.on_anchors:
            beta /= math.sqrt(context.ridge)
        return self._optimism * beta

    def _reward(self, own: Fitted, context: BetaContext) -> Reward | None:
        if self._known:
            return self._known[context.stage]
        if own.reward_backup is None:
            return None
        context = dataclasses.replace(
            context,
            information_gain=own.reward_backup.information_gain(),
            ridge=self.setup.config.reward_ridge or context.ridge,
            for_rewards=True,
        )
        return RewardBand(own.reward_backup, self._beta(context))
