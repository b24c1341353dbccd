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
    newest_first = (steps < 0).sum() > (steps > 0).sum()
    table = (timed[::-1] if newest_first else timed).drop_duplicates()
    left_out = {"without a time": len(tags.table) - len(timed), "repeated": len(timed) - len(table)}
    notices = []
    restarts = _restarts(table[TIME].to_numpy())
    # Where tags have times of their own, the table's time goes back from one tag to the next.
    if len(restarts) and table.notna().all(axis=1).mean() > 0.5:
        runs = np.isin(range(len(table)), restarts).cumsum()
        shift = np.ptp(table[TIME].to_numpy()) + APART * np.median(np.abs(steps))
        table = table.copy()
        table[TIME] += runs * shift
        notices.append(
            f"{tags.cells.place} {table.index[restarts[0]]}: the time goes back, as when the "
            "clocks do, or in a second experiment. The rows from there on are kept apart."
        )
    for j in range(measured):
        own = table[TIME][np.isfinite(table[j])]
        restarts = _restarts(own.to_numpy())
        if len(restarts):
            rule = f"goes back into earlier rows. {FIX}"
            tags.cells.refuse(own.index[restarts[0]], tags.time, rule)
    table = table.sort_values(TIME, kind="stable")
    table[TIME] = (table[TIME] - table[TIME].min()).round(9)
    if table[TIME].duplicated().any():
        table = _joined(tags, table, measured)
    return table, left_out, notices


def _joined(tags: Tags, table: pd.DataFrame, measured: int) -> pd.DataFrame:
    """One row for each time, with each tag's last value. Two readings at one time are refused."""
    assert tags.time is not None
    for j in range(measured):
        readings = table.loc[np.isfinite(table[j]), [TIME, j]].drop_duplicates()
        twice = readings.index[readings[TIME].duplicated()]
        if len(twice):
            tags.cells.refuse(twice[0], tags.time, f"comes twice, with other readings. {FIX}")
    lines = table.index[~table[TIME].duplicated(keep="last")]
    return table.groupby(TIME, as_index=False).last().set_axis(lines)


def _restarts(times: Array) -> Indices:
    """The rows at which the time goes back, if sorting would interleave long runs of rows."""
    steps = np.diff(times)
    if not (steps < 0).any() or not (steps > 0).any():
        return np.zeros(0, int)
    runs = np.r_[0, (steps < 0).cumsum()]
    order = times.argsort(kind="stable")
    switches = np.diff(runs[order]) != 0
    # Blocks that are merely out of order switch a few times. Interleaved runs do so all along,
    # and crowd each other's intervals.
    if switches.sum() <= 4 * (runs[-1] + 1):
        return np.zeros(0, int)
    crowded = np.diff(times[order])[switches] < 0.75 * np.median(steps[steps > 0])
    return (steps < 0).nonzero()[0] + 1 if crowded.mean() > 0.4 else np.zeros(0, int)
