"""What the backward pass, the actor and the policy file ask of a surrogate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.stage_gp import StageGP
from kgp_rl.projection.span import Number
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Nodes, Value

Predictor = Callable[[Any], tuple[Tensor, Any]]
"""From states (n, d) to a mean and its std, each (n, A). The std is None if nobody asked for it."""


class Surrogate(ABC):
    """The regression of r + V(s') on (s, a), read at all of an agent's actions at once.

    Stages that pool their data share one, and differ in their weights.
    """

    kinds: ClassVar[dict[str, type["Surrogate"]]] = {}
    """The class that reads each "type" of `freeze`. A subclass enters with `kind=`."""
    paths_depend_on_weights = False
    """Whether a sampled path changes with the fit, so that it cannot be remembered."""
    refreshes = False
    """Whether its `lookup` can `add` decisions."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kinds[kind] = cls

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        """Take in `new`, the last rows of `data`. The next V will be given on `nodes`."""
        self._rewards = data.rewards
        self._alive = data.alive
        self._next_values = nodes.reader(data.next_states)

    def targets(self, value: Value, prior: Number) -> Tensor:
        """One centred Bellman target for each row of the data."""
        next_values = self._next_values(value)
        return bellman_target(self._rewards, next_values, alive=self._alive, prior=prior)

    @abstractmethod
    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        """The weights of the fit to r + V(s') - prior, where `value` is the next stage's V."""

    @abstractmethod
    def query(self, states: Tensor) -> Any:
        """All that `predict` can know about `states` (n, d) before there are weights."""

    @abstractmethod
    def predict(self, query: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, less the prior, and the standard deviation, each (n, A)."""

    @abstractmethod
    def information_gain(self) -> Any:
        """log det(I + K / ridge) / 2."""

    @abstractmethod
    def freeze(self) -> dict[str, Any]:
        """Its "type", and the tensors and plain data that `frozen_predictor` needs."""

    @classmethod
    @abstractmethod
    def frozen_predictor(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, with_std: bool
    ) -> Predictor:
        """`predict`, from the result of `freeze`."""

    @abstractmethod
    def path_weights(self, prior: Callable[[Tensor], Tensor], count: int, rng: Any) -> Tensor:
        """A row of weights for each of `count` paths. `prior` gives (n, count) at any inputs."""

    def paths(self, states: Tensor, prior: Tensor, path_weights: Tensor, weights: Tensor) -> Tensor:
        """The posterior's paths (count, n, A), less its mean, from the `prior`'s at `states`."""
        return prior + self.predict(self.query(states), path_weights)[0]

    def lookup(self, weights: Tensor) -> "Lookup":
        """A reader for acting. `weights` has a row for each stage that this surrogate serves."""
        return Lookup(self, weights)

    def checkpoint(self) -> dict[str, Any]:
        """What `restore` cannot compute again from the data, quickly and to the last digit."""
        return {}

    def restore(self, saved: dict[str, Any], data: Batch, nodes: Nodes) -> None:
        """Bring a new surrogate to the state of a `checkpoint` that was taken on `data`."""
        self.update(data, data, nodes)


class Regression(NamedTuple):
    """A stage's surrogate, ready for a backward pass."""

    surrogate: Surrogate
    nodes: Nodes
    """The states at which this stage's V is needed."""
    query: Any
    """`surrogate.query` at the nodes."""
    samples: int
    information_gain: float
    reward_surrogate: Surrogate | None = None


class Lookup:
    """Reads a surrogate one state at a time. Subclasses are faster, and take in new decisions."""

    def __init__(self, surrogate: Surrogate, weights: Tensor) -> None:
        self._surrogate = surrogate
        self._planned = weights

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        """The mean, less the prior, and the standard deviation of each action."""
        query = self._surrogate.query(self._planned.new_tensor(state[None]))
        mean, std = self._surrogate.predict(query, self._planned[row])
        return mean.numpy(force=True)[0], std.numpy(force=True)[0]

    def add(self, state: Array, action: Array, targets: Array) -> None:
        """Condition on a decision, with one centred target for each stage."""
        raise NotImplementedError


class AgentGP(StageGP):
    """A `StageGP` that an agent keeps up to date, at fixed hyperparameters.

    Its training targets are the rewards, which are the Bellman targets of the last stage.
    """

    def __init__(self, kernel: Any, ridge: float) -> None:
        super().__init__(kernel, ridge)
        self.likelihood.raw_noise.requires_grad_(False)

    def set_data(self, inputs: Tensor, rewards: Tensor) -> None:
        """Tell GPyTorch the data that `factor` has been brought to."""
        train_inputs = (inputs,) if inputs.shape[0] else None
        self.__dict__.update(train_inputs=train_inputs, _train_targets=rewards, _solved=None)

    def information_gain(self) -> Tensor:
        return self.factor.information_gain()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def _current(self, x: Tensor) -> Any:
        return self.factor


def pair_with_actions(states: Tensor, grid: Tensor) -> Tensor:
    """Each state followed by each action, shape (n, A, d)."""
    shape = (states.shape[0], len(grid), -1)
    return torch.cat([states.unsqueeze(1).expand(shape), grid.expand(shape)], -1)
