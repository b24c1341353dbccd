"""Making a value learner from options."""

import dataclasses
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, TypeAlias

import torch
from gpytorch.kernels import Kernel

from kgp_rl.core.learner import Learner
from kgp_rl.core.spaces import MAX_ACTIONS
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.gp.betas import describe_schedule, make_schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.gp.kernels.copies import as_float64, frozen
from kgp_rl.gp.kernels.stored import stored_kernel
from kgp_rl.gp.posterior import require_exact_memory
from kgp_rl.storage.files import stored_function
from kgp_rl.utils.options import build, changed_options, check
from kgp_rl.value.config import AGENTS, GRID_POINTS, ValueConfig
from kgp_rl.value.learner import ValueLearner
from kgp_rl.value.setup import VALUE_STEPS, RewardFunction, Setup
from kgp_rl.value.uniform import UniformLearner
from kgp_rl.value.unused import unused_options
from kgp_rl.value.whole_box import could_take_whole_box, why_a_grid

MAX_STAGES = 10_000
"""A plan solves its stages in turn, so with more of them every episode would wait too long."""
BOX_LEARNER = "kgp_rl.value.box.learner:BoxLearner"
"""It is imported when asked for, which spares discrete tasks the model of the plant."""

KernelChoice: TypeAlias = str | Mapping[str, Any] | Kernel | None


def make_value_learner(
    task: Task,
    name: str,
    whole_box: bool = True,
    /,
    *,
    kernel: KernelChoice = None,
    value_kernel: KernelChoice = None,
    beta: Any = None,
    reward_fn: RewardFunction | None = None,
    **options: Any,
) -> tuple[Learner, dict[str, Any]]:
    """The learner, and the options that make it again: plain data, with every default given.

    Without `whole_box`, KOVI-Proj keeps to a grid of actions.
    """
    implied = {"name": name, "reward": "known"} if reward_fn else {"name": name}
    config = build(ValueConfig, implied | options, "agent.")
    if config.action_grid is not None:
        config.action_grid = task.actions.checked_points(config.action_grid)
    if config.lookahead != "auto":
        config.lookahead = check("agent.lookahead", config.lookahead, int | None, least=1)
    q_kernel = _kernel(kernel, "kernel", KernelConfig(AGENTS[config.name].kernel))
    v_kernel = _value_kernel(value_kernel, q_kernel)
    is_asked = whole_box and could_take_whole_box(task, config)
    cause = why_a_grid(task, config, q_kernel, v_kernel) if is_asked else None
    over_box = is_asked and not cause
    points = config.action_grid or GRID_POINTS
    if over_box and task.actions.count(points) > MAX_ACTIONS:
        points = None
    grid = torch.from_numpy(task.actions.grid(points)).to(task.device)
    schedule = make_schedule(beta)
    setup = Setup(task, config, q_kernel, v_kernel, schedule, reward_fn, grid, points, cause)
    _check_options(setup)
    learner: Learner
    if setup.parts.surrogate:
        _check_stages(setup)
        learner = (resolve_name(BOX_LEARNER) if over_box else ValueLearner)(setup)
    else:
        learner = UniformLearner(setup)
    name_given = kernel.get("name") if isinstance(kernel, Mapping) else kernel
    learner.unused_options = unused_options(setup, isinstance(name_given, str))
    return learner, _recipe(setup)


def _kernel(choice: KernelChoice, key: str, default: KernelConfig) -> KernelConfig | Kernel:
    if isinstance(choice, torch.nn.Module):
        return frozen(as_float64(choice))
    given = {"name": choice} if choice is None or isinstance(choice, str) else choice
    config = build(KernelConfig, given, f"{key}.")
    if config.name:
        return config
    changes = {key: getattr(config, key) for key in changed_options(config, "")}
    return dataclasses.replace(default, **changes)


def _value_kernel(
    choice: KernelChoice, q_kernel: KernelConfig | Kernel
) -> KernelConfig | Kernel | None:
    """None if the value kernel is the same as the kernel of Q."""
    default = q_kernel if isinstance(q_kernel, KernelConfig) else KernelConfig()
    kernel = _kernel(choice, "value_kernel", default)
    if kernel in (q_kernel, KernelConfig()):
        return None
    if isinstance(kernel, KernelConfig) and kernel.name is None:
        raise InputError("A value_kernel cannot follow your own kernel at another length-scale.")
    return kernel


def _check_options(setup: Setup) -> None:
    """Refuse what the range of each option cannot, such as options that make no sense together."""
    config = setup.config
    if (config.reward == "known") != callable(setup.reward_fn):
        raise InputError("agent.reward=known and a reward_fn go together. Give both or neither.")
    if config.reward == "known" and setup.repeat > 1:
        raise InputError("A known reward is for one raw step. Set agent.repeat=1.")
    if not callable(config.value_step):
        check("agent.value_step", config.value_step, str | None, choices=VALUE_STEPS)
    if config.exploration == "sample" and (config.model == "reference" or not setup.parts.bonus):
        raise InputError("exploration=sample needs an agent with a bonus, and model=auto or exact.")
    if config.network.width % 2:
        raise InputError("agent.network.width must be even, for the symmetric initialisation.")
    if max(config.epsilon.start, config.epsilon.decay, config.epsilon.end) > 1:
        raise InputError("agent.epsilon.start, decay and end must be at most 1.")
    if config.projection.grow_radius and not (
        config.projection.radius and setup.task.planned_episodes
    ):
        raise InputError(
            "grow_radius needs agent.projection.radius and planned_episodes. Set both."
        )


def _check_stages(setup: Setup) -> None:
    """Refuse a plan that does not suit the horizon, or that would not fit in memory."""
    config = setup.config
    task = setup.task
    if task.endless and (config.reward == "known" or not config.pooled or not config.lookahead):
        raise InputError(
            "Without a horizon the stages are a window, so they need agent.pooled=true, an "
            "agent.lookahead, and a reward that does not depend on the step: an objective."
        )
    stages = setup.depth(setup.repeat)
    if stages > MAX_STAGES:
        raise InputError(
            f"A plan would have {stages:,} stages, and the limit is {MAX_STAGES:,}. "
            "Shorten the horizon."
        )
    stays_exact = config.model != "auto" and setup.surrogate in ("kernel", "reference")
    if stays_exact and not task.endless:
        per_episode = setup.task.decisions(setup.repeat) if config.pooled else 1
        size = (task.planned_episodes or 0) * per_episode
        require_exact_memory(min(size, config.buffer or size))


def _recipe(setup: Setup) -> dict[str, Any]:
    step = setup.config.value_step
    options = dataclasses.asdict(dataclasses.replace(setup.config, value_step=None))
    return {
        "agent": options.pop("name"),
        "kernel": _kernel_recipe(setup.kernel),
        "value_kernel": _kernel_recipe(setup.value_kernel),
        "beta": describe_schedule(setup.beta) or stored_function(setup.beta),
        "reward_fn": stored_function(setup.reward_fn),
        **options,
        "value_step": stored_function(step) if callable(step) else step,
    }


def _kernel_recipe(kernel: KernelConfig | Kernel | None) -> dict[str, Any] | None:
    if kernel is None:
        return None
    return stored_kernel(kernel) if isinstance(kernel, Kernel) else vars(kernel)
