"""A frozen model under a new objective. The plant stays, and the sizes of the rewards change."""

from dataclasses import replace

import numpy as np

from kgp_rl.control.costs.reward import saturates
from kgp_rl.control.fitting.rows import Rows
from kgp_rl.control.model import Model
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Columns, Transitions
from kgp_rl.data.view import rewards_of
from kgp_rl.model.normaliser import ActionNormaliser


def rescored(model: Model, task: Task) -> Model:
    """With the objective of `task`, which is tried on the steps that the model has kept."""
    plant = model.dynamics
    normaliser = ActionNormaliser(task.actions)
    observations, controls = np.split(plant.sample, [plant.window.width], 1)
    columns = Columns(task.observations, task.actions)
    table = np.zeros((len(controls), columns.width))
    table[:, columns.state] = observations
    table[:, columns.action] = normaliser.decode(controls)
    table[:, columns.next_state] = model.encoding.moved(observations, plant.step(plant.sample))
    table[:, columns.reward] = rewards_of(task.objective, table, columns)
    data = Transitions(columns)
    data.extend(table)

    rows = Rows(data, np.arange(data.size), normaliser, model.encoding, task.horizon)
    scales = rows.scales(plant, model.terminations, extrapolates=True)
    return replace(
        model,
        reward=None,
        saturating=saturates(rows.earned),
        scales=replace(scales, spread=model.scales.spread),
        trust=replace(model.trust, knows_reward=True) if model.trust else None,
    )
