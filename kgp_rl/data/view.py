"""What a learner sees: states with their history, and rewards from the user's objective."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from kgp_rl.core.arrays import Array, Mask, stretch_starts
from kgp_rl.core.spaces import Layout
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Columns, Transitions, continues
from kgp_rl.data.gaps import BRIDGE, bridged, complete
from kgp_rl.errors import InputError


class View:
    """A state is the observation, and then the last `history` pairs of observation and action.

    Before an episode's start the observation is taken to have stood still, and the action to have
    been in the middle of its range. Within each observation, the exogenous columns come last.
    Those pairs, newest first and as one flat list in the user's order, are called the `past`.
    """

    def __init__(self, raw: Task, history: int, move_penalty: float = 0.0) -> None:
        self.raw = raw
        self.history = history
        self.move_penalty = move_penalty
        self._size = raw.observations.size
        actions = raw.actions
        middle = (actions.low + actions.high) / 2
        self._rest = np.floor(middle) if actions.discrete else middle
        order = [j for j in range(self._size) if j not in raw.exogenous] + raw.exogenous
        self._places = np.argsort(order)
        self._reordered = bool((np.diff(order) < 0).any())
        block = np.r_[order, self._size : self._size + actions.size]
        lags = self._size + len(block) * np.arange(history)[:, None] + block
        self.columns = np.r_[order, lags.ravel()]
        """For each number of the learner's state, its place in the user's order."""
        task = self._in_order(order) if self._reordered else raw
        self.task = self._with_history(task) if history else task

    def state(self, observation: Any, past: list[float] | None) -> Array:
        """The learner's state. `past` is None at the start of an episode."""
        if self.history:
            observation = [*observation, *(past or self._at_rest(observation, self._rest))]
        state = np.array(observation)
        return state[self.columns] if self._reordered else state

    def following(self, observation: Any, past: list[float] | None, action: Any) -> list[float]:
        """The `past` of the step after this one."""
        older = past or self._at_rest(observation, self._rest)
        return [*map(float, observation), *action, *older][: len(older)]

    def corrected(self, observation: Any, past: list[float] | None, applied: Array) -> list[float]:
        """`past`, with the last action as it was `applied`."""
        if not past:
            return self._at_rest(observation, applied)
        return [*past[: self._size], *applied.tolist(), *past[self._size + len(applied) :]]

    def names(self, sensors: list[str], actuators: list[str]) -> list[str]:
        """The names of the numbers in a state, in the user's order."""
        lags = range(1, self.history + 1)
        return sensors + [f"{name} (t-{lag})" for lag in lags for name in (*sensors, *actuators)]

    def past(self, data: Transitions) -> list[float] | None:
        """The `past` of the step after the last row."""
        if not (self.history and data.size):
            return None
        past = None
        rows = data.rows[-self.history :]
        columns = data.columns
        for row, chained in zip(rows, continues(rows), strict=True):
            action = row[columns.action].tolist()
            past = self.following(row[columns.state], past if chained else None, action)
        return past

    def rows(self, data: Transitions, start: int, kept: Mask | None = None) -> Array:
        """The transitions from row `start` on, or those of them that are `kept`.

        A row holds a NaN if one of its own readings is missing, or its history has a long gap.
        """
        needed = self.history + (BRIDGE + 1 if self.raw.observations.gaps else 0)
        first = max(start - needed, 0)
        rows = data.rows[first:].copy()
        columns = data.columns
        wanted = np.arange(start - first, len(rows))
        if kept is not None:
            wanted = wanted[kept]
        if self.raw.objective:
            scored = wanted[complete(rows[wanted])]
            if len(scored):
                rows[scored, columns.reward] = rewards_of(self.raw.objective, rows[scored], columns)
        if self._reordered:
            for part in columns.state, columns.next_state:
                rows[:, part] = rows[:, part][:, self.columns[: self._size]]
        if self.history:
            rows = self._with_lags(rows, columns)
        return rows[wanted]

    def _with_lags(self, rows: Array, columns: Columns) -> Array:
        """`rows` with the history in both of their states, and the penalty on moves."""
        own = np.arange(len(rows))
        chained = continues(rows)
        episode_start = stretch_starts(chained)
        pairs = bridged(rows[:, columns.state.start : columns.action.stop], chained)
        at_rest = np.hstack(
            [rows[episode_start, columns.state], np.tile(self._rest, (len(rows), 1))]
        )
        lags = [
            np.where(
                (own - lag >= episode_start)[:, None], pairs[np.maximum(own - lag, 0)], at_rest
            )
            for lag in range(self.history + 1)
        ]
        rows[:, columns.reward] -= self._move_cost(
            lags[1][:, self._size :], rows[:, columns.action]
        )
        head, middle, flags = np.split(rows, [columns.state.stop, columns.next_state.stop], 1)
        return np.hstack([head, *lags[1:], middle, *lags[:-1], flags])

    def _at_rest(self, observation: Any, action: Array) -> list[float]:
        return [*map(float, observation), *action.tolist()] * self.history

    def _in_order(self, order: list[int]) -> Task:
        """The task with its observations in `order`. The user's functions see the user's order."""
        raw = self.raw
        places = self._places
        tracking = raw.tracking
        box = spaces.Box(
            raw.observations.low[order], raw.observations.high[order], dtype=np.float64
        )
        if tracking:
            setpoints = places[tracking.setpoints] if tracking.setpoints else None
            tracking = dataclasses.replace(
                tracking, sensors=places[tracking.sensors], setpoints=setpoints
            )
        return dataclasses.replace(
            raw,
            observations=Layout(box, "observation"),
            exogenous=places[raw.exogenous].tolist(),
            limits={int(places[column]): pair for column, pair in raw.limits.items()},
            angles={int(places[column]): period for column, period in raw.angles.items()},
            tracking=tracking,
            order=order,
            objective=self._objective if raw.objective else None,
            constraints=partial(self._in_users_order, raw.constraints) if raw.constraints else None,
            baseline=partial(self._in_users_order, raw.baseline) if raw.baseline else None,
            physics=_ReorderedPhysics(raw.physics, order) if raw.physics else None,
        )

    def _in_users_order(self, function: Any, states: Array, *rest: Any) -> Any:
        return function(states[..., self._places], *rest)

    def _with_history(self, raw: Task) -> Task:
        """The task whose observations are the states with their history."""
        actions = raw.actions
        # A past action is a number, unless the state would otherwise be all categories.
        numbers = spaces.Box(actions.low, actions.high, dtype=np.float64)
        action = actions.space if raw.observations.categorical.all() else numbers
        parts = [raw.observations.space, *[raw.observations.space, action] * self.history]
        return dataclasses.replace(
            raw,
            observations=Layout(spaces.Tuple(parts), "observation", most=len(self.columns)),
            history=self.history,
            move_penalty=self.move_penalty,
            objective=self._objective if raw.objective else None,
        )

    def _objective(self, states: Array, actions: Array, next_states: Array) -> Array:
        assert self.raw.objective
        rewards = self.raw.objective(states[:, self._places], actions, next_states[:, self._places])
        if not self.history:
            return rewards
        return rewards - self._move_cost(
            states[:, 2 * self._size :][:, : actions.shape[1]], actions
        )

    def _move_cost(self, before: Array, actions: Array) -> Array:
        moves = actions != before if self.raw.actions.discrete else np.square(actions - before)
        return self.move_penalty * moves.sum(1)


class _ReorderedPhysics(nn.Module):
    """The user's physics, for states whose columns are in another `order`."""

    def __init__(self, function: Any, order: list[int]) -> None:
        super().__init__()
        self.function = function
        self._order = np.array(order)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.function(states[:, self._order.argsort()], actions)[:, self._order]


def rewards_of(objective: Any, rows: Array, columns: Columns) -> Array:
    """The objective's reward for each row, which must be finite."""
    rewards = objective(
        rows[:, columns.state], rows[:, columns.action], rows[:, columns.next_state]
    )
    if not np.isfinite(rewards).all():
        state = rows[~np.isfinite(rewards)][0, columns.next_state].tolist()
        raise InputError(f"objective gave a NaN or an infinity for the next state {state}.")
    return rewards
