"""What a controller would have done while another acted, and how well it predicted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.state import Decision
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.model.held_out import Z
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.rollout import roll_out

AHEAD = 10
"""The steps of the longer prediction. One step shows mostly noise, and this shows the dynamics."""


@dataclass
class Report:
    """An episode's latest decisions. Errors are NaN if there are too few of them, or no model."""

    sensors: list[str]
    actuators: list[str]
    proposed: Array
    """(decisions, actuators), as is `applied`."""
    applied: Array
    statuses: list[Status]
    errors: Array
    """(2, sensors): the rms prediction error 1 and 10 decisions ahead, under what was applied."""
    changes: Array
    """(2, sensors): the rms change of the readings over as many decisions."""
    in_band: Array
    """For each sensor, the share of the one-step errors that lie within the model's 95% band."""

    def __str__(self) -> str:
        counts = Counter(map(str, self.statuses)).most_common()
        summary = "; ".join(f"{count} {status}" for status, count in counts)
        lines = [f"Status of {len(self.statuses)} decisions: {summary}."]
        differences = np.abs(self.proposed - self.applied)
        for name, sizes in zip(self.actuators, differences.T, strict=True):
            lines.append(
                f"{name}: the mean difference between proposed and applied action is "
                f"{sizes.mean():.3g}, and the largest is {sizes.max():.3g}."
            )
        if np.isnan(self.errors).any():
            lines.append(f"Prediction errors need a model, and {AHEAD + 1} decisions in a row.")
            return "\n".join(lines)
        for j, name in enumerate(self.sensors):
            lines.append(
                f"{name}: the rms prediction error is {self.errors[0, j]:.3g} after 1 step and "
                f"{self.errors[1, j]:.3g} after {AHEAD} steps. The reading's rms change over "
                f"{AHEAD} steps is {self.changes[1, j]:.3g}. The model's 95% band holds "
                f"{self.in_band[j]:.0%} of the one-step errors."
            )
        return "\n".join(lines)


def report(
    task: Task, model: Model | None, decisions: Sequence[Decision], names: list[str]
) -> Report:
    """`names` are those of the observation's columns, in the user's order, and of the actions."""
    decisions = list(decisions)
    if len(decisions) < 2:
        raise InputError("There is nothing to report yet. Call act for some steps, with applied=.")
    normaliser = ActionNormaliser(task.actions)
    order = task.order or range(task.observed)
    # What was applied after a decision is known only at the next one.
    applied = np.array([one.applied for one in decisions[1:]])
    result = Report(
        sensors=[names[j] for j in order[: task.sensors]],
        actuators=names[task.observed :],
        proposed=normaliser.decode(np.array([one.proposed for one in decisions[:-1]])),
        applied=normaliser.decode(applied),
        statuses=[one.status for one in decisions[:-1]],
        errors=np.full((2, task.sensors), np.nan),
        changes=np.full((2, task.sensors), np.nan),
        in_band=np.full(task.sensors, np.nan),
    )
    return _with_errors(result, model.dynamics, decisions, applied) if model else result


def _with_errors(result: Report, plant: Plant, decisions: list[Decision], applied: Array) -> Report:
    """They are from a free run that starts at each decision's belief, under what was `applied`."""
    window = plant.window
    observations = np.full((len(decisions), window.width), np.nan)
    disturbances = np.zeros((len(decisions), len(window.predicted)))
    for t, (belief, *_) in enumerate(decisions):
        if belief and len(belief.observation) == window.width:  # a refit may change the history
            observations[t] = belief.observation
            disturbances[t] = belief.disturbance
    starts = _usable_starts(decisions, observations)
    if not len(starts):
        return result

    rows = starts + np.arange(AHEAD + 1)[:, None]
    predicted = _free_runs(plant, observations[rows], applied[rows[:-1]], disturbances[starts])
    sensors = len(result.sensors)
    measured = observations[rows, :sensors]
    errors = window.encoding.apart(predicted[..., :sensors], measured)[[1, AHEAD]]
    changes = window.encoding.apart(measured[[1, AHEAD]], measured[0])
    stds = plant.noisy_std(np.hstack([observations[starts], applied[starts]]))
    return replace(
        result,
        errors=np.sqrt(np.square(errors).mean(1)),
        changes=np.sqrt(np.square(changes).mean(1)),
        in_band=(np.abs(errors[0]) <= Z * stds[:, window.encoding.owners[:sensors]]).mean(0),
    )


def _usable_starts(decisions: list[Decision], observations: Array) -> Indices:
    """The decisions with a belief throughout a run, and real readings where that is compared."""
    has_belief = ~np.isnan(observations[:, 0])
    was_read = np.array([bool(one.belief and one.belief.gaps is None) for one in decisions])
    starts = np.arange(len(decisions) - AHEAD)
    unbroken = has_belief[starts[:, None] + np.arange(AHEAD + 1)].all(1)
    return starts[unbroken & was_read[starts + 1] & was_read[starts + AHEAD]]


def _free_runs(plant: Plant, observations: Array, controls: Array, disturbances: Array) -> Array:
    """The observations (steps + 1, runs, d), from the first of the recorded `observations`.

    Each run keeps its estimate of the unmeasured `disturbances`, and is given the measured ones.
    """
    window = plant.window
    encoding = window.state_encoding
    recorded = encoding.state(observations)
    measured = len(window.encoding.plain) + np.arange(window.disturbances)
    offsets = np.tile(plant.in_states(disturbances), (len(controls), 1, 1))
    offsets[..., measured] = np.diff(recorded[..., measured], axis=0)
    run = roll_out(plant, recorded[0], lambda t, _: controls[t], len(controls), offsets=offsets)
    return encoding.observation(run.states)
