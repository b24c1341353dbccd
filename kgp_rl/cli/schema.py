"""Hydra's view of the option dataclasses, which state every default."""

from dataclasses import asdict

from hydra.core.config_store import ConfigStore

from kgp_rl.experiment.config import RunConfig
from kgp_rl.kernels.config import KernelConfig
from kgp_rl.planning.betas import SCHEDULES
from kgp_rl.planning.config import AgentConfig


def register_defaults() -> None:
    """The files in conf/ extend these. Types and limits are checked later, with better messages."""
    nodes = {"run": RunConfig(), "agent": AgentConfig(), "kernel": KernelConfig()}
    nodes |= {name: schedule() for name, schedule in SCHEDULES.items()}
    for name, node in nodes.items():
        ConfigStore.instance().store(name, asdict(node), group="schema")  # type: ignore[call-overload]
