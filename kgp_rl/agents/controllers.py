"""From the content of a policy file to the controller that it describes."""

import dataclasses
from pkgutil import resolve_name
from typing import Any, NamedTuple

from kgp_rl.core.learner import Controller
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.data.functions import wrapped
from kgp_rl.data.view import View
from kgp_rl.errors import InputError

BUILT_IN = {
    "greedy": "kgp_rl.value.controller:GreedyController",
    "box": "kgp_rl.value.box.controller:BoxController",
    "uniform": "kgp_rl.value.uniform:UniformController",
    "mpc": "kgp_rl.control.frozen:MpcController",
    "mpc_with_q": "kgp_rl.agents.mpc_with_q:MpcWithQ",
}
"""The controllers by their `kind`. Each is imported when a file needs it."""


class PolicyParts(NamedTuple):
    """The arguments of `Policy`."""

    controller: Controller
    repeat: int
    view: View
    origin: dict[str, Any]


def restored_parts(
    saved: dict[str, Any], like: Task, own_class: Any, kernel: Any = None
) -> PolicyParts:
    """The parts of a saved policy, with the spaces and the user's functions of the task `like`."""
    view = View(_restored_task(saved, like), saved["history"], saved["move_penalty"])
    kind = saved["controller"]
    if kind in BUILT_IN:
        controller = resolve_name(BUILT_IN[kind])(view.task, saved["saved"], kernel=kernel)
    elif own_class is None:
        raise InputError(f"It was saved with your own {kind}. Pass that class as controller=.")
    else:
        controller = own_class(view.task, saved["saved"])
    return PolicyParts(controller, saved["repeat"], view, saved["origin"])


def _restored_task(saved: dict[str, Any], like: Task) -> Task:
    task = dataclasses.replace(
        like,
        horizon=saved["horizon"] or ENDLESS,
        seed=saved["seed"],
        discount=saved["discount"],
        **saved["declarations"],
    )
    if not saved["tracking"]:
        return task
    objective = {"objective": Tracking(**saved["tracking"])}
    return dataclasses.replace(task, **wrapped(objective, task.observations, task.actions))
