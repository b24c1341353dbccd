"""From the content of a policy file to the controller that it describes."""

import dataclasses
from pkgutil import resolve_name
from typing import Any

from kgp_rl.core.learner import Controller
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.data.functions import wrapped
from kgp_rl.data.view import View
from kgp_rl.errors import InputError

BUILT_IN = {
    "greedy": "kgp_rl.value.controller:GreedyController",
    "uniform": "kgp_rl.value.uniform:UniformController",
    "mpc": "kgp_rl.control.frozen:MpcController",
    "mpc_with_q": "kgp_rl.agents.guide:MpcWithQ",
    "guided_mpc": "kgp_rl.agents.guide:GuidedController",
}
"""By their `kind`. Each is imported when a file needs it."""


def restored_parts(
    saved: dict[str, Any], like: Task, own_class: Any, kernel: Any = None
) -> tuple[Controller, int, View, Any]:
    """The arguments of `Policy`, with the spaces and the functions of the task `like`."""
    horizon = saved["horizon"] or ENDLESS
    discount = saved.get("discount", 1.0)
    raw = dataclasses.replace(like, horizon=horizon, seed=saved["seed"], discount=discount)
    raw = dataclasses.replace(raw, **saved.get("declarations", {}))
    if saved.get("tracking"):
        objective = {"objective": Tracking(**saved["tracking"])}
        raw = dataclasses.replace(raw, **wrapped(objective, raw.observations, raw.actions))
    view = View(raw, saved["history"], saved["move_penalty"])
    kind = saved["controller"]
    if kind in BUILT_IN:
        controller = resolve_name(BUILT_IN[kind])(view.task, saved["saved"], kernel=kernel)
    elif own_class is None:
        raise InputError(f"It was saved with your own {kind}. Pass that class as controller=.")
    else:
        controller = own_class(view.task, saved["saved"])
    return controller, saved["repeat"], view, saved.get("origin")
