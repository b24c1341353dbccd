"""When KOVI-Proj maximises over a whole box of actions, and when it keeps to a grid."""

import numpy as np
from gpytorch.kernels import Kernel

from kgp_rl.core.task import Task
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.utils.options import changed_options
from kgp_rl.value.config import AGENTS, ValueConfig

MAX_STATES = 64
"""Each number of the observation has a GP of its own, so the cost grows with their square."""
OF_THE_GRID = (
    "ridge",
    "reward",
    "pooled",
    "prior_mean",
    "exploration",
    "learn_hyperparameters",
    "model",
    "projection.anchors",
    "projection.max_anchors",
    "projection.weights",
)
"""These options describe the papers' regression on a state and an action, as a kernel does."""


def could_take_whole_box(task: Task, config: ValueConfig) -> bool:
    return config.name == "kovi_proj" and config.action_grid is None and not task.actions.discrete


def why_a_grid(
    task: Task,
    config: ValueConfig,
    kernel: KernelConfig | Kernel,
    value_kernel: KernelConfig | Kernel | None,
) -> str | None:
    """For an agent that `could_take_whole_box`: the cause, as a clause, or None if it does."""
    if not np.issubdtype(task.actions.space.dtype, np.floating):
        return "its actions are whole numbers"
    if task.observations.categorical.any():
        return "a model cannot predict states that are categories"
    if task.observations.size > MAX_STATES:
        return f"its states have over {MAX_STATES} numbers"
    if kernel != KernelConfig(AGENTS[config.name].kernel) or value_kernel is not None:
        return "its kernel is chosen"
    changed = changed_options(config, "")
    return next((f"agent.{key} is set" for key in OF_THE_GRID if key in changed), None)
