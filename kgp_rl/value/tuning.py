"""Fitting length-scales, ridge and radius to the last plan's Bellman targets."""

import dataclasses
import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gpytorch.kernels import Kernel
from scipy.optimize import minimize
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.config import STATIONARY
from kgp_rl.gp.kernels.covariance import Covariance, covariance, first_derivatives_only
from kgp_rl.gp.kernels.factory import state_kernel
from kgp_rl.gp.posterior import cholesky
from kgp_rl.value.batch import Batch
from kgp_rl.value.plan import Plan
from kgp_rl.value.scales import RIDGE, Kernels, Scales, has_grown
from kgp_rl.value.setup import Setup
from kgp_rl.value.value_steps import clip

FIRST_FIT = 30
"""With fewer decisions the likelihood says too little about length-scales."""
FIT_SAMPLE = 250
"""The decisions in one fit, whose cost is cubic in them."""
FIT_EVALUATIONS = 8
"""Each fit starts from the last, so a rough one will do. The first gets twice as many."""
EACH_LENGTH_PRECISION = 4.0
"""Of the Gaussian prior on each log(length / default). It is weak, so that dimensions can trade
relevance."""
MEAN_LENGTH_PRECISION = 200.0
"""Of the prior on their overall size. The likelihood alone prefers long length-scales, which fit
the targets seen but explore too little."""
RIDGE_PRECISION = 50.0
"""Of the prior on log(ridge / default). A small ridge explores too little in the same way."""
RIDGE_RANGE = (RIDGE / 1.5, 1.0)
"""For that reason the ridge may rise far, but hardly fall."""


class Learned(NamedTuple):
    """Which hyperparameters an agent learns."""

    lengths: bool
    ridge: bool
    radius: bool


def what_to_learn(setup: Setup) -> Learned:
    """By default, whatever the user has left unset. A table and a network have only a radius."""
    config = setup.config
    kernel = setup.kernel
    smooth = setup.parts.surrogate == "gp" and not setup.categorical_states
    if config.learn_hyperparameters is not None:
        asked = config.learn_hyperparameters
        return Learned(asked and smooth, asked and smooth, asked and setup.on_anchors)
    local = smooth and (isinstance(kernel, Kernel) or kernel.name in STATIONARY)
    return Learned(
        lengths=local and setup.scales_with_data(kernel),
        ridge=local and not config.ridge,
        radius=setup.on_anchors and not config.projection.radius,
    )


def is_due(scales: Scales, size: int) -> bool:
    return size > FIRST_FIT and has_grown(scales.fitted_on, size)


def tune(
    setup: Setup, scales: Scales, kernels: Kernels, plan: Plan, data: Batch, max_stretch: float
) -> None:
    """Update `scales` from an even sample of `data`.

    While the agent has yet to find a reward, the targets mostly show where it has been. A long
    length-scale then makes V flat along its dimension, which makes it look longer still, until
    that dimension is no longer explored. So only dimensions of noise may pass `max_stretch`.
    """
    learned = what_to_learn(setup)
    sample = data.thinned(FIT_SAMPLE)
    scales.fitted_on = data.size
    if learned.radius:
        scales.radius_factor *= _radius_factor(plan, sample.live_next_states)
    fits_kernel = scales.varying(setup).any() if learned.lengths else learned.ridge
    if not fits_kernel:
        return
    targets = _normalised_targets(plan, sample)
    if targets.numel():
        # A step changes a dimension of noise as much as a new, independent draw would.
        is_persistent = (sample.next_states - sample.states).var(0) < sample.states.var(0)
        longest = torch.full_like(scales.stretch, math.inf).masked_fill(is_persistent, max_stretch)
        _fit_kernel(setup, scales, kernels, sample, targets, longest)


