"""From a user's logs to a `Series`."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.task import LogConfig
from kgp_rl.errors import DataWarning, InputError
from kgp_rl.model.report import Names
from kgp_rl.model.series import Series
from kgp_rl.storage import files
from kgp_rl.utils.options import build

log = logging.getLogger("kgp_rl")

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

    def read(self, logs: Any, options: dict[str, Any], screened: bool = True) -> Series:
        series, source = read_logs(logs, self.options | options, screened)
        ours = self.names
        theirs = source.names
        seen = ours.sensors + ours.disturbances
        if ours.disturbances and sorted(seen) == sorted(theirs.sensors):
            # A transitions.csv does not say which of its observations are exogenous.
            order = [*map(theirs.sensors.index, seen), *range(len(seen), series.values.shape[1])]
            series.values = series.values[:, order]
            theirs = Names(ours.sensors, ours.disturbances, theirs.actions, theirs.seconds)
        for key in "sensors", "disturbances", "actions":
            if len(getattr(ours, key)) != len(getattr(theirs, key)):
                raise InputError(
                    f"The model's {key} are {getattr(ours, key)}. Name as many columns."
                )
        _check_steps(ours.seconds, theirs.seconds)
        return series


def read_logs(logs: Any, options: dict[str, Any], screened: bool = True) -> tuple[Series, Source]:
    """One log, or a list of them. Unless `screened`, the sensors' columns are taken as they are."""
    from kgp_rl.logs.signals import read_signals  # importing pandas takes a while

    config = build(LogConfig, {k: v for k, v in options.items() if k != "disturbances"})
    several = isinstance(logs, list | tuple)
    if several and not logs:
        raise InputError("The list of logs is empty.")
    parts = [
        read_signals(one, config, options.get("disturbances"), screened)
        for one in (logs if several else [logs])
    ]
    first, *groups = parts[0]
    for readings, *others in parts:
        _check_steps(first.seconds, readings.seconds)
        if list(map(len, others)) != list(map(len, groups)):
            raise InputError("The logs have different columns. Name those to use.")
        log.info("%s", f"{readings.read}. {readings.remarks}".strip())
        for notice in readings.notices:
            warnings.warn(notice, DataWarning, 4)
    values = np.concatenate([part.readings.values for part in parts])
    series = Series(
        values, np.concatenate([np.append(part.readings.linked, False) for part in parts])
    )
    names = Names(*parts[0][1:], first.seconds)
    lists = {
        k: list(v) for k, v in options.items() if np.iterable(v) and not isinstance(v, str | dict)
    }
    return series, Source(names, files.plain(options | lists, "options"), ranges_of(values))


def ranges_of(values: Array) -> Array:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def _check_steps(wanted: float | None, found: float | None) -> None:
    if wanted and found and abs(found / wanted - 1) > SAME_STEP:
        raise InputError(
            f"This log is sampled every {found:.4g} s, and the model's step is {wanted:.4g} s. "
            f"Resample it with sampling={wanted:.4g}."
        )
