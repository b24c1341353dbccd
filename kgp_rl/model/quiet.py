"""The rows of a long log in which nothing happens, and which would only drown the others."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask

BLOCK = 25
"""The rows that are judged together."""
STILL = 0.02
"""A signal stands still while it stays within this share of its range."""
MARGIN = 2
"""The quiet blocks that are kept on each side of the others, to show where the plant rests."""


def informative(sensors: Array, inputs: Array, is_first: Mask) -> Mask:
    """The rows to fit. They are all, unless most are quiet. `is_first` marks each episode's start.

    A row is quiet if the inputs stand still, and the sensors have once come to where they stay.
    """
    count = len(inputs) // BLOCK
    kept = np.ones(len(inputs), bool)
    if count <= 4 * MARGIN:
        return kept

    def in_blocks(values: Any) -> Any:
        return values[: count * BLOCK].reshape(count, BLOCK, -1)

    blocks = in_blocks(inputs)
    jumps = np.abs(np.diff(blocks[:, -1], axis=0, prepend=blocks[:1, 0]))
    has_moved = (np.maximum(np.ptp(blocks, axis=1), jumps) > STILL * np.ptp(inputs, axis=0)).any(1)
    events = np.flatnonzero(has_moved | in_blocks(is_first).any((1, 2)))

    means = in_blocks(sensors).mean(1)
    stds = in_blocks(sensors).std(1)
    near = STILL * np.ptp(sensors, axis=0)
    for start, stop in zip(events + 1, np.r_[events[1:], count], strict=True):
        if stop - start > 4 * MARGIN:
            late = slice((start + stop) // 2, stop)
            noise = np.median(stds[late], 0)
            apart = np.abs(means[start:stop] - np.median(means[late], 0))
            has_settled = (apart <= near + noise / BLOCK**0.5) & (stds[start:stop] <= near + noise)
            settled = start + np.where(has_settled.any(0), has_settled.argmax(0), stop).max()
            kept[(settled + MARGIN) * BLOCK : (stop - MARGIN) * BLOCK] = False
    return kept if kept.mean() < 0.5 and has_moved.any() else np.ones(len(inputs), bool)
