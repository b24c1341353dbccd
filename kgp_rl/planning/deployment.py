"""How the plan behind a frozen policy differs from an exploring one."""

import dataclasses
from collections.abc import Callable

import torch

from kgp_rl.kernels.pivots import thin
from kgp_rl.planning.backward import Stage
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.nodes import Value
from kgp_rl.planning.setup import Setup

CAUTION = 0.03
"""A pessimistic beta grows by this share of the range of the targets."""
RADIUS_FACTOR = 4
"""Good states lie a whole span above the floor, which would fill the usual ball by itself."""
SAMPLE = 2000


def deployed_setup(setup: Setup, *, pessimistic: bool) -> Setup:
    """The same stages, with no pull toward the ceiling and no need of a reward function."""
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
    """Put each prior mean at the floor that the data show, its stage's lowest target.

    The floor of all possible values can lie so far below that the GP's small errors in fitting the
    gap outweigh the differences between actions.
    """
    samples = {}
    for h, (stage, following) in enumerate(zip(stages, [*stages[1:], stages[-1]], strict=True)):
        if stage.backup not in samples:
            own = rows_of(h)
            sample = own.rows(thin(torch.arange(own.size), SAMPLE))
            samples[stage.backup] = sample, following.nodes.reader(sample.next_states)

    def adapt(stage: Stage, value: Value) -> None:
        (sample, read), info = samples[stage.backup], stage.info
        targets = sample.rewards + sample.alive * read(value)
        low, high = map(float, targets.aminmax() if sample.size else [info.floor] * 2)
        stage.prior, stage.beta = low, stage.beta + optimism * CAUTION * (high - low)
        info.base = min(max(low, info.floor), info.ceiling)

    return adapt