def _normalised_targets(plan: Plan, sample: Batch) -> Tensor:
    """The centred targets of the first stage and of two late ones, as columns of unit size.

    Targets that equal the prior, up to rounding, carry no information and are left out.
    """
    depth = len(plan.stages)
    stages = sorted({0, depth - max(depth // 3, 1), depth - max(depth // 8, 1)})
    targets = torch.stack([plan.targets(sample, h) - plan.stages[h].prior for h in stages], 1)
    sizes = targets.square().mean(0).sqrt()
    rounding = 1e-9 * max(abs(float(plan.stages[0].prior)), sample.rewards.abs().max().item())
    informative = sizes > rounding
    return targets[:, informative] / sizes[informative]


def _fit_kernel(
    setup: Setup, scales: Scales, kernels: Kernels, sample: Batch, targets: Tensor, longest: Tensor
) -> None:
    """Maximise the marginal likelihood times the priors.

    The variables are log(length / default) of each dimension that is learned, and then
    log(ridge / default). `longest` has the largest factor on each default length-scale.
    """
    learned = what_to_learn(setup)
    free = scales.varying(setup) & learned.lengths
    centre, lengths = scales.placement(setup, setup.kernel)
    defaults = torch.where(free, _lengths_at_prior_mean(setup, scales, lengths), lengths)
    ones = torch.ones_like(lengths)
    unit_kernel = state_kernel(setup.kernel, setup.tensor(setup.categorical), 0 * ones, ones)
    loss = partial(
        _kernel_loss,
        kernel=covariance(unit_kernel),
        states=(sample.states - centre) / defaults,
        between_actions=kernels.product.action.matrix(sample.actions, sample.actions),
        targets=targets,
        free=free,
    )

    log_ridge = math.log(scales.ridge / RIDGE)
    start = np.append((lengths / defaults)[free].log().cpu(), log_ridge)
    bounds = [(-5.0, most) for most in longest[free].log().clamp_max(5).tolist()]
    if learned.ridge:
        bounds.append(tuple(np.log(np.divide(RIDGE_RANGE, RIDGE))))
    else:
        bounds.append((log_ridge, log_ridge))
    is_first_fit = bool((scales.stretch == 1).all())
    effort = {"maxfun": 2 * FIT_EVALUATIONS if is_first_fit else FIT_EVALUATIONS}
    with torch.enable_grad(), first_derivatives_only():
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=effort).x

    scales.stretch = scales.stretch * _factors(lengths.new_tensor(best - start)[:-1], free)
    if learned.ridge:
        scales.ridge = RIDGE * math.exp(best[-1])


def _lengths_at_prior_mean(setup: Setup, scales: Scales, lengths: Tensor) -> Tensor:
    """The length-scales that the priors are centred on. `lengths` are those in force."""
    if setup.scales_with_data(setup.kernel):
        return lengths / scales.stretch
    if isinstance(setup.kernel, Kernel):
        return torch.ones_like(lengths)
    return scales.default_lengths(setup)


def _factors(logs: Tensor, free: Tensor) -> Tensor:
    """exp(logs) in the `free` dimensions, and 1 in the others."""
    return logs.new_zeros(len(free)).masked_scatter(free, logs).exp()


def _kernel_loss(
    variables: Array,
    *,
    kernel: Covariance,
    states: Tensor,
    between_actions: Tensor,
    targets: Tensor,
    free: Tensor,
) -> tuple[float, Array]:
    """The negative log of the marginal likelihood times the priors, with its gradient.

    `kernel` has length-scales of 1, and `states` are in default lengths.
    """
    logs = states.new_tensor(variables).requires_grad_()
    size = len(states)
    scaled = states * _factors(-logs[:-1], free)
    gram = kernel.matrix(scaled, scaled) * between_actions
    ridge = RIDGE * logs[-1].exp()
    loss, slope = likelihood_loss(gram.detach() + ridge.item() * torch.eye(size).to(gram), targets)
    prior = _negative_log_prior(logs)
    ((slope * gram).sum() + slope.trace() * ridge + prior).backward()
    assert logs.grad is not None
    return (loss + prior).item(), logs.grad.cpu().numpy()


def likelihood_loss(matrix: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The negative log marginal likelihood, and its derivative in K, for autograd to go on from.

    With K the `matrix`, ridge included, and the variance of each column y of `targets` profiled
    out, it is n/2 mean(log y^T K^-1 y) + 1/2 log det K.
    """
    size = len(matrix)
    root = cholesky(matrix)
    inverse = torch.cholesky_inverse(root)
    solved = inverse @ targets
    fits = (solved * targets).sum(0)
    loss = size / 2 * fits.log().mean() + root.diagonal().log().sum()
    return loss, (inverse - size / len(fits) * (solved / fits) @ solved.T) / 2


def _negative_log_prior(logs: Tensor) -> Tensor:
    mean_length = (-2 * logs[:-1]).exp().mean().log() / 2 if len(logs) > 1 else 0.0
    return (
        EACH_LENGTH_PRECISION * logs[:-1].square().sum()
        + MEAN_LENGTH_PRECISION * mean_length**2
        + RIDGE_PRECISION * logs[-1] ** 2
    ) / 2


def _radius_factor(plan: Plan, states: Tensor) -> float:
    """The power of 2 on the radius with the least Bellman error |V - max_a Q| at `states`.

    It is judged at the stage that its ball distorts most. The projection is fitted on the anchors,
    so these states are held out from it.
    """
    residuals = {
        h: stage.residual().norm().item() for h, stage in enumerate(plan.stages) if stage.ball_binds
    }
    if not residuals or not len(states):
        return 1.0
    h = max(residuals, key=residuals.__getitem__)
    stage = plan.stages[h]
    q, _, _ = plan.predict(states, h)
    wanted = clip(stage.best(states, q), stage.info) - stage.info.base

    def error(factor: float) -> float:
        info = dataclasses.replace(stage.info, radius=factor * stage.info.radius)
        function = plan.value_step(stage.optimistic_values - info.base, info)
        return (function(states) - wanted).norm().item()

    best = 1.0
    least = error(best)
    for step in (2.0, 0.5):  # halving is tried only if doubling gains nothing
        while 2**-10 < best < 2**10:
            trial = error(best * step)
            if not trial < 0.999 * least:
                break
            best *= step
            least = trial
        if best != 1:
            break
    return best
