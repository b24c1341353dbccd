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
from kgp_rl.gp.kernels.ntk import NeuralTangentKernel, activation_slope

COUNT = 512
"""The number of features. The error of the kernel that they imply falls as 1 / sqrt(COUNT)."""

Features = Callable[[Tensor], Tensor]
"""From (n, d) to (n, COUNT)."""


def random_features(kernel: kernels.Kernel, like: Tensor, rng: np.random.Generator) -> Features:
    """Draw the features of `kernel`, for inputs with the width, dtype and device of `like`."""
    dims = slice(None) if kernel.active_dims is None else kernel.active_dims
    features = _features(kernel, like[:, dims], rng)
    return lambda x: features(x[:, dims])


def _features(kernel: kernels.Kernel, like: Tensor, rng: np.random.Generator) -> Features:
    """`random_features`, for inputs that are already cut to the kernel's active dimensions."""
    kind = type(kernel)
    shape = (like.shape[1], COUNT)
    tensor = like.new_tensor
    normal = tensor(rng.normal(size=shape))
    phases = tensor(rng.uniform(0, math.tau, shape))
    if kind in (kernels.RBFKernel, kernels.MaternKernel):
        # Random Fourier features. The RBF's spectrum is normal, and the Matern's is Student's t.
        if kind is kernels.MaternKernel:
            normal = normal / tensor(rng.chisquare(2 * kernel.nu, COUNT) / (2 * kernel.nu)).sqrt()
        return lambda x: math.sqrt(2) * (x / kernel.lengthscale @ normal + phases[0]).cos()
    if kind is DeltaKernel:
        distinguishes = tensor(rng.random(shape) >= kernel.sharing)
        return functools.partial(_delta, normal, phases, distinguishes)
    if kind is kernels.ConstantKernel:
        return lambda x: (kernel.constant.sqrt() * normal[0].sign()).expand(len(x), -1)
    if kind is kernels.LinearKernel:
        return lambda x: x * kernel.variance.sqrt() @ normal
    if kind is kernels.PolynomialKernel:
        planes = tensor(rng.normal(size=(kernel.power, shape[0] + 1, COUNT)))
        return lambda x: (x @ planes[:, 1:] + kernel.offset.sqrt() * planes[:, :1]).prod(0)
    if kind is NeuralTangentKernel:
        outer = tensor(rng.normal(size=shape))
        return functools.partial(_tangent, kernel.activation, normal, phases[0], outer)
    if kind is FeatureKernel:
        inner = random_features(kernel.base_kernel, kernel.extractor(like), rng)
        return lambda x: inner(kernel.extractor(x))
    if kind is kernels.ScaleKernel:
        base = _features(kernel.base_kernel, like, rng)
        return lambda x: kernel.outputscale.sqrt() * base(x)
    if kind in (kernels.AdditiveKernel, kernels.ProductKernel):
        # Independent features add and multiply as their kernels do.
        join = operator.add if kind is kernels.AdditiveKernel else operator.mul
        parts = [random_features(part, like, rng) for part in kernel.kernels]
        return lambda x: functools.reduce(join, [part(x) for part in parts])
    raise InputError(f"Paths cannot be sampled from {kind.__name__}. Use exploration=ucb.")


def _delta(frequencies: Tensor, phases: Tensor, distinguishes: Tensor, x: Tensor) -> Tensor:
    """Features of the delta kernel: a product over the dimensions of a random sign for each value.

    All but `x` are (d, COUNT). Where `distinguishes` is 0, a dimension's values share one sign.
    """
    signs = frequencies[0].sign()
    for j, column in enumerate(x.T):
        # A wave this fast has an independent sign at each distinct value of a category.
        angles = 1e9 * column[:, None] * frequencies[j] + phases[j]
        signs = signs * (angles * distinguishes[j]).cos().sign()
    return signs


def _tangent(activation: str, inner: Tensor, phases: Tensor, outer: Tensor, x: Tensor) -> Tensor:
    """Features of the neural tangent kernel: act'(inner.z / sqrt(d)) outer.z, with z = x / |x|."""
    z = torch.nn.functional.normalize(x, dim=-1)
    u = z @ inner / math.sqrt(len(inner))
    return activation_slope(activation, u + phases if activation == "sine" else u) * (z @ outer)
