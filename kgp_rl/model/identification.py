"""From a log to a model of the plant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.spaces import Actions
from kgp_rl.data.functions import checked_physics
from kgp_rl.errors import InputError
from kgp_rl.logs.sheet import normal
from kgp_rl.model.angles import find_angles
from kgp_rl.model.constants import KNOWN_ROWS
from kgp_rl.model.delays import covering, delayed, find_onsets
from kgp_rl.model.dials import counting, wrapping
from kgp_rl.model.dynamics_model import DynamicsModel
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.history import choose_history
from kgp_rl.model.logs import read_logs
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.physics import fit_physics
from kgp_rl.model.selection import fit_plant
from kgp_rl.model.series import Series
from kgp_rl.model.validation import Experiment
from kgp_rl.model.window import MOST_LAGGED, Window
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.utils.options import check
from kgp_rl.utils.threads import single_threaded_numpy

FEWEST_STEPS = 10
"""With fewer, a block that is held out has hardly a step to test."""
MOST_STEPS = 4000
"""A longer log is thinned to its most varied stretches, which bounds the cost of the fit."""
POINTS = 200
"""The most inducing points of each sensor's GP, which bounds the cost of a prediction."""
MOST_SIGNALS = 32
"""The most columns of a log. Each sensor has a GP of its own, which reads all of them."""
MOST_INPUTS = 400
"""The most inputs with a history that the user sets. Each signal gives one at every lag."""
RUN_LENGTH = 100
"""The steps of the held-out free runs that choose and calibrate the model."""
HISTORY_GAIN = 1.1
"""Lags must cut the error of those runs by a tenth."""


@in_default_modes
def identify(
    log: Any, *, history: int | None = None, angles: Any = None, physics: Any = None, **options: Any
) -> DynamicsModel:
    """Fit a model of the plant to a log: a file, a file object, a DataFrame, or a list of them.

    Args:
        observations, actions: the columns of the sensors and of the actuators. Without them the
            log has the columns of `transitions.csv`.
        disturbances: the columns of measured inputs that nobody sets, such as the weather.
        time: the column of the times. The other options of `observe_log` work too.
        history: the past steps that the model reads. Unset, they are chosen.
        angles: {a sensor's column: its period}, such as {"Heading": 360}. One that is seen to wrap
            is found.
        physics: a rough model, from tensors (states, actions) to the next states, which becomes
            the GP's prior mean. The states are the sensors and then the disturbances. If it is a
            torch module, the parameters of a copy are fitted.
    """
    history = check("history", history, int | None, least=0)
    series, source = read_logs(log, options)
    sensors = len(source.names.sensors)
    disturbances = len(source.names.disturbances)
    _check_size(series.values.shape[1], history)
    declared = _periods({} if angles is None else angles, source.names.sensors)
    dials = wrapping(series, sensors, declared, np.full(sensors, -np.inf))
    series = series.thinned(sensors, MOST_STEPS)
    values = series.values[series.step_rows(sensors)]
    if len(values) < FEWEST_STEPS:
        raise InputError(
            f"A model needs {FEWEST_STEPS} steps between whole rows, and the log has {len(values)}."
        )
    observed = sensors + disturbances
    if physics is not None:
        # It is tried on more rows than there are columns, so that no shape is right by chance.
        rows = values[np.arange(values.shape[1] + 1) % len(values)]
        physics = checked_physics(physics, rows[:, :observed], rows[:, observed:], sensors)
    actions = Actions(Box(*source.ranges[:, observed:], dtype=np.float64))
    normaliser = ActionNormaliser(actions)
    if not (dials or physics):
        before, others = np.split(values, [sensors], 1)
        after = series.values[series.step_rows(sensors) + 1, :sensors]
        dials = counting(before, others, after - before, None)
    window = Window.of(find_angles(values[:, :sensors], dials), normaliser, 0, disturbances)
    with single_threaded_numpy():
        if history is None:
            window = _with_history(window, series, normaliser)
        else:
            window = replace(window, history=history)
        steps = window.usable(window.steps(series, normaliser))
        prior_mean = None if physics is None else fit_physics(physics, window, steps, repeat=1)
        length = RUN_LENGTH + window.longest_delay
        plant = fit_plant(Fitter(window, steps, POINTS, prior_mean), length)
    return DynamicsModel(plant, actions, Experiment(series, length, POINTS), source)


def _with_history(like: Window, series: Series, normaliser: ActionNormaliser) -> Window:
    usual = min(KNOWN_ROWS - 1, MOST_LAGGED // series.values.shape[1])
    onsets = find_onsets(like, series, normaliser)
    if window := delayed(like, onsets, KNOWN_ROWS - 1):
        return window
    longest = replace(like, history=usual)
    steps = longest.steps(series, normaliser)
    # In a log of many episodes, each further lag costs the fit the first row of each.
    price = (steps.episodes[-1] - steps.episodes[0]) / len(steps)
    history = choose_history(longest, steps, price=price, length=RUN_LENGTH, gain=HISTORY_GAIN)
    return replace(like, history=covering(history, onsets))


def _periods(angles: Any, sensors: list[str]) -> dict[int, float]:
    """By the sensors' places. A number stands for a place too, if it is no sensor's name."""
    if not isinstance(angles, Mapping):
        raise InputError(f"angles must be like {{'Heading': 360}}, not {angles!r}.")
    places = {str(j): j for j in range(len(sensors))} | {
        normal(x): j for j, x in enumerate(sensors)
    }
    periods = {}
    for name, period in angles.items():
        if normal(str(name)) not in places:
            raise InputError(f"angles names {name!r}, which is none of the sensors {sensors}.")
        periods[places[normal(str(name))]] = float(
            check(f"angles[{name!r}]", period, float, above=0)
        )
    return periods


def _check_size(signals: int, history: int | None) -> None:
    if signals > MOST_SIGNALS:
        raise InputError(
            f"A model takes at most {MOST_SIGNALS} columns, not {signals}. Leave some out."
        )
    if history and signals * (history + 1) > MOST_INPUTS:
        raise InputError(
            f"With history={history} the model has over {MOST_INPUTS} inputs. Lower it, and use a "
            "longer sampling."
        )
