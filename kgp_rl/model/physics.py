"""A user's rough model of the plant, as the GP's prior mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from kgp_rl.core.arrays import Array
from kgp_rl.data.functions import own_copy
from kgp_rl.errors import InputError
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window

EVALUATIONS = 100
"""Of the user's function and its gradient, in one fit of its parameters."""


@dataclass
class Physics:
    """`function` is the user's, or a copy of their module with the fitted `parameters`."""

    parameters: Array
    repeat: int
    """The steps of the function in one step of the model."""
    function: Any = None

    def attach(self, function: Any) -> None:
        """Code is never saved, so a loaded model is given the function again."""
        self.function = own_copy(function)
        if (count := sum(p.numel() for p in _free(self.function))) != len(self.parameters):
            raise InputError(
                f"It was saved with a physics of {len(self.parameters)} parameters, and this one "
                f"has {count}. Pass the one that it was fitted with."
            )
        vector_to_parameters(torch.tensor(self.parameters), _free(self.function))

    def change(self, window: Window, x: Tensor) -> Tensor:
        """Of the predicted states, for inputs x (n, d)."""
        seen = x[:, : window.observed]
        sensors = window.sensors
        encoding = window.encoding
        decoding = x.new_tensor(window.decoding)
        actions = x[:, window.width :] @ decoding[:-1] + decoding[-1]
        after = seen
        for _ in range(self.repeat):
            result = self.function(after.clone(), actions.clone())
            after = torch.cat([result[:, :sensors].to(x), seen[:, sensors:]], 1)
        moves = (after - seen)[:, encoding.plain]
        if not len(encoding.sines):
            return moves
        now, then = (
            torch.atan2(o[:, encoding.sines], o[:, encoding.cosines]) for o in (seen, after)
        )
        return torch.cat([moves, (then - now + math.pi) % math.tau - math.pi], 1)

    def __call__(self, window: Window, x: Array) -> Array:
        with torch.no_grad():
            return self.change(window, torch.from_numpy(x)).numpy()

    def with_slopes(self, window: Window, x: Array, scale: Array) -> tuple[Array, Array]:
        """By central differences, in steps that are small beside each input's `scale`."""
        read = np.r_[: window.observed, window.width : x.shape[1]]
        sizes = 1e-6 * np.minimum(scale[read], 1 + np.abs(x[:, read]).max(0))
        nudges = np.eye(x.shape[1])[read] * sizes[:, None]
        tried = x + np.vstack([0 * nudges[:1], nudges, -nudges])[:, None]
        values = self(window, tried.reshape(-1, x.shape[1])).reshape(*tried.shape[:2], -1)
        (up, down) = np.split(values[1:], 2)
        slopes = np.zeros((*values.shape[1:], x.shape[1]))
        slopes[..., read] = np.moveaxis(up - down, 0, -1) / (2 * sizes)
        return values[0], slopes


def fit_physics(function: Any, window: Window, steps: Steps, repeat: int) -> Physics:
    """Fit a module's parameters to the changes, each under a prior as wide as its given value."""
    physics = Physics(np.zeros(0), repeat, own_copy(function))
    free = _free(physics.function)
    x = torch.from_numpy(steps.x)
    y = torch.from_numpy(steps.y)
    require_finite(physics(window, steps.x), window, steps.x)
    if not free:
        return physics
    given = parameters_to_vector(free).detach()
    units = torch.where(given != 0, given.abs(), 1.0)
    floors = 1e-12 * y.var(0) + 1e-300

    def loss_and_gradient(moves: Array) -> tuple[float, Array]:
        vector_to_parameters(given + units * torch.from_numpy(moves), free)
        loss = ((physics.change(window, x) - y).square().mean(0) + floors).log().sum() / 2
        if not (loss.isfinite() and loss.requires_grad):
            return 1e3, 0 * moves
        parts = torch.autograd.grad(loss, free, allow_unused=True, materialize_grads=True)
        gradient = (torch.cat([part.flatten() for part in parts]) * units).nan_to_num().numpy()
        return loss.item() + float(moves @ moves) / 2 / len(x), gradient + moves / len(x)

    with torch.enable_grad():
        start = np.zeros(len(given))
        effort = {"maxfun": EVALUATIONS}
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=effort)
    physics.parameters = given.numpy() + units.numpy() * best.x
    physics.attach(function)
    return physics


def require_finite(changes: Array, window: Window, x: Array) -> Array:
    for row in x[~np.isfinite(changes).all(1)][:1]:
        state = row[: window.observed].tolist()
        raise InputError(
            f"physics gave a NaN or an infinity at the state {state}. Clamp its input."
        )
    return changes


def _free(function: Any) -> list[nn.Parameter]:
    is_module = isinstance(function, nn.Module)
    return [p for p in function.parameters() if p.requires_grad] if is_module else []
