"""The two-layer network of [Y] section 2.3, its fit (3.9) and its tangent Gram matrix (3.11)."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from kgp_rl.errors import ConvergenceWarning
from kgp_rl.gp.kernels.ntk import RELU_POWERS, activation_slope
from kgp_rl.gp.posterior import cholesky, pieces
from kgp_rl.utils.memory import require_memory
from kgp_rl.utils.modes import is_traced

TOLERANCE = 1e-5
"""A fit ends when a step is predicted to gain less than this share of the loss."""
LINEAR = 1e-3
"""It also ends when a small step gains what was predicted to within this share, since the network
is then linear and that step was exact."""
SMALL_MOVE = 0.05
"""A step is small if it moves no neuron's input by more than about this."""
ROWS = 256
"""Rows evaluated at once, so that the hidden layer stays in the cache."""
MAX_STEPS = 500
"""A fit that takes more has left the region where the network is nearly linear, and it warns."""
RELINEARISE_EVERY = 5
"""A new tangent Gram matrix costs more than a step, so only a slow fit gets one, this often."""


class TwoLayerNetwork(nn.Module):
    """f(z; W) = output_scale x sum_j b_j act(input_scale x W_j.z + phase_j) / sqrt(width), (2.5).

    The second half of the neurons copies the first with opposite signs b, so f(z; initial) = 0.
    The signs never train, and only the sine has phases. Weights are passed in, because each
    stage has its own.
    """

    initial: Tensor
    signs: Tensor
    phases: Tensor

    def __init__(
        self,
        dimension: int,
        width: int,
        activation: str,
        input_scale: float = 1.0,
        output_scale: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.input_scale = input_scale
        self.options = {
            "width": width,
            "activation": activation,
            "input_scale": input_scale,
            "output_scale": output_scale,
        }
        self.gain = output_scale / math.sqrt(width)
        half = width // 2
        draw: dict[str, Any] = {
            "generator": torch.Generator().manual_seed(seed),
            "dtype": torch.float64,
        }
        initial = torch.randn(half, dimension, **draw) / math.sqrt(dimension)
        signs = 2 * torch.randint(2, (half,), **draw) - 1
        phases = 2 * math.pi * torch.rand(half, **draw)
        if activation != "sine":
            phases.zero_()
        self.register_buffer("initial", initial.repeat(2, 1))
        self.register_buffer("signs", torch.cat([signs, -signs]))
        self.register_buffer("phases", phases.repeat(2))

    def forward(self, z: Tensor, weights: Tensor) -> Tensor:
        """f at the unit vectors `z` (n, d)."""
        outer = self.gain * self.signs
        return torch.cat([self._hidden(part, weights) @ outer for part in pieces(z, ROWS)])

    def slopes(self, z: Tensor, weights: Tensor) -> Tensor:
        """(n, width), such that the gradient of f(z_i) in W_j is slopes_ij z_i."""
        slope = activation_slope(self.activation, self._inputs(z, weights))
        return slope * (self.gain * self.input_scale * self.signs)

    def pull_back(self, z: Tensor, weights: Tensor, errors: Tensor) -> Tensor:
        """The gradient of errors . f(z) in the weights."""
        total = torch.zeros_like(weights)
        for part, error in zip(z.split(ROWS), errors.split(ROWS), strict=True):
            total.addmm_(self.slopes(part, weights).T, error[:, None] * part)
        return total

    def features(self, z: Tensor, weights: Tensor) -> Tensor:
        """The tangent features (2.6), shape (n, width x d)."""
        fix = "Lower agent.network.width, or set agent.buffer."
        if not is_traced():
            require_memory(3 * len(z) * weights.numel(), "The network's tangent features", fix)
        return (self.slopes(z, weights).unsqueeze(2) * z.unsqueeze(1)).flatten(1)

    def _inputs(self, z: Tensor, weights: Tensor) -> Tensor:
        return torch.addmm(self.phases, z, weights.T, alpha=self.input_scale)

    def _hidden(self, z: Tensor, weights: Tensor) -> Tensor:
        u = self._inputs(z, weights)
        if self.activation == "sine":
            return u.sin_()
        return u * u if self.activation == "quadratic" else u.relu() ** RELU_POWERS[self.activation]


class TangentGram:
    """Lambda = ridge I + F^T F for rows of features F, in the smaller of its two forms.

    While there are fewer rows than features it keeps `rows` and factorises ridge I + F F^T.
    """

    def __init__(self, ridge: float, features: Tensor) -> None:
        self.ridge = ridge
        self.rows: Tensor | None = features[:0]
        self.extend(features)

    @classmethod
    def restored(cls, **attributes: Any) -> "TangentGram":
        """One whose attributes were saved."""
        gram = cls.__new__(cls)
        vars(gram).update(attributes)
        return gram

    def extend(self, features: Tensor) -> None:
        if self.rows is None:
            self._gram: Tensor = self._gram + features.T @ features
        else:
            rows = torch.cat([self.rows, features])
            self.rows = rows if len(rows) < rows.shape[1] else None
            self._gram = rows.T @ rows if self.rows is None else rows @ rows.T
        self.lower = cholesky(self._gram + self.ridge * torch.eye(len(self._gram)).to(features))

    def solve(self, vector: Tensor) -> Tensor:
        """Lambda^-1 vector."""
        column = (vector if self.rows is None else self.rows @ vector).unsqueeze(1)
        half = torch.linalg.solve_triangular(self.lower, column, upper=False)
        solved = torch.linalg.solve_triangular(self.lower.T, half, upper=True).squeeze(1)
        return solved if self.rows is None else (vector - solved @ self.rows) / self.ridge

    def draw(self, normal: Tensor, rng: Any) -> Tensor:
        """From a standard normal vector to one whose covariance is Lambda^-1."""
        if self.rows is None:
            return torch.linalg.solve_triangular(self.lower.T, normal[:, None], upper=True)[:, 0]
        noise = normal.new_tensor(rng.normal(size=len(self.rows)))
        return self.solve(math.sqrt(self.ridge) * normal + noise @ self.rows)

    def quadratic(self, features: Tensor) -> Tensor:
        """f^T Lambda^-1 f for each row f: the square of the bonus (3.12)."""
        columns = features.T if self.rows is None else self.rows @ features.T
        explained = torch.linalg.solve_triangular(self.lower, columns, upper=False).square().sum(0)
        if self.rows is None:
            return explained
        return (features.square().sum(1) - explained) / self.ridge

    def information_gain(self) -> float:
        return (self.lower.diagonal() / math.sqrt(self.ridge)).log().sum().item()


def fit_network(
    network: TwoLayerNetwork, z: Tensor, targets: Tensor, start: Tensor, gram: TangentGram
) -> Tensor:
    """Minimise sum (targets - f(z; W))^2 + ridge |W - initial|^2, from the weights `start`.

    This is gradient descent preconditioned by `gram`, which is exact in one step while the
    network is linear in its weights. If that is slow, it becomes Gauss-Newton.
    """
    ridge = gram.ridge
    weights = start

    def errors_and_loss(candidate: Tensor) -> tuple[Tensor, float]:
        errors = targets - network(z, candidate)
        penalty = ridge * (candidate - network.initial).square().sum()
        return errors, (errors @ errors + penalty).item()

    errors, loss = errors_and_loss(weights)
    for step in range(1, MAX_STEPS + 1):
        if step % RELINEARISE_EVERY == 0:
            gram = TangentGram(ridge, network.features(z, weights))
        descent = network.pull_back(z, weights, errors)
        descent = (descent - ridge * (weights - network.initial)).flatten()
        direction = gram.solve(descent)
        predicted_gain = (descent @ direction).item()
        length = 1.0
        while True:  # a backtracking line search
            if length * predicted_gain <= TOLERANCE * loss + 1e-20:
                return weights
            trial = weights + length * direction.view_as(weights)
            trial_errors, trial_loss = errors_and_loss(trial)
            if trial_loss <= loss - 0.5 * length * predicted_gain:
                break
            length /= 2
        is_small = length == 1 and network.input_scale * direction.abs().max() < SMALL_MOVE
        if is_small and abs(loss - trial_loss - predicted_gain) <= LINEAR * predicted_gain:
            return trial
        weights = trial
        errors = trial_errors
        loss = trial_loss
    message = "A network's fit did not converge. Raise agent.network.width or output_scale."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return weights
