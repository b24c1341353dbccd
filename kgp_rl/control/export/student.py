"""The small network that stands in for MPC in an exported policy."""

from functools import partial

import torch
from torch import Tensor, nn

from kgp_rl.core.arrays import Array
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import spread_of

WIDTH = 48
"""The neurons in each hidden layer. A few thousand examples cannot determine many more."""
ITERATIONS = 800
"""Of L-BFGS in each fit. They bound the time that an export takes."""


class Student(nn.Module):
    """From observations to flat actions: a linear law, plus two hidden layers.

    Its outputs are the normalised actions or, if actions are discrete, a logit for each.
    """

    centre: Tensor
    gain: Tensor
    """The observations are standardised as (observation - centre) * gain."""
    actions: Tensor
    """Every discrete action, or the lowest and the highest of a box."""

    def __init__(self, observations: Array, normaliser: ActionNormaliser) -> None:
        super().__init__()
        self._table = normaliser.table
        self._whole = normaliser.whole
        if normaliser.table is None:
            controls = normaliser.full_range
            outputs = normaliser.size
        else:
            controls = normaliser.table
            outputs = len(controls)
        self.register_buffer("centre", _float32(observations.mean(0)))
        self.register_buffer("gain", _float32(1 / spread_of(observations)))
        self.register_buffer("actions", _float32(normaliser.decode(controls)))
        inputs = observations.shape[1]
        layer = partial(nn.Linear, dtype=torch.float32)
        self.linear = layer(inputs, outputs)
        self.hidden = nn.Sequential(
            layer(inputs, WIDTH), nn.SiLU(), layer(WIDTH, WIDTH), nn.SiLU(), layer(WIDTH, outputs)
        )

    def forward(self, observation: Tensor) -> Tensor:
        outputs = self._outputs(observation)
        if self._table is not None:
            return self.actions[outputs.argmax(1)]
        low = self.actions[0]
        high = self.actions[1]
        actions = torch.minimum(torch.maximum(low + (high - low) * (outputs + 1) / 2, low), high)
        return actions.round() if self._whole else actions

    def fit(self, observations: Array, controls: Array) -> None:
        """Go on from the present weights, toward the normalised actions `controls`."""
        inputs = _float32(observations)
        targets = _float32(controls)
        if self._table is not None:
            targets = (targets @ _float32(self._table).T).argmax(1)
        criterion = _control_loss if self._table is None else nn.functional.cross_entropy
        optimiser = torch.optim.LBFGS(
            self.parameters(), max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            misfit = criterion(self._outputs(inputs), targets)
            total = misfit + 1e-6 * sum(weights.square().sum() for weights in self.parameters())
            total.backward()
            return total

        optimiser.step(loss)

    def _outputs(self, observation: Tensor) -> Tensor:
        standardised = (observation - self.centre) * self.gain
        return self.linear(standardised) + self.hidden(standardised)


def _control_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """A smoothed absolute error. A squared one would ignore the small errors that leave offsets."""
    # An output beyond a bound is clipped, so it is right if the target is on that bound.
    rightly_saturated = (targets.abs() > 0.999) & (outputs * targets > 1)
    errors = (outputs - targets).masked_fill(rightly_saturated, 0)
    return (errors.square() + 1e-4).sqrt().mean()


def _float32(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
