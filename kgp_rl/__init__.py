"""Gaussian-process reinforcement learning on PyTorch and GPyTorch.

The names in `__all__` are the public interface. Each is imported when first used, so that the
command line can answer `--help` without loading torch. `__version__` is the installed release,
and is also looked up when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgp_rl.agents.factory import make_agent
    from kgp_rl.agents.loading import load_agent, load_policy
    from kgp_rl.cli.experiment import run_experiment
    from kgp_rl.cli.schema import register_configs
    from kgp_rl.core.learner import Controller, Learner
    from kgp_rl.core.status import Status
    from kgp_rl.core.tracking import Tracking
    from kgp_rl.errors import InfeasibleError, InputError
    from kgp_rl.gp.embedding import ConditionalMeanEmbedding
    from kgp_rl.gp.kernels.basic import DeltaKernel, FeatureKernel
    from kgp_rl.gp.kernels.ntk import NeuralTangentKernel
    from kgp_rl.gp.stage_gp import StageGP
    from kgp_rl.model.dynamics_model import load_model
    from kgp_rl.model.identification import identify
    from kgp_rl.model.kernels import DriftKernel, FadingMemoryKernel, LagAverageKernel
    from kgp_rl.projection.module import RKHSProjection
    from kgp_rl.runs.loop import train
    from kgp_rl.value.differentiable import plan_values

__all__ = [
    "ConditionalMeanEmbedding",
    "Controller",
    "DeltaKernel",
    "DriftKernel",
    "FadingMemoryKernel",
    "FeatureKernel",
    "InfeasibleError",
    "InputError",
    "LagAverageKernel",
    "Learner",
    "NeuralTangentKernel",
    "RKHSProjection",
    "StageGP",
    "Status",
    "Tracking",
    "identify",
    "load_agent",
    "load_model",
    "load_policy",
    "make_agent",
    "plan_values",
    "register_configs",
    "run_experiment",
    "train",
]

_HOMES = {
    "ConditionalMeanEmbedding": "gp.embedding",
    "Controller": "core.learner",
    "DeltaKernel": "gp.kernels.basic",
    "DriftKernel": "model.kernels",
    "FadingMemoryKernel": "model.kernels",
    "FeatureKernel": "gp.kernels.basic",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "LagAverageKernel": "model.kernels",
    "Learner": "core.learner",
    "NeuralTangentKernel": "gp.kernels.ntk",
    "RKHSProjection": "projection.module",
    "StageGP": "gp.stage_gp",
    "Status": "core.status",
    "Tracking": "core.tracking",
    "identify": "model.identification",
    "load_agent": "agents.loading",
    "load_model": "model.dynamics_model",
    "load_policy": "agents.loading",
    "make_agent": "agents.factory",
    "plan_values": "value.differentiable",
    "register_configs": "cli.schema",
    "run_experiment": "cli.experiment",
    "train": "runs.loop",
}
"""The module that defines each public name."""


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("kgp-rl")
    if name not in _HOMES:
        raise AttributeError(f"module 'kgp_rl' has no attribute {name!r}")
    return getattr(import_module(f"kgp_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
