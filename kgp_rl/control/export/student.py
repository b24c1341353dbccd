"""The small network that stands in for MPC in an exported policy."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from kgp_rl.control.export import constants
from kgp_rl.core.arrays import Array
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import spread_of


class Student(nn.Module):
    """From observations to flat actions: a linear law, plus two hidden layers."""

    centre: Tensor
    gain: Tensor
    actions: Tensor
    """Every discrete action, or the lowest and the highest of a box."""

    def __init__(self, observations: Array, normaliser: ActionNormaliser) -> None:
        super().__init__()
        size = observations.shape[1]
        width = constants.STUDENT_WIDTH
        self._table = normaliser.table
        extremes = np.outer([-1.0, 1.0], np.ones(normaliser.size))
        choices = extremes if normaliser.table is None else normaliser.table
        outputs = normaliser.size if normaliser.table is None else len(choices)
        buffers = observations.mean(0), 1 / spread_of(observations), normaliser.decode(choices)
        for name, value in zip(("centre", "gain", "actions"), buffers, strict=True):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        layer = partial(nn.Linear, dtype=torch.float32)
        self._whole = normaliser.whole
        self.linear = layer(size, outputs)
        layers = layer(size, width), layer(width, width), layer(width, outputs)
        self.hidden = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])

    def forward(self, observation: Tensor) -> Tensor:
        outputs = self._outputs(observation)
        if self._table is not None:
            return self.actions[outputs.argmax(1)]
        low = self.actions[0]
        high = self.actions[1]
        actions = torch.minimum(torch.maximum(low + (high - low) * (outputs + 1) / 2, low), high)
        return actions.round() if self._whole else actions

    def fit(self, observations: Array, controls: Array) -> None:
        x, y = (torch.tensor(part, dtype=torch.float32) for part in (observations, controls))
        labels = None if self._table is None else (y @ y.new_tensor(self._table).T).argmax(1)
        steps = constants.STUDENT_ITERATIONS
        optimiser = torch.optim.LBFGS(
            self.parameters(), 1, steps, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            outputs = self._outputs(x)
            if labels is None:
                # Past a bound is as good as on it. The loss is nearly |miss|, to leave no offset.
                misses = (outputs - y) * ~((y.abs() > 0.999) & (outputs * y > 1))
                total = (misses.square() + 1e-4).sqrt().mean()
            else:
                total = nn.functional.cross_entropy(outputs, labels)
            total = total + 1e-6 * sum(p.square().sum() for p in self.parameters())
            total.backward()
            return total

        optimiser.step(loss)

    def _outputs(self, observation: Tensor) -> Tensor:
        x = (observation - self.centre) * self.gain
        return self.linear(x) + self.hidden(x)
