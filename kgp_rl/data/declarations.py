"""What a user declares about a plant, and tells a controller at each step, checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, without_tensors
from kgp_rl.core.task import DECLARATIONS, Task
from kgp_rl.data.functions import wrapped
from kgp_rl.errors import InputError, NotFiniteError
from kgp_rl.utils.options import check, numbers_of


def declared(
    task: Task,
    exogenous: Any = None,
    limits: Any = None,
    rates: Any = None,
    deadline: Any = None,
    angles: Any = None,
) -> Task:
    """`task` with these as plain data. The set-points of its `Tracking` are exogenous too."""
    columns = [] if exogenous is None else numbers_of("exogenous", exogenous, int, least=0)
    size = task.observations.size
    tracking = task.tracking
    if len(set(columns)) < len(columns) or max(columns, default=0) >= size:
        raise InputError(f"exogenous must list different columns under {size}, not {columns}.")
    if tracking and not set(tracking.setpoints or ()) <= set(columns):
        columns = sorted({*columns, *tracking.setpoints})
    if len(columns) == size:
        raise InputError("Every column is exogenous, so there is no plant. Leave the sensors out.")
    bounds = _limits({} if limits is None else limits, size)
    controlled = {*bounds, *(tracking.sensors if tracking else ())}
    wrong = controlled & set(columns)
    if wrong:
        raise InputError(
            f"Column {min(wrong)} is exogenous, so no action can track it or keep it in limits."
        )
    return dataclasses.replace(
        task,
        exogenous=columns,
        limits=bounds,
        rates=_rates(rates, task),
        angles=_angles({} if angles is None else angles, task, columns),
        deadline=check("deadline", deadline, float | None, above=0),
    )


def redeclared(task: Task, **changes: Any) -> Task:
    """`task` with these declarations in the place of its own. All of them are checked again."""
    return declared(task, **{key: getattr(task, key) for key in DECLARATIONS} | changes)


def with_objective(task: Task, objective: Any) -> Task:
    given = wrapped({"objective": objective}, task.observations, task.actions)
    return dataclasses.replace(task, objective=given.get("objective"), tracking=given["tracking"])


def step_inputs(task: Task, forecast: Any, applied: Any) -> dict[str, Array]:
    """The `forecast` and the `applied` action as arrays, by name, if they are given."""
    given = {}
    if forecast is not None:
        given["forecast"] = _forecast(forecast, len(task.exogenous))
    if applied is not None:
        given["applied"] = np.array(task.actions.encode(applied, "applied"))
    return given


def _limits(limits: Any, size: int) -> dict[int, list[float | None]]:
    if not isinstance(limits, Mapping):
        raise InputError(f"limits must be like {{1: (-0.06, 0.06)}}, not {limits!r}.")
    result = {}
    for key, pair in limits.items():
        column = _column(key, "limits", size)
        if np.ndim(pair) != 1 or len(pair) != 2:
            raise InputError(
                f"limits[{column}] must be (low, high), not {pair!r}. One may be None."
            )
        low, high = pair
        low = None if low == -np.inf else check(f"limits[{column}]", low, float | None)
        high = None if high == np.inf else check(f"limits[{column}]", high, float | None)
        if low is not None and high is not None and low >= high:
            raise InputError(f"limits[{column}] has its low, {low}, at or above its high, {high}.")
        if (low, high) != (None, None):
            result[column] = [low, high]
    return result


def _angles(angles: Any, task: Task, exogenous: list[int]) -> dict[int, float]:
    """A set-point may be named too, which changes nothing."""
    if not isinstance(angles, Mapping):
        raise InputError(f"angles must give columns their periods, as {{0: 360}}, not {angles!r}.")
    setpoints = (task.tracking.setpoints if task.tracking else None) or ()
    result = {}
    for key, period in angles.items():
        column = _column(key, "angles", task.observations.size)
        period = float(check(f"angles[{column}]", period, float, above=0))
        if column not in exogenous:
            result[column] = period
        elif column not in setpoints:
            raise InputError(
                f"Column {column} is exogenous, and only a sensor can be an angle. Observe its "
                "sine and its cosine."
            )
    return result


def _column(key: Any, name: str, size: int) -> int:
    column = int(key) if isinstance(key, str) and key.isdecimal() else key  # as JSON has it
    return check(f"A column in {name}", column, int, least=0, below=size)


def _rates(rates: Any, task: Task) -> list[float] | None:
    if rates is None:
        return None
    actions = task.actions
    if actions.discrete:
        raise InputError("rates need continuous actions. To spare a switch, use move_penalty.")
    given = np.ravel(np.array(without_tensors(rates), object)).tolist()
    if len(given) != actions.size:
        raise InputError(f"rates needs a number for each of {actions.size} actions, not {rates!r}.")
    kind = int if np.issubdtype(actions.space.dtype, np.integer) else float
    return [
        np.inf if x in (None, np.inf) else float(check("rates", x, kind, above=0)) for x in given
    ]


def _forecast(forecast: Any, width: int) -> Array:
    if not width:
        raise InputError("A forecast is of the exogenous columns. Name them with exogenous=.")
    try:
        rows = np.array(without_tensors(forecast), float)
    except (TypeError, ValueError):
        raise InputError(f"forecast must be a table of numbers, not {forecast!r}.") from None
    if rows.ndim == 1 and (width == 1 or not rows.size):
        rows = rows.reshape(-1, width)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise InputError(
            f"forecast must have shape (steps, {width}), a column for each exogenous one, "
            f"not {rows.shape}."
        )
    if not np.isfinite(rows).all():
        raise NotFiniteError("forecast holds a NaN or an infinity. End it at its last known row.")
    return rows
