"""Gaussian-process reinforcement learning on PyTorch and GPyTorch.

The names in `__all__` are the public interface. Each is imported when first used, so that the
command line can answer `--help` without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgp_rl.agents.factory import load_agent, make_agent
    from kgp_rl.agents.policy import load_policy
    from kgp_rl.errors import InfeasibleError, InputError
    from kgp_rl.experiment.loop import train
    from kgp_rl.kernels.basic import DeltaKernel, FeatureKernel
    from kgp_rl.kernels.ntk import NeuralTangentKernel
    from kgp_rl.models.embedding import ConditionalMeanEmbedding
    from kgp_rl.models.stage_gp import StageGP
    from kgp_rl.planning.differentiable import plan_values
    from kgp_rl.projection.module import RKHSProjection

__all__ = [
    "ConditionalMeanEmbedding",
    "DeltaKernel",
    "FeatureKernel",
    "InfeasibleError",
    "InputError",
    "NeuralTangentKernel",
    "RKHSProjection",
    "StageGP",
    "load_agent",
    "load_policy",
    "make_agent",
    "plan_values",
    "train",
]

_HOMES = {
    "ConditionalMeanEmbedding": "models.embedding",
    "DeltaKernel": "kernels.basic",
    "FeatureKernel": "kernels.basic",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "NeuralTangentKernel": "kernels.ntk",
    "RKHSProjection": "projection.module",
    "StageGP": "models.stage_gp",
    "load_agent": "agents.factory",
    "load_policy": "agents.policy",
    "make_agent": "agents.factory",
    "plan_values": "planning.differentiable",
    "train": "experiment.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kgp_rl' has no attribute {name!r}")
    return getattr(import_module(f"kgp_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
