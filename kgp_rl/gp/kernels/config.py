"""The options of a kernel."""

from dataclasses import dataclass

from kgp_rl.utils.options import option

MATERN_SMOOTHNESS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
STATIONARY = ("rbf", *MATERN_SMOOTHNESS)
KERNELS = (*STATIONARY, "linear", "polynomial", "delta", "ntk")
ACTIVATIONS = ("relu", "relu2", "relu3", "sine", "quadratic")


@dataclass
class KernelConfig:
    """A kernel on states. With a `name` of None, the agent chooses it."""

    name: str | None = option(None, choices=KERNELS)
    lengthscale: float | None = option(None, above=0)
    degree: int = option(2, least=1)
    """The degree of the polynomial kernel."""
    activation: str = option("relu", choices=ACTIVATIONS)
    """The activation of the network whose neural tangent kernel is "ntk"."""


def is_chosen(kernel: object) -> bool:
    """Whether an option for a kernel says anything, which a group's defaults do not."""
    return kernel not in (None, vars(KernelConfig()))
