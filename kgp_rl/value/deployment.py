"""How the plan behind a frozen policy differs from an exploring one."""

import dataclasses
from collections.abc import Callable

from kgp_rl.value.backward import Stage
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Value
from kgp_rl.value.setup import Setup

CAUTION = 0.03
"""A pessimistic beta grows by this share of the range of the targets, which errors scale with."""
RADIUS_FACTOR = 4
"""With the prior mean far from the ceiling, V has a larger norm, so the radius must grow."""
PRIOR_SAMPLE = 2000
"""So many targets are enough to place a stage's prior mean, and keep a large log cheap."""


def deployed_setup(setup: Setup, *, pessimistic: bool) -> Setup:
    """The same stages without optimism: no bonus or a negative one, and a lower prior mean."""
    config = setup.config
    keeps_prior = config.prior_mean == "floor" or (config.prior_mean == "zero" and not pessimistic)
    config = dataclasses.replace(
        config,
        prior_mean=config.prior_mean if keeps_prior else "data",
        reward="known" if setup.reward_fn else "learned",
        refresh=False,
        repeat=setup.repeat,
        lookahead=config.lookahead if setup.stationary or setup.task.endless else None,
        model="exact" if config.model == "reference" else config.model,
    )
    return dataclasses.replace(setup, config=config, bonus_sign=-1 if pessimistic else 0)


def prior_from_data(
    stages: list[Stage], rows_of: Callable[[int], Batch], *, pessimistic: bool
) -> Callable[[Stage, Value], None]:
    """An `adapt` for the backward pass, which puts each prior mean at its stage's mean target.

    A pessimistic plan puts it at the lowest target, and no lower. A prior far below the targets
    makes the GP's small errors in fitting the gap outweigh the differences between actions, so
    that the most tried action wins and not the best.
    """
    samples = {}
    for h, stage in enumerate(stages):
        if stage.surrogate not in samples:
            sample = rows_of(h).thinned(PRIOR_SAMPLE)
            next_stage = stages[min(h + 1, len(stages) - 1)]
            samples[stage.surrogate] = (sample, next_stage.nodes.reader(sample.next_states))

    def adapt(stage: Stage, next_value: Value) -> None:
        sample, read = samples[stage.surrogate]
        info = stage.info
        targets = bellman_target(sample.rewards, read(next_value), alive=sample.alive)
        if not sample.size:
            prior = float(info.floor)
        elif pessimistic:
            prior = float(targets.min())
            stage.beta -= CAUTION * (float(targets.max()) - prior)
        else:
            prior = float(targets.mean())
        stage.prior = prior
        info.base = min(max(prior, info.floor), info.ceiling)

    return adapt
