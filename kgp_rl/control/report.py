"""What a controller would have done while another acted, and how well it predicted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.state import Decision
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.model.held_out import Z
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant

AHEAD = 10
UNREAD = Status.READING_MISSING | Status.READING_WILD | Status.SENSOR_STUCK


@dataclass
class Report:
    """Of an episode's latest decisions. Errors are NaN if there are too few, or no model."""

    sensors: list[str]
    actuators: list[str]
    proposed: Array
    """(decisions, actuators), as is `applied`."""
    applied: Array
    statuses: list[Status]
    errors: Array
    """(2, sensors): the rms miss 1 and 10 decisions ahead, given the actions that were applied."""
    changes: Array
    """The same for the guess that nothing changes."""
    in_band: Array
    """For each sensor, the share of single steps within the 95% band."""

    def __str__(self) -> str:
        counts = Counter(map(str, self.statuses)).most_common()
        lines = [f"{len(self.statuses)} decisions: {'; '.join(f'{n} {x}' for x, n in counts)}."]
        for name, gaps in zip(self.actuators, np.abs(self.proposed - self.applied).T, strict=True):
            lines.append(
                f"{name}: it proposed {gaps.mean():.3g} from what was applied on average, and at "
                f"most {gaps.max():.3g}."
            )
        if np.isnan(self.errors).any():
            return "\n".join([*lines, f"Judging a model takes {AHEAD} decisions with one."])
        for j, name in enumerate(self.sensors):
            (near, far) = self.errors[:, j]
            moved = self.changes[1, j]
            lines.append(
                f"{name}: it missed by {near:.3g} one step ahead, {self.in_band[j]:.0%} within its "
                f"95% band, and by {far:.3g} {AHEAD} steps ahead, in which it moved by {moved:.3g}."
            )
        return "\n".join(lines)


def report(
    task: Task, model: Model | None, decisions: Sequence[Decision], names: list[str]
) -> Report:
    """`names` are those of the observation's columns, in the user's order, and of the actions."""
    if len(decisions := list(decisions)) < 2:
        raise InputError("There is nothing to report yet. Call act for some steps, with applied=.")
    normaliser = ActionNormaliser(task.actions)
    order = task.order or range(task.observed)
    applied = np.array([one.applied for one in decisions[1:]])
    figures = np.full((5, task.sensors), np.nan)
    if model:
        figures = _predictions(model.dynamics, decisions, applied)[:, : task.sensors]
    return Report(
        sensors=[names[j] for j in order[: task.sensors]],
        actuators=names[task.observed :],
        proposed=normaliser.decode(np.array([one.proposed for one in decisions[:-1]])),
        applied=normaliser.decode(applied),
        statuses=[one.status for one in decisions[:-1]],
        errors=figures[:2],
        changes=figures[2:4],
        in_band=figures[4],
    )


def _predictions(plant: Plant, decisions: list[Decision], applied: Array) -> Array:
    """(5, sensors), from free runs that start at each belief and have the measured disturbances."""
    window = plant.window
    encoding = plant.window.state_encoding
    seen = np.full((len(decisions), window.width), np.nan)
    loads = np.zeros((len(decisions), encoding.size))
    for t, (belief, *_) in enumerate(decisions):
        if belief and len(belief.observation) == window.width:
            seen[t] = belief.observation
            loads[t] = plant.in_states(belief.disturbance)
    read = np.array([not one.status & UNREAD for one in decisions]) & ~np.isnan(seen[:, 0])
    starts = np.arange(len(decisions) - AHEAD)
    unbroken = ~np.isnan(seen[starts[:, None] + np.arange(AHEAD), 0]).any(1)
    if not len(starts := starts[unbroken & read[starts + 1] & read[starts + AHEAD]]):
        return np.full((5, window.sensors), np.nan)
    now = seen[starts]
    misses = []
    given = slice(window.sensors, window.observed)
    stds = plant.noisy_std(np.hstack([now, applied[starts]]))[:, window.encoding.owners]
    for t in range(AHEAD):
        change = plant.step(np.hstack([now, applied[starts + t]])) + loads[starts]
        now = encoding.observation(encoding.state(now) + change)
        true = seen[starts + t + 1]
        misses.append((now - true)[:, : window.sensors])
        now[:, given] = true[:, given]
    moved = [(seen[starts + t] - seen[starts])[:, : window.sensors] for t in (1, AHEAD)]
    rms = np.sqrt(np.square([misses[0], misses[-1], *moved]).mean(1))
    return np.vstack([rms, (np.abs(misses[0]) <= Z * stds).mean(0)])
