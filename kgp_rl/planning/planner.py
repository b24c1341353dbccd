"""From the data so far to the stages of a backward pass."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.kernels.pivots import thin
from kgp_rl.planning import tuning
from kgp_rl.planning.backward import Stage, backward_pass
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.betas import BetaContext
from kgp_rl.planning.bounds import Probe, ValueBounds
from kgp_rl.planning.rewards import KnownReward, RewardBand
from kgp_rl.planning.nodes import Anchors, Value, grid_anchors
from kgp_rl.planning.plan import Plan
from kgp_rl.planning.pool import Pool, unrewarded
from kgp_rl.planning.scales import Kernels, Scales, follows_data
from kgp_rl.planning.setup import Setup
from kgp_rl.planning.stationarity import StageCheck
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
        self.pools = [Pool(setup, empty) for _ in range(1 if setup.config.pooled else self.depth)]
        self.probe, self._stage_check = Probe(), StageCheck()
        self.latest: Plan | None = None
        self._empty, self._seen = empty, 0
        self._learned = tuning.what_to_learn(setup)
        self._rescale()
        self._known = setup.reward_fn and [
            KnownReward(setup.reward_fn, setup.task.grid, step) for step in range(self.depth)
        ]

    def plan(self, data: Batch, episode: int) -> Plan:
        """Run a backward pass on `data`, which extends the data of the call before."""
        setup, config, new = self.setup, self.setup.config, data.rows(slice(self._seen, None))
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
            if self.latest is None or 4 * self._seen < data.size:
                self.latest, new = self._solve(new, episode), self._empty
            tuning.tune(setup, self.scales, self.kernels, self.latest, self.regressed(data))
            self._rescale()
        self._seen = data.size
        self.latest = self._solve(new, episode)
        return self.latest

    def regressed(self, data: Batch) -> Batch:
        """`data` as the backups see it: without the rewards, unless those are in the targets."""
        return data if self.setup.config.reward == "learned" else unrewarded(data)

    def for_deployment(self, *, pessimistic: bool) -> "Planner":
        """A planner at the same scales that does not explore, and needs no reward function."""
        config, keep_zero = self.setup.config, self.setup.config.prior_mean == "zero"
        prior = "floor" if pessimistic else "zero" if keep_zero else "data"
        model = "exact" if config.model == "reference" else config.model
        config = dataclasses.replace(config, prior_mean=prior, reward="learned", model=model)
        config = dataclasses.replace(config, refresh=False, repeat=self.setup.repeat)
        if self.depth == self.decisions:
            config = dataclasses.replace(config, lookahead=None)
        setup = dataclasses.replace(self.setup, config=config, reward_fn=None)
        planner = Planner(setup, self.repeat, self._empty, -int(pessimistic))
        planner.scales = copy.copy(self.scales)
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
    def _solve(self, new: Batch, episode: int) -> Plan:
        config, parts = self.setup.config, [new]
        if not config.pooled:
            counts = new.stages.bincount(minlength=self.depth).tolist()
            columns = (c.split(counts) for c in new.rows(new.stages.argsort(stable=True)))
            parts = [Batch(*part) for part in zip(*columns, strict=True)]
        for pool, part in zip(self.pools, parts, strict=True):
            pool.update(part, self.kernels, self.scales.ridge, self._grid)

        stages, shared = [], {}
        for h in range(self.depth):
            index = 0 if config.pooled else h
            pool, nodes = self.pools[index], self.pools[max(index - 1, 0)].nodes
            if index not in shared:
                shared[index] = pool.backup.query(nodes.states), self._context(pool, episode)
            query, context = shared[index]
            context.stage = h
            prior, info = self._levels(self.depth - h, nodes)
            reward = self._reward(pool, context)
            stages.append(
                Stage(pool.backup, nodes, query, prior, self._beta(context), info, reward)
            )
        adapt = self._prior_from_data() if config.prior_mean == "data" else None
        backward_pass(stages, self.setup.value_step, adapt)

        # Before any state has been seen there are no length-scales to refresh with.
        placed = self.bounds.count > 0 or not follows_data(self.setup, self.setup.kernel)
        plain_gp = self.setup.parts.surrogate == "gp" and config.model != "reference"
        refresh = config.refresh and config.pooled and placed and plain_gp
        return Plan(stages, self.setup.value_step, self.decisions, refresh=refresh)

    def _levels(self, left: int, nodes: Any) -> tuple[float, StageInfo]:
        """The prior mean of the regression, and the box and the ball of V."""
        config, bounds, margin = self.setup.config, self.bounds, self.probe.margin

        def level(left: int) -> float:
            if config.prior_mean == "ceiling":
                return bounds.ceiling(left) + margin if left else 0.0
            return bounds.floor(left) if config.prior_mean == "floor" else 0.0

        floor, ceiling, radius = bounds.floor(left), bounds.ceiling(left) + margin, 0.0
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

    def _context(self, pool: Pool, episode: int) -> BetaContext:
        return BetaContext(
            stage=0,
            horizon=self.decisions,
            episode=episode,
            planned_episodes=self.setup.planned_episodes,
            samples=pool.data.size,
            information_gain=pool.backup.information_gain(),
            ridge=self.scales.ridge,
            radius=self._fixed_radius(),
            anchors=max(pool.nodes.states.shape[0], 1),
            dimension=pool.data.inputs.shape[1],
            reward_scale=self.bounds.reward_scale,
            regressions=2 if pool.reward_backup else 1,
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

    def _reward(self, pool: Pool, context: BetaContext) -> Callable[[Tensor], Tensor] | None:
        if self._known:
            return self._known[context.stage]
        if pool.reward_backup is None:
            return None
        own = dataclasses.replace(
            context,
            information_gain=pool.reward_backup.information_gain(),
            ridge=self.setup.config.reward_ridge or context.ridge,
            for_rewards=True,
        )
        return RewardBand(pool.reward_backup, self._beta(own))

    def _prior_from_data(self) -> Callable[[Stage, Value], None]:
        """Set each prior mean to a low target of the stage, so that the unknown does not attract."""
        samples = {}
        for pool in self.pools:
            sample = pool.data.rows(thin(torch.arange(pool.data.size), 2000))
            samples[pool.backup] = sample, pool.nodes.reader(sample.next_states)

        def adapt(stage: Stage, value: Value) -> None:
            sample, read = samples[stage.backup]
            targets = sample.rewards + sample.alive * read(value)
            stage.prior = stage.info.floor
            if sample.size:
                import os

                qq = float(os.environ.get("QQ", "0"))
                stage.prior = targets.quantile(qq).item() if qq >= 0 else targets.mean().item()
            stage.info.base = min(max(stage.prior, stage.info.floor), stage.info.ceiling)

        return adapt
