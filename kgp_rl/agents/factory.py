"""Making an agent from options."""

from collections.abc import Iterable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from gymnasium import Space

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.config import DEFAULT_AGENT, MODEL_BASED, OPTIONS
from kgp_rl.agents.timely import TimelyAgent
from kgp_rl.agents.trainer import ChooseHistory
from kgp_rl.core.learner import Learner
from kgp_rl.core.spaces import MAX_DIMENSIONS, Actions, Layout
from kgp_rl.core.task import DECLARATIONS, ENDLESS, FUNCTIONS, DeclaredBounds, Task, ViewConfig
from kgp_rl.data.declarations import declared
from kgp_rl.data.functions import wrapped
from kgp_rl.data.view import View
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.copies import as_float64, frozen, initialised
from kgp_rl.storage import files
from kgp_rl.storage.spaces import describe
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
    or gp_mpc. An option that could have no effect, such as `beta` for `lsvi_eps`, is refused.

    Args:
        agent: auto, gp_mpc, kovi_proj, kovi0, lsvi_eps, kovi, lsvi_ucb, ucbvi, novi, random, or a
            subclass of `Learner`, which gets the other options.
        objective: a `Tracking`, or a function from tensors (states, actions, next_states) to one
            reward for each row. The agent learns from it in place of the environment's reward.
        exogenous: the columns of the flattened observation that the plant does not determine, such
            as set-points and the weather. `act` takes a `forecast` of them, in this order.
        limits: {a sensor's column: (low, high)}, either of which may be None.
        rates: the largest change of each action in a step.
        angles: {a sensor's column: its period}, such as {0: 360}. One that wraps is found too.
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
    if unused := made.learner.unused_options:
        raise unused[0].refusal()
    made.plan()
    return made


@in_default_modes
def unplanned_agent(
    observation_space: Space, action_space: Space, horizon: int | None, **options: Any
) -> Agent:
    """`make_agent`, with every argument given, and before the learner's first update.

    It accepts options that have no effect, since a saved agent or a run may have some.
    """
    choice = options.pop("agent")
    has_model = isinstance(choice, str) and choice in MODEL_BASED
    functions = {key: options.pop(key, None) for key in FUNCTIONS}
    view_config = build(ViewConfig, _take(options, vars(ViewConfig())), "agent.")
    task = _task(
        Layout(observation_space, "observation", gaps=has_model),
        Actions(action_space),
        check("horizon", horizon, int | None, least=1),
        view_config.discount,
        functions,
        options,
    )
    task = _with_declarations(task, _take(options, DECLARATIONS), has_model)
    view = _view(task, view_config)
    _freeze_kernels(options, view)
    choose_history = None
    if has_model:
        options["history"] = view_config.history
        choose_history = _history_chooser(task, options)

    kind = TimelyAgent if task.deadline else Agent
    agent = kind(view, partial(_learner, choice, options), choose_history)
    agent.recipe |= {
        "observation_space": describe(observation_space),
        "action_space": describe(action_space),
        **{key: files.stored_function(function) for key, function in functions.items()},
        **{key: getattr(task, key) for key in DECLARATIONS if getattr(task, key)},
        "horizon": agent.horizon,
        "seed": task.seed,
        "planned_episodes": task.planned_episodes,
        **vars(task.bounds),
        **vars(view_config),
    }
    return agent


def _take(options: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Remove those of the `keys` that `options` has, and return them."""
    return {key: options.pop(key) for key in keys if key in options}


def _task(
    observations: Layout,
    actions: Actions,
    horizon: int | None,
    discount: float,
    functions: dict[str, Any],
    options: dict[str, Any],
) -> Task:
    """It removes from `options` what it reads."""
    if discount > 1:
        raise InputError(f"agent.discount must be at most 1, not {discount}.")
    episodes = options.pop("planned_episodes")
    return Task(
        observations=observations,
        actions=actions,
        horizon=horizon or ENDLESS,
        seed=check("seed", options.pop("seed"), int, least=0, below=2**63),
        device=_device(options.pop("device")),
        planned_episodes=check("planned_episodes", episodes, int | None, least=1),
        bounds=_bounds(_take(options, vars(DeclaredBounds()))),
        discount=discount,
        **wrapped(functions, observations, actions),
    )


def _with_declarations(task: Task, declarations: dict[str, Any], has_model: bool) -> Task:
    if has_model:
        return declared(task, **declarations)
    for key, value in declarations.items():
        if value is not None:
            raise InputError(f"Only a model of the plant can use {key}. Use agent=auto.")
    return task


def _view(task: Task, config: ViewConfig) -> View:
    least = 1 if config.move_penalty else 0
    if config.history is not None and config.history < least:
        raise InputError("move_penalty needs the last action, so a history. Leave history unset.")
    history = config.history or least
    size = task.observations.size
    if size + history * (size + task.actions.size) > MAX_DIMENSIONS:
        raise InputError(
            f"With history={history} a state has over {MAX_DIMENSIONS} numbers. Lower it."
        )
    return View(task, history, config.move_penalty)


def _freeze_kernels(options: dict[str, Any], view: View) -> None:
    """Every later learner of this agent gets the same copy of a kernel of the user's own."""
    for key in ("kernel", "value_kernel"):
        if isinstance(options.get(key), torch.nn.Module):
            like = torch.zeros(view.task.observations.size, dtype=torch.float64)
            options[key] = frozen(initialised(as_float64(options[key]), like))


def _history_chooser(task: Task, options: dict[str, Any]) -> ChooseHistory:
    """None if the history is given, or if no model of the plant could take one."""
    if options["history"] is not None or task.observations.categorical.any():
        return None
    if task.physics and options.get("repeat") not in (None, 1):
        return None
    return partial(resolve_name("kgp_rl.control.fitting.history:needed_history"), **options)


def _learner(choice: Any, options: dict[str, Any], task: Task) -> tuple[Learner, dict[str, Any]]:
    if task.objective and options.get("reward_fn"):
        raise InputError("An objective replaces the reward, so it cannot go with a known reward.")
    if isinstance(choice, type) and issubclass(choice, Learner):
        return _own_learner(choice, options, task)
    if not isinstance(choice, str):
        raise InputError(f"agent must be a name or a subclass of Learner, not {choice!r}.")
    check("agent.name", choice, str, choices=OPTIONS)
    if choice in MODEL_BASED:
        return resolve_name(MODEL_BASED[choice])(task, choice, **options)
    if task.constraints or task.baseline or task.physics:
        raise InputError(f"{choice} takes no constraints, baseline or physics. Use agent=auto.")
    return make_value_learner(task, choice, **options)


def _own_learner(
    kind: type[Learner], options: dict[str, Any], task: Task
) -> tuple[Learner, dict[str, Any]]:
    recipe = {"agent": files.stored_function(kind), **files.plain(options, "agent")}
    try:
        return kind(task, **options), recipe
    except TypeError as error:
        raise InputError(f"Could not make {kind.__name__}: {error}") from error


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
