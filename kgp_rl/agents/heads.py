"""A frozen surrogate as tensors, with the weights of the stages that it serves."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from kgp_rl.kernels.covariance import Covariance
from kgp_rl.models.factors import standard_deviation
from kgp_rl.models.network import TwoLayerNetwork, tangent_quadratic
from kgp_rl.planning.backups import Backup, KernelBackup, pair_with_actions
from kgp_rl.planning.config import NetworkConfig
from kgp_rl.planning.neural import NetworkBackup, SphereInputs
from kgp_rl.planning.table import TableBackup


def export(backup: Backup, weights: Tensor, network: NetworkConfig) -> dict[str, Any]:
    """The plain data from which `HEADS[data["type"]]` is built."""
    if isinstance(backup, KernelBackup):
        eye = torch.eye(len(backup.states)).to(weights)
        data: dict[str, Any] = {
            "type": "kernel",
            "states": backup.states,
            "action_columns": backup.action_columns,
            "action_variances": backup.action_variances,
            "explainer": backup.factor.explain(eye),
        }
    elif isinstance(backup, TableBackup):
        stds = (backup.ridge * backup.shares).sqrt()
        data = {"type": "table", "states": backup.states.rows, "stds": stds}
    else:
        assert isinstance(backup, NetworkBackup)
        data = {
            "type": "network",
            "options": vars(network).copy(),
            "network": dict(backup.network.state_dict()),
            "inputs": dict(backup.inputs.state_dict()),
            "grid": backup.grid,
            "gram_rows": backup.gram.rows,
            "gram_lower": backup.gram.lower,
            "ridges": [backup.ridge, backup.gram.ridge],
            "pooled": backup.pooled,
        }
    return {**data, "weights": weights}


class Head(nn.Module):
    """`mean` and `std` map states (n, d) to (n, A), for the stage in row `row` of the weights."""

    if TYPE_CHECKING:  # the buffers are named by `export`

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__()
        for name, value in data.items():
            if value is None or isinstance(value, Tensor):
                self.register_buffer(name, value)


class KernelHead(Head):
    def mean(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        return kernel.matrix(states, self.states) * self.weights[row] @ self.action_columns

    def std(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        rows = kernel.matrix(states, self.states).unsqueeze(1) * self.action_columns.T
        prior = torch.outer(kernel.diagonal(states), self.action_variances)
        return standard_deviation(prior - (rows @ self.explainer * rows).sum(-1))


class TableHead(Head):
    def mean(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        return self.weights[row, self._ids(states)]

    def std(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        return self.stds[self._ids(states)]

    def _ids(self, states: Tensor) -> Tensor:
        """An unknown state gets the last row."""
        matches = (states.unsqueeze(1) == self.states).all(-1)
        return torch.constant_pad_nd(matches.byte(), (0, 1), 1).argmax(1)


class NetworkHead(Head):
    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__(data)
        self.inputs = SphereInputs(**data["inputs"])
        self.network = TwoLayerNetwork(data["network"]["initial"].shape[1], **data["options"])
        self.network.load_state_dict(data["network"])
        (self.ridge, self.penalty), self.pooled = data["ridges"], data["pooled"]

    def mean(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        values = self.network(self._z(states), self._layer(row))
        return self.weights[row, -1] * values.view(len(states), -1)

    def std(self, states: Tensor, row: int, kernel: Covariance) -> Tensor:
        layer = self.network.initial if self.pooled else self._layer(row)
        features = self.network.features(self._z(states), layer)
        squares = tangent_quadratic(self.penalty, self.gram_rows, self.gram_lower, features)
        return math.sqrt(self.ridge) * standard_deviation(squares).view(len(states), -1)

    def _z(self, states: Tensor) -> Tensor:
        return self.inputs(pair_with_actions(states, self.grid)).flatten(0, 1)

    def _layer(self, row: int) -> Tensor:
        return self.weights[row, :-1].view_as(self.network.initial)


HEADS = {"kernel": KernelHead, "table": TableHead, "network": NetworkHead}
