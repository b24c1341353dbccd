"""Reading saved agents and policies, of this format and of earlier ones."""

from typing import Any

import torch

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.controllers import restored_parts
from kgp_rl.agents.factory import unplanned_agent
from kgp_rl.agents.policy import Policy
from kgp_rl.core.learner import Controller
from kgp_rl.core.spaces import Actions, Layout, restore
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.data.functions import wrapped
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.stored import restored_kernel
from kgp_rl.storage import files
from kgp_rl.storage.atomic import PathLike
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
    if saved["format_version"] == 1:
        index = saved["held"]
        grid = agent.task.actions.grid(arguments["action_grid"])
        held = None if index is None else grid[index].tolist()
        saved |= {"updates": saved["plans"], "learner": None, "held": held}
        saved |= {"history": [0, 0, None], "logged": [0, True]}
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
    if saved["format_version"] == 1:
        saved |= {"controller": "greedy" if saved["heads"] else "uniform", "saved": dict(saved)}
        saved |= {"history": 0, "move_penalty": 0.0}
    observations = Layout(restore(saved["observation_space"]), "observation")
    actions = Actions(restore(saved["action_space"]))
    if saved.get("tracking") and objective not in (None, Tracking(**saved["tracking"])):
        raise InputError("It was saved with a Tracking, which it keeps. Leave out objective=.")
    given = {"objective": objective, "constraints": constraints, "baseline": baseline}
    given["physics"] = physics
    task = Task(observations, actions, ENDLESS, 0, **wrapped(given, observations, actions))
    return Policy(*restored_parts(saved, task, controller, kernel))


def _with_own_parts(recipe: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(recipe)
    if (objective := recipe.get("objective")) and "own" not in objective:
        arguments["objective"] = own.pop("objective", None) or Tracking(**objective)
    for key, stored in recipe.items():
        if isinstance(stored, dict) and "own" in stored:
            arguments[key] = given = own.pop(key, None)
            if "state" in stored:
                arguments[key] = restored_kernel(stored, given, key, _state_size(recipe))
            elif given is None:
                raise InputError(f"It was saved with your own {key}. Pass it as {key}=.")
    if own:
        raise InputError(f"It was not saved with your own {', '.join(own)}. Leave that out.")
    return arguments


def _state_size(recipe: dict[str, Any]) -> int:
    seen, taken = (Layout(restore(recipe[f"{x}_space"]), x).size for x in ("observation", "action"))
    return seen + (recipe.get("history") or bool(recipe.get("move_penalty"))) * (seen + taken)
