"""How the plan behind a frozen policy differs from an exploring one."""

import dataclasses
from collections.abc import Callable

import torch

from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.value import constants
from kgp_rl.value.backward import Stage
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Value
from kgp_rl.value.setup import Setup


def deployed_setup(setup: Setup, *, pessimistic: bool) -> Setup:
    """The same stages, without the optimistic prior mean and without the user's reward function."""
    config = setup.config
    kept = config.prior_mean == "floor" or (config.prior_mean == "zero" and not pessimistic)
    config = dataclasses.replace(
        config,
        prior_mean=config.prior_mean if kept else "data",
        reward="learned",
        refresh=False,
        repeat=setup.repeat,
        lookahead=config.lookahead if setup.stationary else None,
        model="exact" if config.model == "reference" else config.model,
    )
    return dataclasses.replace(setup, config=config, reward_fn=None, deployed=True)


def prior_from_data(
    stages: list[Stage], rows_of: Callable[[int], Batch], optimism: int
) -> Callable[[Stage, Value], None]:
    """Put each prior mean at its stage's mean target or, for a pessimistic plan, at the lowest.

    A prior far below the targets makes the GP's small errors in fitting the gap outweigh the
    differences between actions, so that the most tried action wins and not the best.
    """
    samples = {}
    for h, (stage, following) in enumerate(zip(stages, [*stages[1:], stages[-1]], strict=True)):
        if stage.surrogate not in samples:
            own = rows_of(h)
            sample = own.rows(thin(torch.arange(own.size), constants.FLOOR_SAMPLE))
            samples[stage.surrogate] = sample, following.nodes.reader(sample.next_states)

    def adapt(stage: Stage, value: Value) -> None:
        (sample, read), info = samples[stage.surrogate], stage.info
        targets = bellman_target(sample.rewards, read(value), alive=sample.alive)
        low, high = map(float, targets.aminmax() if sample.size else [info.floor] * 2)
        stage.prior = prior = float(targets.mean()) if sample.size and not optimism else low
        stage.beta += optimism * constants.CAUTION * (high - low)
        info.base = min(max(prior, info.floor), info.ceiling)

    return adapt
