"""Fitting length-scales, ridge and radius to the last plan's Bellman targets."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import torch
from gpytorch.kernels import Kernel
from scipy.optimize import minimize
from torch import Tensor

from kgp_rl.gp.kernels.config import STATIONARY
from kgp_rl.gp.kernels.covariance import covariance, first_derivatives_only
from kgp_rl.gp.kernels.factory import state_kernel
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.gp.posterior import cholesky
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.constants import RIDGE
from kgp_rl.value.plan import Plan
from kgp_rl.value.scales import Kernels, Scales, follows_data, outgrown
from kgp_rl.value.setup import Setup
from kgp_rl.value.value_steps import clip

_REPEATING_FORMAT_1 = ContextVar("repeating_format_1", default=False)


class Learned(NamedTuple):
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
        lengths=local and follows_data(setup, kernel),
        ridge=local and not config.ridge,
        radius=setup.on_anchors and not config.projection.radius,
    )


def learns_more_than_format_1(setup: Setup) -> bool:
    """Agents of format 1 learned nothing by default, unless they pooled and learned the lengths."""
    learned = what_to_learn(setup)
    config = setup.config
    unchanged = config.learn_hyperparameters is not None or (learned.lengths and config.pooled)
    return any(learned) and not unchanged


@contextmanager
def as_in_format_1() -> Iterator[None]:
    """Such an agent is loaded by repeating its fits, in which hope limited no length-scale."""
    token = _REPEATING_FORMAT_1.set(True)
    try:
        yield
    finally:
        _REPEATING_FORMAT_1.reset(token)


def is_due(scales: Scales, size: int) -> bool:
    return size > constants.FIRST_FIT and outgrown(scales.fitted_on, size)


def tune(
    setup: Setup, scales: Scales, kernels: Kernels, plan: Plan, data: Batch, stretch: float
) -> None:
    """Update `scales` from an even sample of `data`.

    While the agent only hopes for a reward, the targets mostly show where it has been. A long
    length-scale then makes V flat along its dimension, which makes it look longer still, until
    that dimension is no longer explored. So only dimensions of noise may pass `stretch`.
    """
    learned = what_to_learn(setup)
    depth = len(plan.stages)
    sample = data.rows(thin(torch.arange(data.size), constants.FIT_SAMPLE))
    scales.fitted_on = data.size
    if learned.radius:
        scales.radius_factor *= _radius_factor(plan, sample.live_next_states)
    stages = sorted({0, depth - max(depth // 3, 1), depth - max(depth // 8, 1)})
    targets = torch.stack([plan.targets(sample, h) - plan.stages[h].prior for h in stages], 1)
    sizes = targets.square().mean(0).sqrt()
    # Targets that equal the prior, up to rounding, carry no information.
    informative = sizes > 1e-9 * max(
        abs(float(plan.stages[0].prior)), sample.rewards.abs().max().item()
    )
    if informative.any() and (scales.varying(setup).any() if learned.lengths else learned.ridge):
        longest = torch.full_like(scales.stretch, math.inf)
        if not _REPEATING_FORMAT_1.get():
            longest[_persistent(sample)] = stretch
        targets = targets[:, informative] / sizes[informative]
        _fit_kernel(setup, scales, kernels, sample, targets, longest)


def _persistent(sample: Batch) -> Tensor:
    """The dimensions that a step changes less than a new, independent draw would."""
    moves = (sample.next_states - sample.states).var(0)
    return moves < sample.states.var(0)


def _fit_kernel(
    setup: Setup, scales: Scales, kernels: Kernels, sample: Batch, targets: Tensor, longest: Tensor
) -> None:
    """Maximise the marginal likelihood times the priors, profiling out each target's variance.

    `longest` has the largest factor on each default length-scale.
    """
    learned = what_to_learn(setup)
    varying = scales.varying(setup) & learned.lengths
    size = sample.size
    centre, lengths = scales.placement(setup, setup.kernel)
    if isinstance(setup.kernel, Kernel) and not setup.config.rescale_kernel:
        defaults = torch.ones_like(lengths)
    elif follows_data(setup, setup.kernel):
        defaults = lengths / scales.stretch
    else:
        defaults = scales.default_lengths(setup)
    defaults = torch.where(varying, defaults, lengths)
    ones = torch.ones_like(lengths)
    unit = state_kernel(setup.kernel, setup.tensor(setup.categorical), 0 * ones, ones)
    matrix = covariance(unit).matrix
    states = (sample.states - centre) / defaults
    between_actions = kernels.product.action.matrix(sample.actions, sample.actions)

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        logs = states.new_tensor(vector).requires_grad_()
        scaled = states * torch.zeros_like(ones).masked_scatter(varying, -logs[:-1]).exp()
        gram = matrix(scaled, scaled) * between_actions
        ridge = RIDGE * logs[-1].exp()
        root = cholesky(gram.detach() + ridge.item() * torch.eye(size).to(gram))
        inverse = torch.cholesky_inverse(root)
        solved = inverse @ targets
        fits = (solved * targets).sum(0)
        loss = size / 2 * fits.log().mean() + root.diagonal().log().sum()
        slope = (inverse - size / len(fits) * (solved / fits) @ solved.T) / 2
        mean_length = (-2 * logs[:-1]).exp().mean().log() / 2 if learned.lengths else 0.0
        prior = (
            constants.EACH_LENGTH_PRECISION * logs[:-1].square().sum()
            + constants.MEAN_LENGTH_PRECISION * mean_length**2
            + constants.RIDGE_PRECISION * logs[-1] ** 2
        ) / 2
        ((slope * gram).sum() + slope.trace() * ridge + prior).backward()
        assert logs.grad is not None
        return (loss + prior).item(), logs.grad.cpu().numpy()

    start = np.append((lengths / defaults)[varying].log().cpu(), math.log(scales.ridge / RIDGE))
    ridges = np.log(np.divide(constants.RIDGE_RANGE, RIDGE)) if learned.ridge else start[[-1, -1]]
    limits = [
        *((-5.0, most) for most in longest[varying].log().clamp_max(5).tolist()),
        tuple(ridges),
    ]
    with torch.enable_grad(), first_derivatives_only():
        effort = {"maxfun": constants.FIT_EVALUATIONS * (1 + (scales.stretch == 1).all().item())}
        best = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options=effort
        ).x
    moved = states.new_tensor(best - start)[:-1]
    scales.stretch = scales.stretch * torch.zeros_like(ones).masked_scatter(varying, moved).exp()
    scales.ridge = RIDGE * math.exp(best[-1]) if learned.ridge else scales.ridge


def _radius_factor(plan: Plan, states: Tensor) -> float:
    """The power of 2 on the radius with the least Bellman error |V - max_a Q| at `states`.

    The projection is fitted on the anchors, so these states are held out from it. The stage is
    the one that the ball distorts most, and nothing changes while the ball does not bind.
    """
    binding = {
        h: stage.residual()
        for h, stage in enumerate(plan.stages)
        if stage.function and stage.function.rkhs_norm >= 0.999 * stage.info.radius > 0
    }
    if not binding or not len(states):
        return 1.0
    h = max(binding, key=lambda h: binding[h].norm().item())
    stage = plan.stages[h]
    wanted = clip(stage.best(states, plan.predict(states, h)[0]), stage.info) - stage.info.base

    def error(factor: float) -> float:
        info = dataclasses.replace(stage.info, radius=factor * stage.info.radius)
        function = plan.value_step(stage.optimistic_values - info.base, info)
        return (function(states) - wanted).norm().item()

    best = 1.0
    least = error(1.0)
    for step in (2.0, 0.5):
        while 2**-10 < best < 2**10 and (trial := error(best * step)) < 0.999 * least:
            best = best * step
            least = trial
        if best != 1:
            break
    return best
