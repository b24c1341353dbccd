"""NOVI's surrogate: [Y] algorithm 3, lines 7 to 9."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.basic import OntoSphere
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.posterior import pieces, standard_deviation
from kgp_rl.projection.span import Number
from kgp_rl.value.batch import Batch
from kgp_rl.value.network import TangentGram, TwoLayerNetwork, fit_network
from kgp_rl.value.nodes import Nodes, Value
from kgp_rl.value.scales import Kernels
from kgp_rl.value.setup import Setup
from kgp_rl.value.surrogates.base import Predictor, Surrogate, pair_with_actions

MAX_INPUTS = 256
"""There are width x inputs tangent features, and their Gram matrix is factorised."""


class SphereInputs(nn.Module):
    """(state, action) as a unit vector: numbers are rescaled, and categories are one-hot.

    Output j is (x[sources_j] - centres_j) / scales_j, or [x[sources_j] = centres_j] if scales_j
    is 0.
    """

    sources: Tensor
    centres: Tensor
    scales: Tensor

    def __init__(self, sources: Tensor, centres: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.register_buffer("sources", sources)
        self.register_buffer("centres", centres)
        self.register_buffer("scales", scales)
        self.onto_sphere = OntoSphere()

    @classmethod
    def of(cls, centre: Tensor, scale: Tensor, categories: list[range | None]) -> "SphereInputs":
        rows: list[tuple[int, float, float]] = []
        for i, values in enumerate(categories):
            if values:
                rows += [(i, value, 0) for value in values]
            else:
                rows.append((i, centre[i].item(), scale[i].item()))
        sources, centres, scales = centre.new_tensor(rows).T
        return cls(sources.long(), centres, scales)

    def forward(self, x: Tensor) -> Tensor:
        shifted = x[..., self.sources] - self.centres
        return self.onto_sphere(torch.where(self.scales > 0, shifted / self.scales, shifted == 0))


class NetworkSurrogate(Surrogate, kind="network"):
    """A trained network for each stage, with the bonus (3.12) from its tangent features.

    A stage with data of its own stores each feature at the weights first fitted after it was seen,
    (3.11). Pooled stages share one matrix, at the initial weights.

    With `normalised`, the tangent kernel is scaled to a variance of about 1 and the targets to a
    size of 1, so that `ridge` and beta mean what they mean for a GP. A fit's weights are the
    network's, flattened, followed by the targets' unit.
    """

    def __init__(
        self,
        network: TwoLayerNetwork,
        inputs: SphereInputs,
        grid: Tensor,
        ridge: float,
        *,
        pooled: bool,
        normalised: bool = False,
        gram: TangentGram | None = None,
    ) -> None:
        self.network = network
        self.inputs = inputs
        self.grid = grid
        self.ridge = ridge
        self.pooled = pooled
        self.paths_depend_on_weights = not pooled
        self._normalised = normalised
        if gram is None:
            axes = torch.eye(network.initial.shape[1]).to(grid)
            variance = network.slopes(axes, network.initial).square().sum(1).mean().item()
            penalty = ridge * variance if normalised else ridge
            gram = TangentGram(penalty, network.features(axes[:0], network.initial))
        self.gram = gram
        self._stored = 0
        """The rows whose features `gram` holds."""
        self._latest: dict[int, Tensor] = {}
        """Each stage's last weights, from which its next fit starts."""

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        super().update(data, new, nodes)
        self._z = self.inputs(data.inputs)
        if self.pooled:
            self._store(self.network.initial)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        targets = self.targets(value, prior)
        unit = 1.0
        if self._normalised and len(targets):
            unit = targets.abs().max().item() or 1.0
        start = self._latest.get(stage, self._latest.get(stage + 1, self.network.initial))
        weights = fit_network(self.network, self._z, targets / unit, start, self.gram)
        self._latest[stage] = weights
        self._store(weights)
        return torch.cat([weights.flatten(), weights.new_tensor([unit])])

    def query(self, states: Tensor) -> tuple[Tensor, Tensor | None]:
        z = self._pairs(states)
        return z, self._std(z, self.network.initial) if self.pooled else None

    def predict(self, query: tuple[Tensor, Any], weights: Tensor) -> tuple[Tensor, Tensor]:
        z, std = query
        if std is None:
            std = self._std(z, self._layer(weights))
        return self._mean(z, weights), std

    def information_gain(self) -> float:
        return self.gram.information_gain()

    def path_weights(self, prior: Any, count: int, rng: Any) -> Tensor:
        """Draws of the change in the network's weights, with the covariance ridge Lambda^-1."""
        normal = self.grid.new_tensor(rng.normal(size=(count, self.network.initial.numel())))
        return math.sqrt(self.ridge) * torch.stack([self.gram.draw(row, rng) for row in normal])

    def paths(self, states: Tensor, prior: Tensor, path_weights: Tensor, weights: Tensor) -> Tensor:
        layer = self.network.initial if self.pooled else self._layer(weights)
        pairs = self._pairs(states)
        parts = [path_weights @ self.network.features(z, layer).T for z in pieces(pairs)]
        return torch.cat(parts, 1).view_as(prior)

    def checkpoint(self) -> dict[str, Any]:
        return {"gram": vars(self.gram).copy(), "latest": self._latest.copy()}

    def restore(self, saved: dict[str, Any], data: Batch, nodes: Nodes) -> None:
        self.gram = TangentGram.restored(**saved["gram"])
        self._latest = saved["latest"]
        self._stored = data.size
        self.update(data, data.empty(), nodes)

    def freeze(self) -> dict[str, Any]:
        return {
            "type": "network",
            "options": self.network.options,
            "network": dict(self.network.state_dict()),
            "inputs": dict(self.inputs.state_dict()),
            "grid": self.grid,
            "gram_rows": self.gram.rows,
            "gram_lower": self.gram.lower,
            "ridges": [self.ridge, self.gram.ridge],
            "pooled": self.pooled,
        }

    @classmethod
    def frozen_predictor(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, with_std: bool
    ) -> Predictor:
        network = TwoLayerNetwork(frozen["network"]["initial"].shape[1], **frozen["options"])
        network.load_state_dict(frozen["network"], assign=True)
        ridge, penalty = frozen["ridges"]
        inputs = SphereInputs(**frozen["inputs"])
        gram = TangentGram.restored(
            ridge=penalty, rows=frozen["gram_rows"], lower=frozen["gram_lower"]
        )
        surrogate = cls(network, inputs, frozen["grid"], ridge, pooled=frozen["pooled"], gram=gram)

        def predict(states: Tensor) -> tuple[Tensor, Tensor | None]:
            if with_std:
                return surrogate.predict(surrogate.query(states), weights)
            return surrogate._mean(surrogate._pairs(states), weights), None

        return predict

    def _layer(self, weights: Tensor) -> Tensor:
        """The network's own part of a fit's weights."""
        return weights[:-1].view_as(self.network.initial)

    def _mean(self, z: Tensor, weights: Tensor) -> Tensor:
        unit = weights[-1]
        return unit * self.network(z, self._layer(weights)).view(-1, len(self.grid))

    def _pairs(self, states: Tensor) -> Tensor:
        return self.inputs(pair_with_actions(states, self.grid)).flatten(0, 1)

    def _store(self, weights: Tensor) -> None:
        """Add the features of the new rows, at `weights`, to the Gram matrix."""
        if self._stored < len(self._z):
            self.gram.extend(self.network.features(self._z[self._stored :], weights))
            self._stored = len(self._z)

    def _std(self, z: Tensor, weights: Tensor) -> Tensor:
        parts = [self.gram.quadratic(self.network.features(c, weights)) for c in pieces(z)]
        bonus = standard_deviation(torch.cat(parts)).view(-1, len(self.grid))
        return math.sqrt(self.ridge) * bonus


def network_surrogate(setup: Setup, kernels: Kernels, ridge: float) -> NetworkSurrogate:
    task = setup.task
    config = setup.config
    options = config.network
    least, most = setup.grid.aminmax(dim=0)
    lows = [*task.observations.low, *least.tolist()]
    highs = [*task.observations.high, *most.tolist()]
    is_category = [*setup.categorical, *[task.actions.discrete] * len(least)]
    categories = [
        range(int(low), int(high) + 1) if category else None
        for low, high, category in zip(lows, highs, is_category, strict=True)
    ]
    size = sum(len(values) if values else 1 for values in categories)
    if size > MAX_INPUTS:
        raise InputError(
            f"With one-hot categories the network has {size:,} inputs, and the limit is "
            f"{MAX_INPUTS}. Use agent=kovi."
        )
    centre = torch.cat([kernels.centre, (least + most) / 2])
    inputs = SphereInputs.of(centre, torch.cat([kernels.lengths, (most - least) / 2]), categories)
    network = TwoLayerNetwork(len(inputs.sources) + 1, seed=task.seed, **vars(options))
    return NetworkSurrogate(
        network.to(centre.device),
        inputs,
        setup.grid,
        ridge,
        pooled=config.pooled,
        normalised=not config.textbook,
    )
