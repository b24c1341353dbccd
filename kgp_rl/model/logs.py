"""From a user's logs to a `Series`."""

import logging
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.errors import DataWarning, InputError
from kgp_rl.logs.config import LogConfig
from kgp_rl.model.report import Names
from kgp_rl.model.series import Series
from kgp_rl.storage import files
from kgp_rl.utils.options import build

log = logging.getLogger("kgp_rl")

ROLES = ("sensors", "disturbances", "actions")
SAME_STEP = 0.05
"""Two logs have the same sampling time if they differ by less than this share."""


@dataclass
class Source:
    """Where a model's data came from."""

    names: Names
    options: dict[str, Any]
    """The keywords with which the log was read."""
    ranges: Array
    """(2, signals): the least and the most of all rows, also those that the fit left out."""
    titles: list[str] | None = None
    """For an agent's model: those of its sensors and disturbances in a `transitions.csv`."""

    def read(self, logs: Any, options: dict[str, Any], screened: bool = True) -> Series:
        """Other logs of the same plant, read with the same options apart from `options`."""
        series, source = read_logs(logs, self.options | options, screened)
        ours = self.names
        theirs = source.names
        observed = self.titles or ours.sensors + ours.disturbances
        if ours.disturbances and sorted(observed) == sorted(theirs.sensors):
            # A transitions.csv does not say which of its observations are exogenous.
            order = [theirs.sensors.index(name) for name in observed]
            series.values[:, : len(order)] = series.values[:, order]
            theirs = replace(theirs, sensors=ours.sensors, disturbances=ours.disturbances)
        for role in ROLES:
            wanted = getattr(ours, role)
            if len(getattr(theirs, role)) != len(wanted):
                raise InputError(f"The model's {role} are {wanted}. Name as many columns.")
        _check_steps(ours.seconds, theirs.seconds)
        return series


def read_logs(logs: Any, options: dict[str, Any], screened: bool = True) -> tuple[Series, Source]:
    """One log, or a list of them. Unless `screened`, the sensors' columns are taken as they are."""
    from kgp_rl.logs.signals import read_signals  # importing pandas takes a while

    log_options = dict(options)
    disturbances = log_options.pop("disturbances", None)
    config = build(LogConfig, log_options)
    if not isinstance(logs, list | tuple):
        logs = [logs]
    if not logs:
        raise InputError("The list of logs is empty.")
    first = read_signals(logs[0], config, disturbances, screened)
    if first.readings.same_row is not None:  # all logs of a plant are written alike
        config.same_row = first.readings.same_row
        options = options | {"same_row": config.same_row}
    parts = [first, *(read_signals(one, config, disturbances, screened) for one in logs[1:])]
    names = Names(first.sensors, first.disturbances, first.actions, first.readings.seconds)
    for part in parts:
        readings = part.readings
        _check_steps(names.seconds, readings.seconds)
        if any(len(getattr(part, role)) != len(getattr(names, role)) for role in ROLES):
            raise InputError("The logs have different columns. Name those to use.")
        log.info("%s", f"{readings.read}. {readings.remarks}".strip())
        for notice in readings.notices:
            warnings.warn(notice, DataWarning, 4)
    values = np.concatenate([part.readings.values for part in parts])
    linked = np.concatenate([np.append(part.readings.linked, False) for part in parts])
    return Series(values, linked), Source(names, _storable(options), ranges_of(values))


def ranges_of(values: Array) -> Array:
    """(2, columns): the least and the most of each column, apart from its NaNs."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def _storable(options: dict[str, Any]) -> dict[str, Any]:
    """As plain data. Names may have come in any iterable, such as a DataFrame's columns."""
    lists = {
        key: list(value)
        for key, value in options.items()
        if np.iterable(value) and not isinstance(value, str | dict)
    }
    return files.plain(options | lists, "options")


def _check_steps(wanted: float | None, found: float | None) -> None:
    if wanted and found and abs(found / wanted - 1) > SAME_STEP:
        raise InputError(
            f"This log is sampled every {found:.4g} s, and the model's step is {wanted:.4g} s. "
            f"Resample it with sampling={wanted:.4g}."
        )
