"""Putting a historian's rows in the order of their times, without mixing two runs of the clock."""

import numpy as np
import pandas as pd

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.logs.layouts import TIME, Tags

FIX = "Export the times with their dates and seconds, and in UTC"
APART = 1e3
"""Runs of the clock are set so many of their intervals apart, which no resampling bridges."""


def in_time(tags: Tags, measured: int) -> tuple[pd.DataFrame, dict[str, int], list[str]]:
    """One row for each time, the counts of those left out, and any notices.

    Rows with one time are joined. Of an actuator's values the later counts, as after a step.
    """
    if tags.time is None:
        return tags.table, {}, []
    timed = tags.table.dropna(subset=TIME)
    steps = np.diff(timed[TIME])
    table = (timed[::-1] if (steps < 0).sum() > (steps > 0).sum() else timed).drop_duplicates()
    left_out = {"without a time": len(tags.table) - len(timed), "repeated": len(timed) - len(table)}
    notices = []
    if len(backs := _restarts(table[TIME].to_numpy())) and table.notna().all(axis=1).mean() > 0.5:
        times = table[TIME].to_numpy(copy=True)
        times += np.isin(range(len(times)), backs).cumsum() * (
            np.ptp(times) + APART * np.median(np.abs(steps))
        )
        table = table.copy()
        table[TIME] = times
        notices.append(
            f"{tags.cells.place} {table.index[backs[0]]}: the time goes back, as when the clocks "
            "do, or in a second experiment. The rows from there on are kept apart."
        )
    for j in range(measured):
        own = table[TIME][np.isfinite(table[j])]
        for back in _restarts(own.to_numpy())[:1]:
            tags.cells.refuse(own.index[back], tags.time, f"goes back into earlier rows. {FIX}")
    table = table.sort_values(TIME, kind="stable")
    table[TIME] = (table[TIME] - table[TIME].min()).round(9)
    if table[TIME].duplicated().any():
        for j in range(measured):
            own = table.loc[np.isfinite(table[j]), [TIME, j]].drop_duplicates()
            for line in own.index[own[TIME].duplicated()][:1]:
                tags.cells.refuse(line, tags.time, f"comes twice, with other readings. {FIX}")
        lines = table.index[~table[TIME].duplicated(keep="last")]
        table = table.groupby(TIME, as_index=False).last().set_axis(lines)
    return table, left_out, notices


def _restarts(times: Array) -> Indices:
    """The rows at which the time goes back, if sorting would interleave long runs of rows."""
    steps = np.diff(times)
    if not (steps < 0).any() or not (steps > 0).any():
        return np.zeros(0, int)
    runs = np.r_[0, (steps < 0).cumsum()]
    order = times.argsort(kind="stable")
    switches = np.diff(runs[order]) != 0
    if switches.sum() <= 4 * (runs[-1] + 1):
        return np.zeros(0, int)
    crowded = np.diff(times[order])[switches] < 0.75 * np.median(steps[steps > 0])
    return (steps < 0).nonzero()[0] + 1 if crowded.mean() > 0.4 else np.zeros(0, int)
