"""A user's rough model of the plant, as the GP's prior mean."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from kgp_rl.core.arrays import Array
from kgp_rl.data.functions import own_copy
from kgp_rl.errors import InputError
from kgp_rl.model.angles import short_way
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window
from kgp_rl.utils.differences import central_differences

EVALUATIONS = 100
"""The most evaluations of the user's function and its gradient, in one fit of its parameters."""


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
        free = _free_parameters(self.function)
        count = sum(parameter.numel() for parameter in free)
        if count != len(self.parameters):
            raise InputError(
                f"It was saved with a physics of {len(self.parameters)} parameters, and this one "
                f"has {count}. Pass the one that it was fitted with."
            )
        vector_to_parameters(torch.tensor(self.parameters), free)

    def change(self, window: Window, x: Tensor) -> Tensor:
        """The outputs' changes (n, outputs), for inputs x (n, d)."""
        before = x[:, : window.observed]
        sensors = window.sensors
        encoding = window.encoding
        decoding = x.new_tensor(window.decoding)
        actions = x[:, window.width :] @ decoding[:-1] + decoding[-1]
        after = before
        for _ in range(self.repeat):
            result = self.function(after.clone(), actions.clone())
            after = torch.cat([result[:, :sensors].to(x), before[:, sensors:]], 1)
        changes = (after - before)[:, encoding.plain]
        if not len(encoding.sines):
            return changes
        angles_before = torch.atan2(before[:, encoding.sines], before[:, encoding.cosines])
        angles_after = torch.atan2(after[:, encoding.sines], after[:, encoding.cosines])
        is_dial = torch.tensor(encoding.sines == encoding.cosines, device=x.device)
        of_dials = (after - before)[:, encoding.sines]
        turns = torch.where(is_dial, of_dials, angles_after - angles_before)
        return torch.cat([changes, short_way(turns, x.new_tensor(encoding.turns))], 1)

    def __call__(self, window: Window, x: Array) -> Array:
        """`change`, for an array."""
        with torch.no_grad():
            return self.change(window, torch.from_numpy(x)).numpy()

    def with_slopes(self, window: Window, x: Array, scale: Array) -> tuple[Array, Array]:
        """The changes, and their Jacobians (n, outputs, d) by central differences.

        The steps are small beside each input's `scale`. The history has no effect.
        """
        read = np.r_[: window.observed, window.width : x.shape[1]]
        sizes = 1e-6 * np.minimum(scale[read], 1 + np.abs(x[:, read]).max(0))
        moves = np.eye(x.shape[1])[read] * sizes[:, None]
        differences = central_differences(partial(self, window), x, moves)
        slopes = np.zeros((*differences.values.shape, x.shape[1]))
        slopes[..., read] = differences.slopes.swapaxes(1, 2) / sizes
        return differences.values, slopes


def fit_physics(function: Any, window: Window, steps: Steps, repeat: int) -> Physics:
    """The user's `function`, with its parameters fitted to the `steps` if it is a torch module."""
    physics = Physics(np.zeros(0), repeat, own_copy(function))
    if _free_parameters(physics.function):
        physics.parameters = _best_parameters(physics, window, steps)
        physics.attach(function)
    return physics


def _best_parameters(physics: Physics, window: Window, steps: Steps) -> Array:
    """The most probable ones, if each output has a Gaussian noise of unknown variance.

    Each parameter has a Gaussian prior around its given value, with that value's size as its std.
    """
    free = _free_parameters(physics.function)
    x = torch.from_numpy(steps.x)
    y = torch.from_numpy(steps.y)
    given = parameters_to_vector(free).detach()
    units = torch.where(given != 0, given.abs(), 1.0)
    least_variances = 1e-12 * y.var(0) + 1e-300

    def loss_and_gradient(moves: Array) -> tuple[float, Array]:
        """The negative log posterior per row, with the parameters at given + units x moves."""
        vector_to_parameters(given + units * torch.from_numpy(moves), free)
        variances = (physics.change(window, x) - y).square().mean(0) + least_variances
        loss = variances.log().sum() / 2
        if not (loss.isfinite() and loss.requires_grad):
            return 1e3, np.zeros_like(moves)  # a high plateau, from which the search backs off
        parts = torch.autograd.grad(loss, free, allow_unused=True, materialize_grads=True)
        gradient = (torch.cat([part.flatten() for part in parts]) * units).nan_to_num().numpy()
        return loss.item() + float(moves @ moves) / 2 / len(x), gradient + moves / len(x)

    start = np.zeros(len(given))
    options = {"maxfun": EVALUATIONS}
    with torch.enable_grad():
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return given.numpy() + units.numpy() * best.x


def require_finite(changes: Array, window: Window, x: Array) -> Array:
    """Return the `changes` at inputs x, or name the first state at which they are not finite."""
    finite = np.isfinite(changes).all(1)
    if not finite.all():
        state = x[finite.argmin(), : window.observed].tolist()
        raise InputError(
            f"physics gave a NaN or an infinity at the state {state}. Clamp its input."
        )
    return changes


def _free_parameters(function: Any) -> list[nn.Parameter]:
    if not isinstance(function, nn.Module):
        return []
    return [parameter for parameter in function.parameters() if parameter.requires_grad]
