"""Making an agent from options."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from gymnasium import Space

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.config import DEFAULT_AGENT, MODEL_BASED, OPTIONS
from kgp_rl.agents.timely import TimelyAgent
from kgp_rl.core.learner import Learner
from kgp_rl.core.spaces import Actions, Layout, describe
from kgp_rl.core.task import DECLARATIONS, ENDLESS, FUNCTIONS, DeclaredBounds, Task, ViewConfig
from kgp_rl.data.declarations import declared
from kgp_rl.data.functions import wrapped
from kgp_rl.data.view import View
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.copies import as_float64, frozen, initialised
from kgp_rl.storage import files
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.utils.options import build, check
from kgp_rl.value.factory import make_value_learner


def make_agent(
    observation_space: Space,
    action_space: Space,
    horizon: int | None,
    seed: int = 0,
    *,
    agent: str | type[Learner] = DEFAULT_AGENT,
    planned_episodes: int | None = None,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Agent:
    """An agent for episodes of at most `horizon` steps. The default needs no tuning.

    With `horizon=None` the task never ends. The arguments from `exogenous` to `physics` need auto
    or gp_mpc.

    Args:
        agent: auto, gp_mpc, kovi_proj, kovi0, lsvi_eps, kovi, lsvi_ucb, ucbvi, novi, random, or a
            subclass of `Learner`, which gets the other options.
        objective: a `Tracking`, or a function from tensors (states, actions, next_states) to one
            reward for each row. The agent learns from it in place of the environment's reward.
        exogenous: the columns of the flattened observation that the plant does not determine, such
            as set-points and the weather. `act` takes a `forecast` of them, in this order.
        limits: {a sensor's column: (low, high)}, either of which may be None.
        rates: the largest change of each action in a step.
        deadline: the seconds that a decision may take. No fit then runs in `act` or `observe`.
        constraints: from a tensor of states to margins (n, k), negative where a limit is broken.
        baseline: your controller, from (observation, step) to an action. The agent starts as it.
        physics: a rough model, from tensors (states, actions) to the next states, which becomes the
            prior mean of the plant's. If it is a torch module, the parameters of a copy are fitted.
        planned_episodes: T, for the schedules that depend on it.
        kernel: a name, a mapping such as {"name": "rbf", "lengthscale": 0.3}, or a GPyTorch
            kernel on the flattened observation, which is copied.
        value_kernel: the projection's kernel, given likewise. It follows `kernel` unless set.
        beta: a name, a mapping such as {"name": "log", "scale": 0.5}, a number, or a schedule.
        reward_fn: the known reward, from (states, actions, step) to one reward for each row.
        options: any key of the configuration's `agent` group, such as `discount=0.95` or
            `projection={"radius": 2.0}`, and `max_value`, `max_reward`, `min_value`, `min_reward`.
    """
    given = {"seed": seed, "agent": agent, "planned_episodes": planned_episodes, "device": device}
    made = unplanned_agent(observation_space, action_space, horizon, **given, **options)
    made.plan()
    return made


@in_default_modes
def unplanned_agent(
    observation_space: Space, action_space: Space, horizon: int | None, **options: Any
) -> Agent:
    """`make_agent`, with every argument given, and before the learner's first update."""
    bounds = {key: options.pop(key) for key in vars(DeclaredBounds()) if key in options}
    declarations = {key: options.pop(key, None) for key in DECLARATIONS}
    choice = options.pop("agent")
    actions = Actions(action_space)
    plans = isinstance(choice, str) and choice in MODEL_BASED
    observations = Layout(observation_space, "observation", gaps=plans)
    functions = {key: options.pop(key, None) for key in FUNCTIONS}
    horizon = check("horizon", horizon, int | None, least=1)
    keys = vars(ViewConfig())
    seen = build(ViewConfig, {key: options.pop(key) for key in keys if key in options}, "agent.")
    if seen.discount > 1:
        raise InputError(f"agent.discount must be at most 1, not {seen.discount}.")
    task = Task(
        observations=observations,
        actions=actions,
        horizon=horizon or ENDLESS,
        seed=check("seed", options.pop("seed"), int, least=0, below=2**63),
        device=_device(options.pop("device")),
        planned_episodes=check(
            "planned_episodes", options.pop("planned_episodes"), int | None, least=1
        ),
        bounds=_bounds(bounds),
        discount=seen.discount,
        **wrapped(functions, observations, actions),
    )
    if plans:
        task = declared(task, **declarations)
    elif given := [key for key, value in declarations.items() if value is not None]:
        raise InputError(f"Only a model of the plant can use {given[0]}. Use agent=auto.")
    if seen.history == 0 and seen.move_penalty:
        raise InputError("move_penalty needs the last action, so a history. Leave history unset.")
    view = View(task, seen.history or int(seen.move_penalty > 0), seen.move_penalty)
    for key in ("kernel", "value_kernel"):
        if isinstance(options.get(key), torch.nn.Module):  # every later learner gets this copy
            like = torch.zeros(view.task.observations.size, dtype=torch.float64)
            options[key] = frozen(initialised(as_float64(options[key]), like))
    chosen = plans and seen.history is None and not observations.categorical.any()
    chosen &= not (task.physics and options.get("repeat") not in (None, 1))
    choose_history = resolve_name("kgp_rl.control.fitting.fit:needed_history") if chosen else None
    agent = (TimelyAgent if task.deadline else Agent)(
        view, partial(_learner, choice, options), choose_history
    )
    agent.recipe |= {
        "observation_space": describe(observation_space),
        "action_space": describe(action_space),
        **{key: files.stored_function(function) for key, function in functions.items()},
        **{key: getattr(task, key) for key in DECLARATIONS if getattr(task, key)},
        "horizon": horizon,
        "seed": task.seed,
        "planned_episodes": task.planned_episodes,
        **vars(task.bounds),
        **vars(seen),
    }
    return agent


def _learner(choice: Any, options: dict[str, Any], task: Task) -> tuple[Learner, dict[str, Any]]:
    if task.objective and options.get("reward_fn"):
        raise InputError("An objective replaces the reward, so it cannot go with a known reward.")
    if not (isinstance(choice, type) and issubclass(choice, Learner)):
        if not isinstance(choice, str):
            raise InputError(f"agent must be a name or a subclass of Learner, not {choice!r}.")
        check("agent.name", choice, str, choices=OPTIONS)
        if choice in MODEL_BASED:
            return resolve_name(MODEL_BASED[choice])(task, choice, **options)
        if task.constraints or task.baseline or task.physics:
            raise InputError(f"{choice} takes no constraints, baseline or physics. Use agent=auto.")
        return make_value_learner(task, choice, **options)
    recipe = {"agent": files.stored_function(choice), **files.plain(options, "agent")}
    try:
        return choice(task, **options), recipe
    except TypeError as error:
        raise InputError(f"Could not make {choice.__name__}: {error}") from error


def _bounds(given: dict[str, Any]) -> DeclaredBounds:
    bounds = build(DeclaredBounds, given, "env.")
    for kind in ("value", "reward"):
        low = getattr(bounds, f"min_{kind}")
        high = getattr(bounds, f"max_{kind}")
        if None not in (low, high) and low > high:
            raise InputError(f"env.min_{kind} is above env.max_{kind}. Swap or correct them.")
    return bounds


def _device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device={name} is not available with float64. Use device=cpu.") from error
