"""Reading saved agents and policies."""

from typing import Any

import torch

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.controllers import restored_parts
from kgp_rl.agents.factory import unplanned_agent
from kgp_rl.agents.policy import Policy, with_own_baseline
from kgp_rl.core.learner import Controller
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.data.functions import wrapped
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.stored import restored_kernel
from kgp_rl.storage import files
from kgp_rl.storage.atomic import PathLike
from kgp_rl.storage.spaces import restore
from kgp_rl.utils.modes import in_default_modes


@in_default_modes
def load_agent(path: PathLike, *, device: str | torch.device = "cpu", **own: Any) -> Agent:
    """Read an agent that `agent.save` wrote. It goes on exactly as the saved one would have.

    Code is never saved: pass your own `agent` class, `kernel`, `value_kernel`, `beta`,
    `value_step`, `objective`, `constraints`, `baseline`, `physics` or `reward_fn` again. A kernel
    gets its saved hyperparameters back.
    """
    saved = files.read(path, "agent")
    arguments: dict[str, Any] = _with_own_parts(saved["recipe"], own) | {"device": device}
    for key in ("observation_space", "action_space"):
        arguments[key] = restore(arguments[key])
    agent = unplanned_agent(**arguments)
    agent.restore(saved)
    return agent


@in_default_modes
def load_policy(
    path: PathLike,
    *,
    kernel: Any = None,
    objective: Any = None,
    constraints: Any = None,
    baseline: Any = None,
    physics: Any = None,
    controller: type[Controller] | None = None,
) -> Policy:
    """Read a `policy.pt`.

    Code is never saved: pass a `kernel` like your own, the `objective`, `constraints`, `baseline`
    and `physics` of a policy that plans, or your own `controller` class again.
    """
    saved = files.read(path, "policy")
    observations = Layout(restore(saved["observation_space"]), "observation")
    actions = Actions(restore(saved["action_space"]))
    if saved["tracking"] and objective not in (None, Tracking(**saved["tracking"])):
        raise InputError("It was saved with a Tracking, which it keeps. Leave out objective=.")
    given = {
        "objective": objective,
        "constraints": constraints,
        "baseline": baseline,
        "physics": physics,
    }
    task = Task(observations, actions, ENDLESS, 0, **wrapped(given, observations, actions))
    return Policy(*restored_parts(saved, with_own_baseline(task), controller, kernel))


def saved_kernels(recipe: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Copies of the user's kernels among `options`, with the hyperparameters in a saved recipe."""
    return {
        key: restored_kernel(recipe[key], options[key], key, _state_size(recipe))
        for key in ("kernel", "value_kernel")
        if "state" in (recipe.get(key) or {})
    }


def _with_own_parts(recipe: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `make_agent`: the recipe, with the user's code where it marks some."""
    arguments = dict(recipe)
    objective = recipe["objective"]
    if objective and "own" not in objective:
        arguments["objective"] = own.pop("objective", None) or Tracking(**objective)
    for key, stored in recipe.items():
        if not (isinstance(stored, dict) and "own" in stored):
            continue
        given = own.pop(key, None)
        if "state" in stored:
            given = restored_kernel(stored, given, key, _state_size(recipe))
        elif given is None:
            raise InputError(f"It was saved with your own {key}. Pass it as {key}=.")
        arguments[key] = given
    if own:
        raise InputError(f"It was not saved with your own {', '.join(own)}. Leave that out.")
    return arguments


def _state_size(recipe: dict[str, Any]) -> int:
    """The size of a kernel's input: the observation, and the past steps of the history."""
    observed = Layout(restore(recipe["observation_space"]), "observation").size
    applied = Layout(restore(recipe["action_space"]), "action").size
    history = recipe["history"] or 0
    if recipe["move_penalty"]:
        history = max(history, 1)  # the penalty needs the last action
    return observed + history * (observed + applied)
