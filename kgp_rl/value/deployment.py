"""How the plan behind a frozen policy differs from an exploring one."""

import dataclasses
from collections.abc import Callable

import torch

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.pivots import pick_pivots, thin
from kgp_rl.gp.posterior import cholesky
from kgp_rl.value import constants
from kgp_rl.value.backward import Stage
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Value
from kgp_rl.value.rewards import KnownReward
from kgp_rl.value.setup import Setup


def deployed_setup(setup: Setup, *, pessimistic: bool) -> Setup:
    """The same stages, without the optimistic prior mean."""
    config = setup.config
    kept = config.prior_mean == "floor" or (config.prior_mean == "zero" and not pessimistic)
    config = dataclasses.replace(
        config,
        prior_mean=config.prior_mean if kept else "data",
        reward="known" if setup.reward_fn else "learned",
        refresh=False,
        repeat=setup.repeat,
        lookahead=config.lookahead if setup.stationary or setup.task.endless else None,
        model="exact" if config.model == "reference" else config.model,
    )
    return dataclasses.replace(setup, config=config, deployed=True)


def labelled(data: Batch, rewards: list[KnownReward]) -> Batch:
    """`data` with the known reward of each row's step."""
    labels = data.rewards.clone()
    for h in data.stages.unique().tolist():
        own = data.stages == h
        labels[own] = rewards[h].pairs(data.states[own], data.actions[own]).detach()
    return data._replace(rewards=labels)


def interpolated(
    rewards: list[KnownReward], kernel: Covariance, data: Batch
) -> dict[str, torch.Tensor]:
    """A policy holds no code, so it holds the known reward of every action at the states visited.

    At step h it is levels[rows[h]] + k(s, states) weights[rows[h]]. Steps with one reward share it.
    """
    visited = torch.cat([data.states, data.next_states])
    novelty = constants.REWARD_NOVELTY
    states = pick_pivots(
        kernel, visited[:0], visited, novelty=novelty, limit=constants.REWARD_POINTS
    )
    tables = torch.stack([reward(states) for reward in rewards])
    tables, rows = tables.unique(dim=0, return_inverse=True)
    levels = tables.mean(1, keepdim=True)
    root = cholesky(kernel.matrix(states, states))
    weights = torch.cholesky_solve(tables - levels, root)
    return {"states": states, "rows": rows, "levels": levels, "weights": weights}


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
        (sample, read) = samples[stage.surrogate]
        info = stage.info
        targets = bellman_target(sample.rewards, read(value), alive=sample.alive)
        low, high = map(float, targets.aminmax() if sample.size else [info.floor] * 2)
        stage.prior = prior = float(targets.mean()) if sample.size and not optimism else low
        stage.beta += optimism * constants.CAUTION * (high - low)
        info.base = min(max(prior, info.floor), info.ceiling)

    return adapt
