"""Every option of a value learner, with its default. docs/configuration.md explains them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kgp_rl.core.task import EXPLORATIONS, ViewConfig
from kgp_rl.gp.kernels.config import ACTIVATIONS
from kgp_rl.utils.options import option


class Parts(NamedTuple):
    """What distinguishes one agent from another."""

    surrogate: str | None
    """The regression of Q: gp or network. The random agent has none."""
    value_step: str
    bonus: bool = True
    """Without one, the agent explores by epsilon-greedy."""
    kernel: str = "matern32"


AGENTS = {
    "kovi_proj": Parts("gp", "project"),
    "kovi0": Parts("gp", "ridge"),
    "lsvi_eps": Parts("gp", "ridge", bonus=False),
    "kovi": Parts("gp", "clip"),
    "lsvi_ucb": Parts("gp", "clip", kernel="linear"),
    "ucbvi": Parts("gp", "clip", kernel="delta"),
    "novi": Parts("network", "clip"),
    "random": Parts(None, "clip", bonus=False),
}


GRID_POINTS = 3
"""The values of each dimension of a box in a grid, unless `action_grid` is set."""


@dataclass
class ProjectionConfig:
    solver: str = option("auto", choices=("auto", "cvxpylayers"))
    radius: float | None = option(None, above=0)
    grow_radius: bool = False
    optimistic: bool = False
    anchors: str = option("pivoted", choices=("pivoted", "observed", "grid"))
    max_anchors: int = option(600, least=1, below=5001)
    weights: str = option("uniform", choices=("uniform", "visits"))


@dataclass
class NetworkConfig:
    width: int = option(64, least=2)
    activation: str = option("sine", choices=ACTIVATIONS)
    input_scale: float = option(16.0, above=0)
    output_scale: float = option(1000.0, above=0)


@dataclass
class EpsilonConfig:
    start: float = option(0.3, least=0)
    decay: float = option(0.97, above=0)
    end: float = option(0.02, least=0)


@dataclass
class ValueConfig(ViewConfig):
    name: str = option("kovi_proj", choices=AGENTS)
    ridge: float | None = option(None, above=0)
    reward: str = option("learned", choices=("learned", "known", "separate"))
    reward_ridge: float | None = option(None, above=0)
    pooled: bool = True
    prior_mean: str = option("ceiling", choices=("ceiling", "zero", "floor"))
    exploration: str = option("ucb", choices=EXPLORATIONS)
    probe: bool = True
    """Whether the ceiling has an optimism margin."""
    refresh: bool = True
    repeat: int | None = option(None, least=1)
    lookahead: Any = "auto"
    """A number of decisions, or None for the whole horizon."""
    impatience: float = option(0.25, least=0, below=1)
    """The step penalty over the whole lookahead, as a share of the best final reward."""
    action_grid: Any = None
    action_sharing: float = option(0.5, least=0, below=1)
    learn_hyperparameters: bool | None = None
    rescale_kernel: bool | None = None
    model: str = option("auto", choices=("auto", "exact", "reference"))
    max_points: int | None = option(None, least=1, below=5001)
    warm_start: int = option(0, least=0)
    plan_every: int = option(1, least=1)
    buffer: int | None = option(None, least=1)
    textbook: bool = False
    value_step: Any = None
    value_ridge: float = option(1e-3, above=0)
    projection: ProjectionConfig = field(default_factory=ProjectionConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    epsilon: EpsilonConfig = field(default_factory=EpsilonConfig)
