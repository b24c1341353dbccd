"""The global random generators of torch, NumPy and Python, during a run.

Our own code draws from none of them. The user's may: a deep kernel does for its first weights.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """Each has numbers of its own, so that another kernel changes no environment."""

    ENVIRONMENT = 10
    AGENT = 11
    EPISODE = 12
    EVALUATION = 13


def seed_globals(seed: int, stream: Stream, number: int = 0) -> None:
    first, second, third = np.random.SeedSequence([seed, stream, number]).generate_state(3).tolist()
    torch.default_generator.manual_seed(first)
    np.random.seed(second)
    random.seed(third)


@contextmanager
def borrowing_globals() -> Iterator[None]:
    """The generators are handed back as they were."""
    of_numpy = np.random.get_state()
    of_python = random.getstate()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
