"""The built-in agents and their default options. Importing this does not import torch."""

from dataclasses import asdict, dataclass
from typing import Any

from kgp_rl.control.config import MpcConfig
from kgp_rl.gp.betas import DEFAULT_SCHEDULE, SCHEDULES
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.utils.options import option
from kgp_rl.value.config import AGENTS, ValueConfig

DEFAULT_AGENT = ValueConfig.name
DEFAULT_NAMES = {"agent": DEFAULT_AGENT, "beta": DEFAULT_SCHEDULE}
MODEL_BASED = {
    "auto": "kgp_rl.agents.auto:make_auto_learner",
    "gp_mpc": "kgp_rl.control.learner:make_mpc_learner",
}
"""They are imported when asked for, which spares the value learners much of SciPy."""


@dataclass
class AutoConfig(MpcConfig, ValueConfig):
    """The options of both families. They share `repeat` and `exploration`."""

    name: str = option("auto", choices=("auto",))


OPTIONS: dict[str, Any] = {"auto": AutoConfig, "gp_mpc": MpcConfig}
OPTIONS |= dict.fromkeys(AGENTS, ValueConfig)
"""For each agent's name, the dataclass of its options."""


def defaults(group: str, given: dict[str, Any]) -> dict[str, Any]:
    """This release's defaults for a configuration group. A class of the user's own has none."""
    kinds = {"agent": OPTIONS, "beta": SCHEDULES}.get(group)
    kind = kinds.get(given.get("name", "")) if kinds else KernelConfig
    return {} if kind is None or "_target_" in given else asdict(kind())
