"""The kernel of Q over a box of actions, on the rows of `Outcomes.features`.

With z the predicted next state, and c = 1 + growth x its shortfall:

    k = c c' (Matern 5/2 (z, z') + weight x k_grid((s, a), (s', a')))  +  quadratic(z, z')

k_grid is the kernel that a grid of actions has. It carries whatever the predicted next state does
not, such as a risk or a cost of the action itself. The noise grows with c too, so the huge costs of
far states do not drown the small differences near the target. That is all in the rewards' own
units, so the mean stays unbiased where transitions are noisy, as a mean of logarithms would not.
"""

import math
from functools import partial

import torch
from scipy.optimize import minimize
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.value.tuning import likelihood_loss

LEAST_RIDGE = 0.02
"""A share of the local kernels' variance. With less noise the GP overshoots between its points, and
each maximum feeds that back."""
JITTER = 1e-6
"""This share of the prior variance is noise too, or far states would leave the rest no digits."""
LEVEL_VARIANCE = 10.0
"""Of the quadratic's constant. It is wide, since the values may lie far under their ceiling."""
PRIOR_STD = 2.0
"""Of the Gaussian prior on each logarithm: wide, so that a dimension or a term can drop out."""
LOG_RANGE = (-7.0, 4.0)
"""Beyond this a term is as good as absent, or leaves the others no digits."""
FIT_SAMPLE = 150
"""The decisions in one fit, whose cost is cubic in them."""
EXTREMES = 10
"""So many of them are those furthest from the prior mean. A fit that missed a rare jump would leave
no noise for it, and the GP would take it for a pit in V."""
FIT_EVALUATIONS = 20
"""Each fit starts from the last, so a rough one will do."""


def default_logs(like: Tensor, state_dim: int) -> Tensor:
    """The logarithms of the hyperparameters before any fit, in the order of `NextStateKernel`.

    They stand for a smooth and mostly quadratic V, which the next state explains with little noise.
    """
    gains = [-(1 + math.log(state_dim)) / 2] * state_dim
    slopes = [1.0] * state_dim
    return like.new_tensor([*gains, *slopes, 0.0, 0.0, -2.0, -1.0])


class NextStateKernel:
    """The kernel at fixed hyperparameters, differentiable in their `logs`.

    Attributes:
        gains: one over the Matern's length-scale in each dimension.
        slopes: the scale of each dimension in the quadratic.
        linear_variance: the factor on the quadratic's linear part.
    """

    def __init__(self, logs: Tensor, grid_kernel: StateActionCovariance) -> None:
        self.logs = logs
        self.grid_kernel = grid_kernel
        self.state_dim = grid_kernel.state_dim
        values = logs.exp()
        self.gains, self.slopes = values[:-4].view(2, -1)
        self.growth = values[-4]
        self.linear_variance = values[-3] ** 2
        self.grid_weight = values[-2] ** 2
        self.ridge = values[-1] ** 2 + LEAST_RIDGE * (1 + self.grid_weight)
        self._stretch = math.sqrt(5) * self.gains

    @property
    def covariance(self) -> Covariance:
        return Covariance(self.matrix, self.diagonal)

    def matrix(self, a: Tensor, b: Tensor, on_pairs: Tensor | None = None) -> Tensor:
        """k(a, b). `on_pairs` is k_grid, if the caller has a quicker way to it."""
        d = self.state_dim
        if on_pairs is None:
            on_pairs = self.grid_kernel.matrix(a[..., d + 1 :], b[..., d + 1 :])
        local = _matern52(a[..., :d] * self._stretch, b[..., :d] * self._stretch)
        local = local.addcmul(on_pairs, self.grid_weight)
        products = (a[..., :d] * self.slopes**2) @ b[..., :d].mT
        sizes = self.size(a)[..., :, None] * self.size(b)[..., None, :]
        return self._quadratic(products).addcmul(local, sizes)

    def diagonal(self, x: Tensor) -> Tensor:
        products = (x[..., : self.state_dim] * self.slopes).square().sum(-1)
        return self._quadratic(products) + self.local_variance(x)

    def local_variance(self, x: Tensor) -> Tensor:
        """The prior variance, less the quadratic's."""
        return (1 + self.grid_weight) * self.size(x) ** 2

    def noise(self, x: Tensor) -> Tensor:
        return self.ridge * self.size(x) ** 2 + JITTER * self.diagonal(x)

    def size(self, x: Tensor) -> Tensor:
        """c."""
        return 1 + self.growth * self.shortfalls(x)

    def shortfalls(self, x: Tensor) -> Tensor:
        return x[..., self.state_dim]

    def _quadratic(self, products: Tensor) -> Tensor:
        return products * (products + self.linear_variance) + LEVEL_VARIANCE


def _matern52(a: Tensor, b: Tensor) -> Tensor:
    """At inputs that are already scaled. The ridge is far above the rounding of these distances."""
    a_norms = a.square().sum(-1, keepdim=True)
    b_norms = b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, a_norms, torch.ones_like(a_norms)], -1)
    right = torch.cat([b, torch.ones_like(b_norms), b_norms], -1)
    squares = (left @ right.mT).clamp(1e-30, 3600)  # subnormal numbers are slow
    r = squares.sqrt()
    decay = (-r).exp()
    return decay.addcmul(decay, r.add(squares, alpha=1 / 3))


def tuned_logs(kernel: NextStateKernel, features: Tensor, targets: Tensor) -> Tensor:
    """Maximise the marginal likelihood of centred `targets` times the prior, from `kernel` on."""
    ranked = (targets / kernel.size(features)).abs().argsort(descending=True, stable=True)
    rows = torch.cat([ranked[:EXTREMES], thin(ranked[EXTREMES:], FIT_SAMPLE - EXTREMES)])
    if not targets[rows].any():
        return kernel.logs
    features = features[rows].clone()  # autograd cannot use what a pass has made
    pairs = features[:, kernel.state_dim + 1 :]
    loss = partial(
        _loss,
        grid_kernel=kernel.grid_kernel,
        features=features,
        on_pairs=kernel.grid_kernel.matrix(pairs, pairs),
        targets=targets[rows, None].clone(),
    )
    start = kernel.logs.numpy(force=True)
    bounds = [LOG_RANGE] * len(start)
    effort = {"maxfun": FIT_EVALUATIONS}
    with torch.enable_grad():
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=effort).x
    return features.new_tensor(best)


def _loss(
    variables: Array,
    *,
    grid_kernel: StateActionCovariance,
    features: Tensor,
    on_pairs: Tensor,
    targets: Tensor,
) -> tuple[float, Array]:
    logs = features.new_tensor(variables).requires_grad_()
    kernel = NextStateKernel(logs, grid_kernel)
    gram = kernel.matrix(features, features, on_pairs) + kernel.noise(features).diag()
    loss, slope = likelihood_loss(gram.detach(), targets)
    prior = ((logs - default_logs(logs, kernel.state_dim)) / PRIOR_STD).square().sum() / 2
    ((slope * gram).sum() + prior).backward()
    assert logs.grad is not None
    return (loss + prior).item(), logs.grad.numpy(force=True)
