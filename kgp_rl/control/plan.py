"""A plan as its user reads it."""

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.state import ControllerState, Decision
from kgp_rl.core.plan import Plan
from kgp_rl.core.task import Task
from kgp_rl.model.free_runs import band_factors, one_step_stds
from kgp_rl.model.normaliser import ActionNormaliser


def last_plan(memory: ControllerState, model: Model | None, task: Task) -> Plan | None:
    return plan_of(memory.decisions[-1], model, task) if memory.decisions else None


def boldest_plan(
    decisions: list[Decision], model: Model | None, task: Task
) -> tuple[int, Plan] | None:
    """The plan that means to move the plant furthest, after its place among the `decisions`."""
    courses = {k: one.course.outputs for k, one in enumerate(decisions) if one.course}
    if not (model and courses):
        return None
    spread = model.scales.spread[model.dynamics.window.predicted]
    comparable = [k for k, outputs in courses.items() if outputs.shape[1] == len(spread)]
    best = max(comparable, key=lambda k: (np.ptp(courses[k], axis=0) / spread).sum(), default=-1)
    plan = plan_of(decisions[best], model, task)
    return (best, plan) if plan else None


def plan_of(decision: Decision, model: Model | None, task: Task) -> Plan | None:
    """None if the decision had no plan, or the model has been given another layout since."""
    belief = decision.belief
    if not (model and belief and decision.course):
        return None
    plant = model.dynamics
    window = plant.window
    outputs, later_controls, exogenous = decision.course
    if len(belief.observation) != window.width or outputs.shape[1] != window.encoding.size:
        return None
    controls = np.vstack([decision.proposed, later_controls])
    sensors = window.encoding.observation(outputs)

    inputs = np.empty((len(controls), window.width + window.controls))
    observation = belief.observation
    for t, control in enumerate(controls):
        inputs[t] = np.concatenate([observation, control])
        measured = np.concatenate([sensors[t], exogenous[t + 1]])
        observation = window.after(observation, control, measured)
    ahead = np.arange(len(inputs)) + 1
    stds = one_step_stds(plant, inputs[:, None])[:, 0] * band_factors(plant.band, ahead)
    return Plan(ActionNormaliser(task.actions).decode(controls), sensors, stds)
