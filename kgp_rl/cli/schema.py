"""Hydra's view of the option dataclasses, which state every default."""

from dataclasses import asdict

from hydra.core.config_store import ConfigStore

from kgp_rl.agents.config import OPTIONS
from kgp_rl.gp.betas import SCHEDULES
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.runs.config import RunConfig
from kgp_rl.value.config import ValueConfig


def register_defaults() -> None:
    """The files in conf/ extend these. Types and limits are checked later, with better messages."""
    nodes = {"run": RunConfig(), "agent": ValueConfig(), "kernel": KernelConfig()}
    nodes |= {name: OPTIONS[name]() for name in ("auto", "gp_mpc")}
    nodes |= {name: schedule() for name, schedule in SCHEDULES.items()}
    for name, node in nodes.items():
        ConfigStore.instance().store(name, asdict(node), group="schema")  # type: ignore[call-overload]
