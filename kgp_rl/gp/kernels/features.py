"""Random features g with E[g(x) g(y)] = k(x, y), from which paths of a prior are drawn."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
import torch
from gpytorch import kernels
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.basic import DeltaKernel, FeatureKernel
from kgp_rl.gp.kernels.ntk import RELU_POWERS, NeuralTangentKernel

COUNT = 512
Features = Callable[[Tensor], Tensor]
"""From (n, d) to (n, COUNT)."""


def random_features(kernel: kernels.Kernel, like: Tensor, rng: np.random.Generator) -> Features:
    """For inputs as wide as `like`. Independent features add and multiply as their kernels do."""
    dims = slice(None) if kernel.active_dims is None else kernel.active_dims
    features = _features(kernel, like[:, dims], rng)
    return lambda x: features(x[:, dims])


def _features(kernel: kernels.Kernel, like: Tensor, rng: np.random.Generator) -> Features:
    kind = type(kernel)
    shape = (like.shape[1], COUNT)
    tensor = like.new_tensor
    normal = tensor(rng.normal(size=shape))
    phases = tensor(rng.uniform(0, math.tau, shape))
    if kind in (kernels.RBFKernel, kernels.MaternKernel):
        if kind is kernels.MaternKernel:  # its spectrum is Student's
            normal = normal / tensor(rng.chisquare(2 * kernel.nu, COUNT) / (2 * kernel.nu)).sqrt()
        return lambda x: math.sqrt(2) * (x / kernel.lengthscale @ normal + phases[0]).cos()
    if kind is DeltaKernel:
        # The sign of a very fast wave is a coin that is tossed anew for each value.
        own = tensor(rng.random(shape) >= kernel.sharing)
        signs = normal[0].sign()
        return lambda x: (
            signs
            * functools.reduce(
                operator.mul,
                (
                    ((1e9 * column[:, None] * wave + phase) * used).cos().sign()
                    for column, wave, phase, used in zip(x.T, normal, phases, own, strict=True)
                ),
            )
        )
    if kind is kernels.ConstantKernel:
        return lambda x: (kernel.constant.sqrt() * normal[0].sign()).expand(len(x), -1)
    if kind is kernels.LinearKernel:
        return lambda x: x * kernel.variance.sqrt() @ normal
    if kind is kernels.PolynomialKernel:
        planes = tensor(rng.normal(size=(kernel.power, shape[0] + 1, COUNT)))
        return lambda x: (x @ planes[:, 1:] + kernel.offset.sqrt() * planes[:, :1]).prod(0)
    if kind is NeuralTangentKernel:
        return functools.partial(
            _tangent, kernel.activation, normal, phases[0], tensor(rng.normal(size=shape))
        )
    if kind is FeatureKernel:
        inner = random_features(kernel.base_kernel, kernel.extractor(like), rng)
        return lambda x: inner(kernel.extractor(x))
    if kind is kernels.ScaleKernel:
        base = _features(kernel.base_kernel, like, rng)
        return lambda x: kernel.outputscale.sqrt() * base(x)
    if kind in (kernels.AdditiveKernel, kernels.ProductKernel):
        join = operator.add if kind is kernels.AdditiveKernel else operator.mul
        parts = [random_features(part, like, rng) for part in kernel.kernels]
        return lambda x: functools.reduce(join, [part(x) for part in parts])
    raise InputError(f"Paths cannot be sampled from {kind.__name__}. Use exploration=ucb.")


def _tangent(activation: str, inner: Tensor, phases: Tensor, outer: Tensor, x: Tensor) -> Tensor:
    z = torch.nn.functional.normalize(x, dim=-1)
    u = z @ inner / math.sqrt(len(inner))
    if power := RELU_POWERS.get(activation):
        return power * u ** (power - 1) * (u > 0) * (z @ outer)
    return ((u + phases).cos() if activation == "sine" else 2 * u) * (z @ outer)
