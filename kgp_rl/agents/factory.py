"""Making an agent from options, and loading a saved one."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from gpytorch.kernels import Kernel
from gymnasium import Space

from kgp_rl.agents import files
from kgp_rl.agents.agent import Agent
from kgp_rl.agents.transitions import Columns
from kgp_rl.envs.spaces import Actions, Layout, describe, restore
from kgp_rl.errors import InputError
from kgp_rl.kernels.config import KernelConfig
from kgp_rl.kernels.covariance import as_float64, frozen
from kgp_rl.models.factors import require_exact_memory
from kgp_rl.options import build, check
from kgp_rl.planning.betas import SCHEDULES, Schedule
from kgp_rl.planning.config import AGENTS, AgentConfig, DeclaredBounds
from kgp_rl.planning.setup import VALUE_STEPS, RewardFunction, Setup, Task
from kgp_rl.storage import PathLike

MAX_STAGES = 10_000
OWN = {"own": "callable"}
"""What a saved agent holds in place of a user's function."""

KernelChoice: TypeAlias = str | Mapping[str, Any] | Kernel | None


def make_agent(
    observation_space: Space,
    action_space: Space,
    horizon: int,
    seed: int = 0,
    *,
    agent: str = AgentConfig.name,
    kernel: KernelChoice = None,
    value_kernel: KernelChoice = None,
    beta: str | float | Mapping[str, Any] | Schedule = "scaled",
    reward_fn: RewardFunction | None = None,
    planned_episodes: int | None = None,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Agent:
    """An agent for episodes of at most `horizon` steps. The default needs no tuning.

    Args:
        agent: kovi_proj, kovi0, lsvi_eps, kovi, lsvi_ucb, ucbvi, novi or random.
        kernel: a name, a mapping such as {"name": "rbf", "lengthscale": 0.3}, or a GPyTorch
            kernel on the flattened observation, which is copied.
        value_kernel: the projection's kernel, given likewise. It follows `kernel` unless set.
        beta: a name, a mapping such as {"name": "log", "scale": 0.5}, a number, or a schedule.
        reward_fn: the known reward, from (states, actions, step) to one reward for each row.
        planned_episodes: T, for the schedules that depend on it.
        options: any key of the configuration's `agent` group, such as `ridge=0.1` or
            `projection={"radius": 2.0}`, and `max_value`, `max_reward`, `min_value`, `min_reward`.
    """
    declared = {key: options.pop(key) for key in vars(DeclaredBounds()) if key in options}
    config = build(
        AgentConfig,
        {"name": agent, **({"reward": "known"} if reward_fn else {}), **options},
        "agent.",
    )
    observations = Layout(observation_space, "observation")
    actions = Actions(action_space, config.action_grid)
    grid = torch.from_numpy(actions.grid).to(_device(device))
    horizon = check("horizon", horizon, int, least=1)
    first = _kernel(kernel, "kernel", KernelConfig(AGENTS[config.name].kernel))
    setup = Setup(
        task=Task(
            observations.low,
            observations.high,
            observations.categorical,
            grid,
            actions.discrete,
            horizon,
        ),
        config=config,
        kernel=first,
        value_kernel=_value_kernel(value_kernel, first),
        beta=_schedule(beta),
        bounds=build(DeclaredBounds, declared, "env."),
        reward_fn=reward_fn,
        planned_episodes=check("planned_episodes", planned_episodes, int | None, least=1),
        seed=check("seed", seed, int, least=0, below=2**63),
    )
    _check_together(setup)
    return Agent(setup, Columns(observations, actions), _recipe(setup, observations, actions))


def load_agent(path: PathLike, *, device: str | torch.device = "cpu", **own: Any) -> Agent:
    """Read an agent that `agent.save` wrote. It plans its past again, which takes as long.

    Code is never saved: pass your own `kernel`, `value_kernel`, `beta`, `value_step` or
    `reward_fn` again. A kernel gets its saved hyperparameters back.
    """
    saved = files.read(path, "agent")
    arguments = dict(saved["recipe"])
    for key, stored in saved["recipe"].items():
        if stored == OWN and own.get(key) is None:
            raise InputError(f"It was saved with a {key} of your own. Pass it as {key}=.")
        if isinstance(stored, dict) and "own" in stored:
            given = own.pop(key, None)
            arguments[key] = given if stored == OWN else files.restored_kernel(stored, given, key)
    if own:
        raise InputError(f"It was not saved with your own {', '.join(own)}. Leave that out.")
    spaces = [restore(arguments.pop(key)) for key in ("observation_space", "action_space")]
    agent = make_agent(spaces[0], spaces[1], device=device, **arguments)
    agent.restore(saved)
    return agent


def _device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device={name} is not available with float64. Use device=cpu.") from error


def _kernel(choice: KernelChoice, key: str, default: KernelConfig) -> KernelConfig | Kernel:
    if isinstance(choice, torch.nn.Module):
        return frozen(as_float64(choice)).eval()
    given = {"name": choice} if choice is None or isinstance(choice, str) else choice
    config = build(KernelConfig, given, f"{key}.")
    if config.name:
        return config
    return dataclasses.replace(default, lengthscale=config.lengthscale or default.lengthscale)


def _value_kernel(
    choice: KernelChoice, first: KernelConfig | Kernel
) -> KernelConfig | Kernel | None:
    kernel = _kernel(
        choice, "value_kernel", first if isinstance(first, KernelConfig) else KernelConfig()
    )
    if kernel in (first, KernelConfig()):
        return None
    if isinstance(kernel, KernelConfig) and kernel.name is None:
        raise InputError("A value_kernel cannot follow your own kernel at another length-scale.")
    return kernel


def _schedule(choice: Any) -> Schedule:
    if callable(choice):
        return choice
    if isinstance(choice, numbers.Real):
        choice = {"name": "constant", "value": choice}
    given = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    name = check("beta", given.pop("name", "scaled"), str, choices=SCHEDULES)
    return build(SCHEDULES[name], given, "beta.")


def _check_together(setup: Setup) -> None:
    """Refuse options that are each valid but make no sense together."""
    config, bounds, known = setup.config, setup.bounds, setup.config.reward == "known"
    if not callable(config.value_step):
        check("agent.value_step", config.value_step, str | None, choices=VALUE_STEPS)
    if known != callable(setup.reward_fn):
        raise InputError("agent.reward=known and a reward_fn go together. Give both or neither.")
    if known and setup.repeat > 1:
        raise InputError("A known reward is for one raw step. Set agent.repeat=1.")
    if config.network.width % 2:
        raise InputError("agent.network.width must be even, for the symmetric initialisation.")
    if max(config.epsilon.start, config.epsilon.decay, config.epsilon.end) > 1:
        raise InputError("agent.epsilon.start, decay and end must be at most 1.")
    if config.projection.grow_radius and not (config.projection.radius and setup.planned_episodes):
        raise InputError(
            "grow_radius needs agent.projection.radius and planned_episodes. Set both."
        )
    for kind in ("value", "reward"):
        low, high = getattr(bounds, f"min_{kind}"), getattr(bounds, f"max_{kind}")
        if None not in (low, high) and low > high:
            raise InputError(f"env.min_{kind} is above env.max_{kind}. Swap or correct them.")
    if (stages := setup.depth(setup.repeat)) > MAX_STAGES:
        raise InputError(
            f"A plan would have {stages:,} stages, and the limit is {MAX_STAGES:,}. "
            "Shorten the horizon."
        )
    if config.model != "auto" and setup.parts.surrogate == "gp" and not setup.tabular:
        size = (setup.planned_episodes or 0) * (
            setup.decisions(setup.repeat) if config.pooled else 1
        )
        require_exact_memory(min(size, config.buffer or size))


def _recipe(setup: Setup, observations: Layout, actions: Actions) -> dict[str, Any]:
    """The arguments that make this agent again, as plain data with every default spelled out."""

    def kernel(choice: KernelConfig | Kernel | None) -> Any:
        return (
            files.stored_kernel(choice) if isinstance(choice, Kernel) else choice and vars(choice)
        )

    step = setup.config.value_step
    options = dataclasses.asdict(dataclasses.replace(setup.config, value_step=None))
    names = [name for name, kind in SCHEDULES.items() if type(setup.beta) is kind]
    return {
        "observation_space": describe(observations.space),
        "action_space": describe(actions.space),
        "horizon": setup.task.horizon,
        "seed": setup.seed,
        "agent": options.pop("name"),
        "kernel": kernel(setup.kernel),
        "value_kernel": kernel(setup.value_kernel),
        "beta": {"name": names[0], **vars(setup.beta)} if names else OWN,
        "reward_fn": setup.reward_fn and OWN,
        "planned_episodes": setup.planned_episodes,
        **vars(setup.bounds),
        **options,
        "value_step": OWN if callable(step) else step,
    }
